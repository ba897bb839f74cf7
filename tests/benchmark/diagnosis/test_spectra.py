import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import freqz, lfilter
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

from fpdiag.benchmark.diagnosis.probes.existence.accuracy import CROP_SAMPLES, crop_waveform
from fpdiag.benchmark.diagnosis.probes.existence.saliency import compute_overlap
from fpdiag.benchmark.diagnosis.probes.spectra import compute_log_mel, compute_residual, get_band_frequencies
from fpdiag.core.audio.conditioning import Conditioning
from fpdiag.core.audio.waveform import compute_rms_db
from support.datasets import make_voiced_signal


def make_noise(seconds, seed=0):
    return np.random.default_rng(seed).normal(0, 0.05, int(16000 * seconds)).astype(np.float32)


def test_mel_power_equals_that_of_transformers():
    filters = mel_filter_bank(257, 64, 0, 8000, 16000, norm="slaney", mel_scale="slaney")
    expected = spectrogram(
        make_noise(0.3), window_function(512), 512, 160, power=2, mel_filters=filters, pad_mode="constant"
    )
    np.testing.assert_allclose(compute_log_mel(make_noise(0.3)), 10 * np.log10(expected.T), atol=1e-3)


@given(st.lists(st.integers(1, 4), min_size=8, max_size=12), st.floats(-20, 20))
@settings(deadline=None)  # the first example compiles librosa's numba functions
def test_residual_by_frame_recovers_a_gain_in_either_direction(repeat_counts, gain_db):
    short = np.random.default_rng(0).normal(-40, 10, (len(repeat_counts), 64))
    long = np.repeat(short, repeat_counts, axis=0)
    np.testing.assert_allclose(compute_residual(long + gain_db, short).by_frame, [gain_db] * len(short), atol=1e-9)
    np.testing.assert_allclose(compute_residual(short + gain_db, long).by_frame, [gain_db] * len(long), atol=1e-9)


def test_the_residual_of_a_filter_is_its_response():
    real, taps = make_noise(2), [1, -0.5]
    response = 20 * np.log10(np.abs(freqz(taps, worN=get_band_frequencies(), fs=16000)[1]))
    np.testing.assert_allclose(
        compute_residual(compute_log_mel(lfilter(taps, 1, real)), compute_log_mel(real)).by_band, response, atol=0.1
    )


def test_residual_by_frame_is_invariant_to_time_stretching():
    real = np.random.default_rng(0).normal(-40, 10, (50, 64))
    slower = np.repeat(real, [3] * 20 + [1] * 30, axis=0)
    slower[-10:] += 2
    np.testing.assert_allclose(compute_residual(slower, real).by_frame, [0] * 40 + [2] * 10, atol=1e-9)


def test_overlap_matches_frames_by_spectrum_not_time():
    rng = np.random.default_rng(0)
    mel, saliency, order = rng.normal(size=(400, 64)), rng.random(400), rng.permutation(400)
    assert compute_overlap(saliency, mel, saliency[order], mel[order]) == (1, 0.15)
    assert compute_overlap(saliency, mel, 1 - saliency, mel) == (0, 0.15)
    assert compute_overlap(saliency, mel, rng.random(400), mel)[0] == pytest.approx(0.15, abs=0.1)
    assert compute_overlap(saliency, mel, np.zeros(400), mel) is None


@pytest.mark.parametrize("samples", [16000, 16001, 23456])
def test_a_crop_has_one_length_one_level_and_the_common_band(samples):
    cropped = crop_waveform(make_voiced_signal(0, samples / 16000, cue_hertz=5000), 3600, Conditioning())
    assert len(cropped) == CROP_SAMPLES
    assert compute_rms_db(cropped) == pytest.approx(-26, abs=0.01)
    levels = np.median(compute_log_mel(cropped), axis=0)
    assert levels[get_band_frequencies() > 3900].max() < levels[get_band_frequencies() < 3000].min() - 30


def test_a_crop_of_a_pause_is_silence():
    assert not crop_waveform(
        np.concatenate([make_noise(1), np.zeros(32000, np.float32), make_noise(1)]), 8000, Conditioning()
    ).any()
