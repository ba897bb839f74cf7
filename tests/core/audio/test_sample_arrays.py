import numpy as np
import pytest

from fpdiag.core import FpdiagError, condition, perturb
from fpdiag.core.audio.waveform import as_waveform

PCM = (8000 * np.sin(np.arange(16000) / 9) + np.random.default_rng(0).normal(0, 300, 16000)).astype(np.int16)
WAVEFORM = PCM / np.float32(32768)
EQUIVALENT_ARRAYS = {
    "int16": PCM,
    "big-endian int16": PCM.astype(">i2"),
    "int32": PCM.astype(np.int32) << 16,
    "float64": WAVEFORM.astype(np.float64),
    "row": WAVEFORM[None],
    "column": WAVEFORM[:, None],
    "int16 batch of one": PCM[None, None],
    "list": WAVEFORM.tolist(),
}


@pytest.mark.parametrize("name", EQUIVALENT_ARRAYS)
def test_equivalent_arrays_convert_to_the_same_waveform(name):
    waveform = as_waveform(EQUIVALENT_ARRAYS[name])
    assert (waveform.shape, waveform.tobytes()) == (WAVEFORM.shape, WAVEFORM.tobytes())


@pytest.mark.parametrize("name", ["int16", "row", "column"])
def test_public_functions_give_the_same_result_for_equivalent_arrays(name):
    samples = EQUIVALENT_ARRAYS[name]
    np.testing.assert_array_equal(condition(samples, 24000), condition(WAVEFORM, 24000))
    np.testing.assert_array_equal(perturb(samples, "hf-30"), perturb(WAVEFORM, "hf-30"))


def test_uint8_samples_are_centered_on_128():
    assert as_waveform(np.array([0, 128, 192], np.uint8)).tolist() == [-1, 0, 0.5]


@pytest.mark.parametrize(
    ("samples", "message"),
    [(np.zeros((2, 99)), r"shape \(2, 99\)"), (0.5, r"shape \(\)"), ([1, 2], "int64"), (np.zeros((1, 0)), "empty")],
)
def test_ambiguous_arrays_are_rejected_with_the_cause(samples, message):
    with pytest.raises(FpdiagError, match=message):
        as_waveform(samples)
