import os

import numpy as np
import pytest
import soundfile

from fpdiag.core import FpdiagError, load_waveform
from fpdiag.core.audio.files import find_audio_files, list_audio_files, read_audio
from fpdiag.core.audio.waveform import decode_flac, encode_flac, quantize
from support.audio_formats import deny_reading


@pytest.mark.parametrize(
    ("name", "rate", "subtype"),
    [
        ("a b é.WAV", 8000, "PCM_16"),
        ("deep.flac", 96000, "PCM_24"),
        ("float.wav", 44100, "FLOAT"),
        ("lossy.MP3", 48000, "MPEG_LAYER_III"),
        ("lossy.ogg", 22050, "VORBIS"),
    ],
)
def test_stereo_files_are_averaged_and_resampled_in_every_format(tmp_path, name, rate, subtype):
    tone = 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)
    soundfile.write(tmp_path / name, np.stack([np.zeros(rate), tone], axis=1), rate, subtype)
    (tmp_path / f"._{name}").write_bytes(b"resource fork")
    (path,) = find_audio_files([tmp_path])
    expected = 0.25 * np.sin(2 * np.pi * 440 * np.arange(16000) / 16000)
    np.testing.assert_allclose(load_waveform(path)[800:-800], expected[800:-800], atol=0.02)


@pytest.mark.parametrize("name", ["all.wav", "all.flac", "all.aiff"])
def test_every_16_bit_value_reads_as_libsndfile_scales_it(tmp_path, name):
    soundfile.write(tmp_path / name, np.arange(-32768, 32768).astype(np.int16), 16000, "PCM_16")
    assert read_audio(tmp_path / name)[0].tobytes() == soundfile.read(tmp_path / name, dtype="float32")[0].tobytes()


def test_a_flac_file_without_a_sample_count_is_decoded_up_to_max_seconds(tmp_path):
    samples = quantize(np.random.default_rng(0).uniform(-1, 1, 40000).astype(np.float32))
    flac = bytearray(encode_flac(samples))
    flac[22:26] = bytes(4)  # the sample count, as an encoder that writes to a pipe leaves it
    (tmp_path / "piped.flac").write_bytes(flac)
    assert load_waveform(tmp_path / "piped.flac").tobytes() == samples.tobytes()
    with pytest.raises(FpdiagError, match="limit is 2 s"):
        read_audio(tmp_path / "piped.flac", max_seconds=2)


def test_recordings_are_found_by_content_and_skipped_files_are_logged(tmp_path, caplog):
    for name in ("call.rec", "no-extension"):
        soundfile.write(tmp_path / name, np.ones(800) / 2, 16000, format="WAV")
    for name in ("damaged.M4A", "headerless.pcm"):
        (tmp_path / name).write_bytes(bytes(100))
    (tmp_path / "notes.txt").write_text("no audio")
    os.mkfifo(tmp_path / "fifo")
    expected = [tmp_path / name for name in ("call.rec", "damaged.M4A", "no-extension")]
    assert find_audio_files([tmp_path]) == list_audio_files(tmp_path) == expected
    assert "headerless.pcm" in caplog.text
    assert "notes.txt" not in caplog.text


def test_a_converted_copy_replaces_its_original_where_stems_identify_recordings(tmp_path, caplog):
    paths = [tmp_path / "memo.m4a", tmp_path / "memo.wav"]
    for path in paths:
        path.touch()
    assert find_audio_files([tmp_path]) == paths
    assert list_audio_files(tmp_path) == paths[1:]
    assert "memo.m4a" in caplog.text


def test_an_os_error_is_reported_for_that_file_only(tmp_path, monkeypatch):
    (tmp_path / "loop.wav").symlink_to("loop.wav")
    (tmp_path / "locked.wav").touch()
    os.mkfifo(tmp_path / "fifo.wav")
    deny_reading(monkeypatch, "locked.wav")
    causes = {"loop.wav": "symbolic links", "locked.wav": "Permission denied", "fifo.wav": "not a regular file"}
    for path, cause in zip(find_audio_files(tmp_path / name for name in causes), causes.values(), strict=True):
        with pytest.raises(FpdiagError, match=f"{path.name}: .*{cause}"):
            read_audio(path)


def test_a_symlink_cycle_adds_no_file(tmp_path):
    (tmp_path / "calls").mkdir()
    (tmp_path / "calls" / "one.wav").touch()
    (tmp_path / "calls" / "up").symlink_to(tmp_path)
    assert find_audio_files([tmp_path]) == [tmp_path / "calls" / "one.wav"]


def test_errors_name_the_invalid_file_and_the_cause(tmp_path):
    (tmp_path / "text.wav").write_text("no audio")
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 16000)
    soundfile.write(tmp_path / "nan.wav", np.full(99, np.nan), 16000, "FLOAT")
    soundfile.write(tmp_path / "long.wav", np.zeros(48000), 16000)
    soundfile.write(tmp_path / "huge.wav", np.full(99, -1e37), 16000, "FLOAT")
    causes = {"text": "Save it as", "empty": "empty", "nan": "NaN", "huge": "out-of-range", "long": "limit is 2 s"}
    for name, message in causes.items():
        with pytest.raises(FpdiagError, match=rf"{name}\.wav: .*{message}"):
            read_audio(tmp_path / f"{name}.wav", max_seconds=2)


@pytest.mark.parametrize("bits", [16, 24])
def test_flac_stores_exactly_the_quantized_samples(bits):
    samples = np.random.default_rng(0).uniform(-1.2, 1.2, 5000).astype(np.float32)
    assert decode_flac(encode_flac(samples, bits)).tobytes() == quantize(samples, bits).tobytes()
