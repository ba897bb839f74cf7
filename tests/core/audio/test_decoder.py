import io
import select
import socket
import struct

import av
import numpy as np
import pytest
import soundfile

from fpdiag.core.audio.decoder import decode_audio
from fpdiag.core.audio.files import find_audio_files, load_waveform, read_audio
from fpdiag.core.errors import AudioError
from support.audio_formats import encode_with_ffmpeg, encode_with_libsndfile

SAMPLE_RATE = 48000
TIME = np.arange(SAMPLE_RATE) / SAMPLE_RATE
CHIRP = (0.3 * np.sin(2 * np.pi * (200 + 400 * TIME) * TIME)).astype(np.float32)
WAV = encode_with_libsndfile(CHIRP, SAMPLE_RATE)
SUBTYPES = [
    (container, subtype)
    for container in ("WAV", "WAVEX", "RF64", "W64", "FLAC")
    for subtype in soundfile.available_subtypes(container)
    if subtype != "MPEG_LAYER_III"  # libsndfile cannot write it
]
# (muxer, encoder, muxer options) for containers that declare their length.
SIZED_FORMATS = [
    ("wav", "pcm_s16le", {}),
    ("wav", "pcm_s24le", {"rf64": "always"}),
    ("wav", "adpcm_ms", {}),
    ("w64", "pcm_s16le", {}),
    ("aiff", "pcm_s16be", {}),
    ("au", "pcm_s16be", {}),
    ("caf", "pcm_s16le", {}),
    ("flac", "flac", {}),
    ("mp3", "libmp3lame", {}),
    ("ipod", "aac", {}),
    ("ipod", "alac", {"movflags": "faststart"}),
    ("mp4", "aac", {"movflags": "frag_keyframe+empty_moov"}),
    ("webm", "libopus", {}),
    ("matroska", "flac", {}),
    ("asf", "pcm_s16le", {}),
    ("avi", "pcm_s16le", {}),
    ("flv", "aac", {}),
    ("wv", "wavpack", {}),
    ("tta", "tta", {}),
]


def decode_bytes(data):
    return decode_audio(io.BytesIO(data))[0]


def get_rejection_reason(data):
    with pytest.raises(AudioError) as raised:
        decode_bytes(data)
    return raised.value.reason


def assert_contains_chirp(samples):
    assert len(CHIRP) <= len(samples) < 1.06 * len(CHIRP)  # codecs add delay and padding
    assert samples.std() == pytest.approx(CHIRP.std(), rel=0.1)


@pytest.mark.parametrize(("container", "subtype"), SUBTYPES)
def test_samples_are_bit_identical_to_the_mean_of_libsndfile_channels(container, subtype):
    is_mono_only = subtype.startswith(("GSM", "G721", "NMS"))
    max_channel_count = 1 if is_mono_only else 2 if "ADPCM" in subtype else 8 if container == "FLAC" else 64
    for channel_count in (count for count in (1, 2, 3, 6, 8, 9, 64) if count <= max_channel_count):
        samples = np.random.default_rng(channel_count).uniform(-1, 1, (9001, channel_count))
        data = encode_with_libsndfile(samples, 8000, format=container, subtype=subtype)
        expected = soundfile.read(io.BytesIO(data), frames=10**5, dtype="float32", always_2d=True)[0].mean(axis=1)
        np.testing.assert_array_equal(decode_bytes(data).view(np.uint32), expected.view(np.uint32), str(channel_count))


@pytest.mark.parametrize(("muxer", "codec", "options"), SIZED_FORMATS)
def test_a_complete_file_is_decoded_and_a_truncated_file_is_rejected(tmp_path, muxer, codec, options):
    data = encode_with_ffmpeg(tmp_path / "clip", CHIRP, SAMPLE_RATE, muxer, codec, options=options)
    assert_contains_chirp(decode_bytes(data))
    assert [get_rejection_reason(data[: int(fraction * len(data))]) for fraction in (0.7, 0.9)] == ["truncated"] * 2


@pytest.mark.parametrize("options", [{"format": "NIST"}, {"endian": "BIG"}, {"format": "MP3"}, {"format": "CAF"}])
def test_a_truncated_libsndfile_output_is_rejected(options):
    data = encode_with_libsndfile(CHIRP, SAMPLE_RATE, **options)
    assert len(decode_bytes(data)) == len(CHIRP)
    assert get_rejection_reason(data[: len(data) // 2]) == "truncated"


@pytest.mark.parametrize(
    ("muxer", "codec"),
    [
        *[("wav", "pcm_s16le"), ("au", "pcm_s16be"), ("caf", "pcm_s16le"), ("flac", "flac")],
        *[("mp3", "libmp3lame"), ("webm", "libopus"), ("ogg", "libopus"), ("adts", "aac"), ("mpegts", "aac")],
    ],
)
def test_a_file_written_to_a_pipe_is_decoded_completely(tmp_path, muxer, codec):
    assert_contains_chirp(
        decode_bytes(encode_with_ffmpeg(tmp_path / "clip", CHIRP, SAMPLE_RATE, muxer, codec, seekable=False))
    )


@pytest.mark.parametrize("size", [0, 0x7FFF0000, 0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF, len(WAV)])
def test_a_wav_with_a_placeholder_size_is_decoded_completely(size):
    field = struct.pack("<I", size)
    np.testing.assert_array_equal(decode_bytes(WAV[:4] + field + WAV[8:40] + field + WAV[44:]), decode_bytes(WAV))


def test_a_wav_with_audio_after_the_declared_end_is_rejected():
    assert get_rejection_reason(WAV + WAV) == "wrong length in header"
    assert get_rejection_reason(WAV[:40] + struct.pack("<I", 4000) + WAV[44:]) == "wrong length in header"
    for trailer in (b"LIST" + struct.pack("<I", 9000) + bytes(9000), bytes(9000)):
        assert len(decode_bytes(WAV + trailer)) == len(CHIRP)


@pytest.mark.parametrize(("muxer", "codec"), [("mp3", "libmp3lame"), ("ogg", "libopus")])
def test_concatenated_streams_are_decoded_completely(tmp_path, muxer, codec):
    streams = [encode_with_ffmpeg(tmp_path / name, CHIRP, SAMPLE_RATE, muxer, codec) for name in "ab"]
    assert len(decode_bytes(b"".join(streams))) == pytest.approx(2 * SAMPLE_RATE, rel=0.04)


@pytest.mark.parametrize("container", ["MP3", "OGG"])
def test_concatenated_streams_with_different_rates_are_rejected(container):
    streams = [encode_with_libsndfile(CHIRP, rate, format=container) for rate in (48000, 32000)]
    assert get_rejection_reason(b"".join(streams)) == "unreadable"


@pytest.mark.parametrize("container", ["MP3", "FLAC"])
def test_id3_tags_do_not_change_the_samples(container):
    data = encode_with_libsndfile(CHIRP, SAMPLE_RATE, format=container)
    tagged = b"ID3\3\0\0\0\0\1\0" + bytes(128) + data + b"TAG".ljust(128)
    np.testing.assert_array_equal(decode_bytes(tagged), decode_bytes(data))


def test_a_flac_with_a_corrupt_frame_is_rejected():
    data = bytearray(encode_with_libsndfile(CHIRP, SAMPLE_RATE, format="FLAC"))
    data[len(data) // 2] ^= 1
    with pytest.raises(AudioError, match="damaged"):
        decode_bytes(data)


def test_metadata_that_is_not_utf8_is_ignored():
    info = b"LIST" + struct.pack("<I", 16) + b"INFOINAM" + struct.pack("<I", 4) + b"\xe9\xff\xe9\0"
    data = encode_with_libsndfile(CHIRP, SAMPLE_RATE, subtype="PCM_24")
    assert len(decode_bytes(data[:36] + info + data[36:])) == len(CHIRP)


@pytest.mark.parametrize("container", ["WAV", "W64", "RF64", "FLAC", "AIFF", "CAF", "AU", "MP3", "OGG"])
def test_a_corrupt_header_gives_finite_samples_or_an_audio_error(container):
    data, rng = encode_with_libsndfile(CHIRP[:2000], SAMPLE_RATE, format=container), np.random.default_rng(0)
    for _ in range(30):
        corrupt = np.frombuffer(data, np.uint8).copy()
        corrupt[rng.integers(100, size=2)] = rng.integers(256, size=2)
        try:
            samples = decode_bytes(corrupt.tobytes()[: rng.choice([len(data), rng.integers(100)])])
        except AudioError:
            continue
        assert np.isfinite(samples).all()


@pytest.mark.parametrize("gains", [(1, -1), (1, -0.6), (1, -1, 1, -1), (1, 1, -1, -1, 0)])
def test_inverted_channels_are_flipped_before_averaging(gains):
    noise = np.random.default_rng(0).normal(0, 10 ** (-70 / 20), (len(CHIRP), len(gains)))
    samples = decode_bytes(encode_with_libsndfile(CHIRP[:, None] * gains + noise, SAMPLE_RATE))
    np.testing.assert_allclose(samples, CHIRP * np.abs(gains).mean(), atol=2e-3)


def test_channels_that_cancel_in_half_of_the_file_are_rejected():
    left = np.tile(CHIRP, 6)
    right = left * np.repeat([1, -1], 3 * SAMPLE_RATE)
    assert (
        get_rejection_reason(encode_with_libsndfile(np.stack([left, right], axis=1), SAMPLE_RATE)) == "channels cancel"
    )


def test_playlists_open_neither_local_files_nor_urls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encode_with_ffmpeg(tmp_path / "target.aac", CHIRP, SAMPLE_RATE, "adts", "aac")
    hls = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/target.aac"
        playlists = {
            "local.m3u8": hls.format("target.aac"),
            "remote.m3u8": hls.format(url),
            "local.wav": "ffconcat version 1.0\nfile target.aac\n",
            "remote.wav": f"ffconcat version 1.0\nfile {url}\n",
        }
        for name, text in playlists.items():
            (tmp_path / name).write_text(text)
            with pytest.raises(AudioError, match="not audio in a supported format"):
                read_audio(name)
        for name in ("concat:target.aac", url):
            with pytest.raises(AudioError, match="There is no file"):
                read_audio(name)
        assert [path.name for path in find_audio_files(["."])] == ["local.wav", "remote.wav", "target.aac"]
        assert select.select([server], [], [], 0)[0] == []
    for name in ("local.m3u8", "local.wav"):  # the control: FFmpeg's defaults do follow these playlists
        with av.open(name) as container:
            assert next(container.decode(audio=0)).samples > 0


def test_a_file_name_is_never_parsed_as_a_protocol_or_a_pattern(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "concat:a%d.mp3").write_bytes(WAV)
    assert len(read_audio("concat:a%d.mp3")[0]) == len(CHIRP)


@pytest.mark.parametrize(
    ("name", "seconds"), [("vbr-piped.mp3", 2), ("chained.ogg", 4), ("zero-size.wav", 2), ("voice.m4a", 2)]
)
def test_sample_files_are_decoded_completely(shared_data, name, seconds):
    reference, samples = (load_waveform(shared_data / "audio-cases" / file) for file in ("reference.wav", name))
    assert seconds <= len(samples) / 16000 < seconds + 0.1
    correlation = np.correlate(samples[-len(reference) - 1600 :], reference).max()
    assert correlation == pytest.approx(reference @ reference, rel=0.1)


@pytest.mark.parametrize("container", ["WAV", "W64"])
def test_a_file_of_several_blocks_is_decoded_in_order(container):
    pcm = np.random.default_rng(0).integers(-32768, 32768, 2_500_000, np.int16)
    np.testing.assert_array_equal(decode_bytes(encode_with_libsndfile(pcm, format=container)), pcm / np.float32(32768))
