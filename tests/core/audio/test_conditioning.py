import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import butter, sosfilt

from fpdiag.core import Conditioning, FpdiagError, condition
from fpdiag.core.audio.waveform import compute_rms_db, decode_flac, encode_flac, hash_samples
from fpdiag.core.audio.waveform_conditioning import _filter_frames, measure_speech_power
from support.datasets import make_voiced_signal


@given(st.integers(0, 999), st.sampled_from([8000, 16000, 22050, 48000, 96000]), st.floats(0.01, 30), st.floats(0, 0.5))
def test_level_length_and_edge_silence_are_normalized(seed, rate, gain, pause):
    silence = np.zeros(int(pause * rate), np.float32)
    clip = condition(np.concatenate([silence, gain * make_voiced_signal(seed, 0.6, rate=rate), silence]), rate)
    assert clip.dtype == np.float32
    assert len(clip) % 320 == 0
    assert abs(len(clip) - 9600) <= 640
    assert compute_rms_db(clip) == pytest.approx(-26, abs=0.01)
    assert hash_samples(decode_flac(encode_flac(clip))) == hash_samples(clip)


def test_rumble_in_the_pauses_is_trimmed_like_silence():
    speech = np.pad(make_voiced_signal(0, 0.6), 16000)
    rumble = 0.02 * np.sin(2 * np.pi * 25 * np.arange(len(speech)) / 16000)
    assert abs(len(condition(speech + rumble, 16000)) - 9600) <= 640


@given(st.integers(0, 999), st.integers(1, 5000))
def test_speech_power_matches_scipys_butterworth_filter(seed, length):
    clip = np.random.default_rng(seed).uniform(-0.5, 1, length).astype(np.float32)
    filtered = sosfilt(butter(4, 100, "highpass", fs=16000, output="sos"), clip - clip[0])
    expected = np.square(filtered[: length // 320 * 320]).reshape(-1, 320).mean(axis=1)
    np.testing.assert_allclose(measure_speech_power(clip), expected, rtol=1e-9)


def test_speech_power_is_bit_identical_without_numba():
    clip = make_voiced_signal(0, 0.2)
    np.testing.assert_array_equal(_filter_frames(clip), measure_speech_power(clip))


@given(st.integers(0, 999), st.booleans(), st.floats(0, 0.1))
def test_idempotent_conditioning_changes_raw_audio_once(seed, quantize, rumble_level):
    settings, speech = Conditioning(quantize=quantize), make_voiced_signal(seed, 0.6)
    raw = np.pad(speech * np.hanning(len(speech)) ** 2, 3200)
    raw += rumble_level * np.sin(2 * np.pi * 25 * np.arange(len(raw)) / 16000)
    clip = condition(raw, 16000, settings)
    np.testing.assert_array_equal(condition(raw, 16000, settings, idempotent=True), clip)
    np.testing.assert_array_equal(condition(clip, 16000, settings, idempotent=True), clip)


def test_padded_audio_at_the_target_level_is_conditioned_again():
    padded = condition(np.pad(make_voiced_signal(0, 0.6), 16000), 16000, Conditioning(trim=False))
    np.testing.assert_array_equal(condition(padded, 16000, idempotent=True), condition(padded, 16000))


def test_gain_is_limited_to_prevent_clipping():
    clicks = np.zeros(32000, np.float32)
    clicks[1000], clicks[30000] = 0.5, 0.25
    clip = condition(clicks, 16000)
    assert np.sort(clip)[-2:] == pytest.approx([0.495, 0.99], abs=1e-4)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (np.zeros(0), "empty"),
        (np.ones(1), "shorter than"),
        (np.zeros(16000), "silent"),
        (np.full(16000, 0.3), "silent"),
        (np.full(16000, np.nan), "NaN"),
        (np.ones((16000, 2)), "one channel"),
        (np.ones(16000, np.int64), "PCM dtype"),
    ],
)
def test_invalid_audio_is_rejected(samples, message):
    with pytest.raises(FpdiagError, match=message):
        condition(samples, 16000)


def test_unset_crop_and_bandwidth_are_not_serialized():
    assert Conditioning().model_dump().keys().isdisjoint({"crop_seconds", "bandwidth_hz"})
    assert Conditioning(crop_seconds=1).model_dump()["crop_seconds"] == 1


def test_crop_avoids_a_pause_and_never_pads():
    speech, settings = make_voiced_signal(0, 1.2), Conditioning(crop_seconds=1)
    clip = condition(np.r_[speech[:8000], np.zeros(8000, np.float32), speech], 16000, settings)
    assert len(clip) == 16000
    assert np.abs(clip).reshape(-1, 320).max(axis=1).min() > 0
    assert compute_rms_db(clip) == pytest.approx(-26, abs=0.01)
    np.testing.assert_array_equal(condition(speech[:9600], 16000, settings), condition(speech[:9600], 16000))


@pytest.mark.parametrize("bandwidth_hz", [1000, 4000, 7800])
def test_bandwidth_removes_the_stop_band_and_keeps_the_pass_band_aligned(bandwidth_hz):
    kept, removed = (
        0.1 * np.sin(np.pi * hertz * np.arange(16000) / 8000) for hertz in (bandwidth_hz - 100, bandwidth_hz)
    )
    settings = Conditioning(bandwidth_hz=bandwidth_hz, normalise=False, quantize=False)
    np.testing.assert_allclose(condition(kept + removed, 16000, settings)[700:-700], kept[700:-700], atol=2e-6)


@given(
    st.integers(0, 999), st.booleans(), st.sampled_from([None, 0.5, 1, 3]), st.sampled_from([None, 1000, 4000, 7500])
)
def test_crop_and_bandwidth_are_applied_once(seed, quantize, crop_seconds, bandwidth_hz):
    settings = Conditioning(quantize=quantize, crop_seconds=crop_seconds, bandwidth_hz=bandwidth_hz)
    speech = make_voiced_signal(seed, 0.4)
    raw = np.pad(np.r_[speech, np.zeros(16000, np.float32), speech], 3200)  # a 1 s crop ends in the pause
    clip = condition(raw, 16000, settings)
    np.testing.assert_array_equal(condition(clip, 16000, settings, idempotent=True), clip)
    for source in (raw, condition(raw, 16000, Conditioning(quantize=quantize))):
        if source is raw or bandwidth_hz:  # a full-band clip at the target level is still filtered
            expected = condition(source, 16000, settings)
            np.testing.assert_array_equal(condition(source, 16000, settings, idempotent=True), expected)
