import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from speechmos import dnsmos as reference
from torch.nn import functional

from fpdiag.builder.quality.dnsmos import scores as dnsmos_scores
from fpdiag.builder.quality.dnsmos.scores import dnsmos
from fpdiag.builder.quality.dnsmos.winograd import PatchExtractor, WinogradConvolution, get_padded_width
from fpdiag.core.audio.conditioning import condition
from fpdiag.core.audio.files import list_audio_files, load_waveform
from fpdiag.core.audio.waveform import SAMPLE_RATE
from fpdiag.core.errors import FpdiagError
from fpdiag.core.perturbations.registry import perturb
from fpdiag.core.runtime.batching import AdaptiveBatcher
from support.recognizers import make_syllables


def assert_equals_speechmos(waveform):
    expected = reference.run(waveform, SAMPLE_RATE)
    assert dnsmos([waveform])[0] == pytest.approx([expected[f"{key}_mos"] for key in ("sig", "bak", "ovrl")], abs=1e-4)


def make_nonstationary_signal(length):
    """Return a signal that differs in every second, so that a wrong window gives a wrong score."""
    noise = np.random.default_rng(length).normal(0, 0.02, length) * np.linspace(0, 1, length) ** 3
    return (make_syllables(length / SAMPLE_RATE) + noise).astype(np.float32)


# Under a frame; an even and an odd number of hops; no whole number of hops; one window exactly.
@pytest.mark.parametrize("length", [100, 48_000, 44_960, 46_001, 144_160])
def test_any_length_equals_speechmos(length):
    assert_equals_speechmos(make_nonstationary_signal(length))


def test_long_recordings_equal_speechmos_across_skipped_windows_and_batches(monkeypatch):
    monkeypatch.setattr(dnsmos_scores, "_WINDOWS_PER_BATCH", 5)
    assert_equals_speechmos(make_nonstationary_signal(34 * SAMPLE_RATE + 7))


def test_digital_silence_equals_speechmos():
    assert_equals_speechmos(np.pad(make_syllables(1), (SAMPLE_RATE, 3 * SAMPLE_RATE)))


def test_real_speech_equals_speechmos(shared_data):
    clip = condition(load_waveform(list_audio_files(shared_data / "vctk-sample")[0]), SAMPLE_RATE)
    assert_equals_speechmos(clip)
    assert_equals_speechmos(perturb(clip, "phone"))


def test_scores_do_not_depend_on_other_clips():
    first, second = make_syllables(0.5), make_syllables(0.7, pitch=200)
    assert np.array_equal(dnsmos([first, second]), dnsmos([second, first])[::-1])
    assert dnsmos([]).shape == (0, 3)


def test_threads_give_the_scores_of_one_thread_and_restore_the_thread_count():
    clips = [np.random.default_rng(seed).normal(0, 0.1, 3200 + 320 * seed) for seed in range(5)]
    previous_count, scores = torch.get_num_threads(), []
    try:
        for thread_count in (1, 2):
            torch.set_num_threads(thread_count)
            scores.append(dnsmos(clips, "cpu"))
            assert torch.get_num_threads() == thread_count
    finally:
        torch.set_num_threads(previous_count)
    np.testing.assert_allclose(*scores, atol=1e-5)


def test_batches_equal_single_clips_in_the_input_order(monkeypatch):
    clips = [make_syllables(seconds, pitch=pitch) for pitch in (100, 170, 260) for seconds in (0.5, 0.71)]
    expected = dnsmos(clips, "cpu")
    monkeypatch.setattr(dnsmos_scores, "_get_batcher", lambda _: AdaptiveBatcher(10**6))
    np.testing.assert_allclose(dnsmos(clips, "cpu"), expected, atol=1e-4)


@pytest.mark.parametrize("samples", [np.zeros(0), np.full(800, np.nan), make_syllables() * 32768])
def test_invalid_waveform_is_rejected(samples):
    with pytest.raises(FpdiagError):
        dnsmos([samples])


def convolve_directly(image, kernel, bias):
    return functional.conv2d(image.permute(2, 0, 1), kernel, bias, padding=(0, 1)).permute(1, 2, 0).relu()


def apply_padded(convolution, image):
    height, width, _ = image.shape
    out = torch.empty(height - 2, get_padded_width(width), convolution.channels)
    convolution(functional.pad(image, (0, 0, 0, out.shape[1] - width)), torch.arange(height), out)
    return out[:, :width]


@given(height=st.integers(3, 9), width=st.integers(1, 20), channels=st.integers(1, 3))
def test_winograd_convolution_equals_conv2d(height, width, channels):
    torch.manual_seed(0)
    image, *weights = torch.randn(height, width, channels), torch.randn(4, channels, 3, 3), torch.randn(4)
    actual = apply_padded(WinogradConvolution(*weights), image)
    torch.testing.assert_close(actual, convolve_directly(image, *weights), atol=1e-4, rtol=0)


@given(height=st.integers(5, 9), width=st.integers(1, 20))
def test_fused_first_layers_equal_conv2d(height, width):
    torch.manual_seed(0)
    image = torch.randn(height, width, 1)
    first, second = (torch.randn(3, 1, 3, 3), torch.randn(3)), (torch.randn(4, 3, 3, 3), torch.randn(4))
    extractor = PatchExtractor(*first)
    actual = apply_padded(WinogradConvolution(*second, extractor.kernel), apply_padded(extractor, image))
    torch.testing.assert_close(actual, convolve_directly(convolve_directly(image, *first), *second), atol=1e-3, rtol=0)
