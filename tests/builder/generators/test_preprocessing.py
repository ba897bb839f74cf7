import io

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from fpdiag.builder.generators.pretrained.preprocessing import encode_reference_wav, sanitize_text
from fpdiag.core.audio.waveform import compute_rms_db
from fpdiag.core.errors import FpdiagError
from support.signals import make_harmonic_signal, write_recording


def load_reference(path, rate, min_seconds=0):
    samples, actual_rate = soundfile.read(io.BytesIO(encode_reference_wav(path, rate, min_seconds)), dtype="float32")
    assert (actual_rate, samples.ndim) == (rate, 1)
    return samples


@pytest.mark.parametrize(("rate", "channels", "gain"), [(48_000, 1, 1), (16_000, 2, 0.1), (44_100, 2, 8)])
def test_reference_is_invariant_to_rate_channels_level_and_edge_silence(tmp_path, rate, channels, gain):
    samples = np.pad(make_harmonic_signal(2, rate) * gain, (rate, 3 * rate))
    soundfile.write(tmp_path / "clip.wav", np.stack([samples] * channels, axis=1), rate)
    clip = load_reference(tmp_path / "clip.wav", 24_000)
    assert len(clip) / 24_000 == pytest.approx(2.3, abs=0.05)
    assert compute_rms_db(clip[4800:-4800]) == pytest.approx(-26, abs=0.2)


@given(st.floats(0.2, 4), st.floats(0, 2), st.floats(0, 2))
def test_min_duration_is_met_without_losing_speech(tmp_path_factory, seconds, leading_seconds, trailing_seconds):
    path = tmp_path_factory.mktemp("reference") / "clip.wav"
    soundfile.write(
        path,
        np.pad(make_harmonic_signal(seconds, 8000), (round(leading_seconds * 8000), round(trailing_seconds * 8000))),
        8000,
    )
    short, long = load_reference(path, 8000), load_reference(path, 8000, min_seconds=3)
    assert len(long) == max(len(short), 3 * 8000)
    assert np.square(long).sum() == pytest.approx(np.square(short).sum(), rel=1e-4)


def test_silent_reference_is_reported(tmp_path):
    for name, frames in (("silent.wav", 16_000), ("one sample.wav", 1)):
        soundfile.write(tmp_path / name, np.zeros(frames), 16_000)
        with pytest.raises(FpdiagError, match=f"{name} is silent"):
            encode_reference_wav(tmp_path / name, 16_000)
    assert len(load_reference(write_recording(tmp_path / "sound.flac").path, 16_000)) == 16_000


@given(st.text("<|>a \n\t"))
def test_sanitized_text_has_no_control_token_and_keeps_its_words(text):
    sanitized = sanitize_text(text)
    assert not any(delimiter in sanitized for delimiter in ("<|", "|>", "\n"))
    assert sanitized.count("a") == text.count("a")
