import numpy as np
import pytest

from fpdiag.builder import Speech
from fpdiag.builder.generators.base import Recording
from fpdiag.builder.pipeline.clip_validation import validate_and_condition
from fpdiag.core import Conditioning

PCM = np.random.default_rng(0).integers(-9000, 9000, 24000, np.int16)
WAVEFORM = PCM / np.float32(32768)


@pytest.mark.parametrize("samples", [PCM, WAVEFORM[None], PCM[:, None]])
def test_a_generator_may_return_integer_pcm_or_a_single_channel_matrix(samples, tmp_path):
    source = Recording("one", "Hello there.", tmp_path / "unused.wav")
    clip, statistics = validate_and_condition(Speech(samples, 24000), source, Conditioning())
    expected_clip, expected_statistics = validate_and_condition(Speech(WAVEFORM, 24000), source, Conditioning())
    np.testing.assert_array_equal(clip, expected_clip)
    assert statistics == expected_statistics
