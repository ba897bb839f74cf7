"""The decoder for users' audio: PyAV, restricted to the bytes of one open file."""

import math
from collections.abc import Iterator
from io import BufferedIOBase
from itertools import groupby
from operator import attrgetter
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from fpdiag.core.audio import headers
from fpdiag.core.audio.downmix import Downmixer
from fpdiag.core.audio.waveform import Waveform, as_waveform, scale_samples
from fpdiag.core.errors import AudioError

if TYPE_CHECKING:
    from av import AudioFrame, AudioStream
    from av.container import InputContainer

# Self-contained formats only: hls, dash, concat, sdp and others open further files or URLs.
_DEMUXERS = (
    "wav,w64,flac,mp3,ogg,aiff,au,caf,mov,matroska,aac,loas,amr,asf,avi,flv,mpeg,mpegts,mxf,rm,"
    "ac3,eac3,dts,ape,wv,tta,tak,shn,mpc,mpc8,nistsphere,ircam,voc,sox,dss,qcp,oma,dsf"
)
_CONTAINER_OPTIONS = {
    "format_whitelist": _DEMUXERS,
    "protocol_whitelist": "none",  # matches no protocol, so a demuxer cannot open anything
    "max_probe_packets": "1",  # the WAV demuxer otherwise scans the PCM for embedded compressed streams
}
_DEMUXERS_WITH_SAMPLE_COUNT = frozenset({"flac", "nistsphere", "wv", "tta", "ape", "tak"})
# FFmpeg decodes MS ADPCM, GSM and G.721 to other values than libsndfile, and reads NMS ADPCM as AMR.
_LIBSNDFILE_CODECS = frozenset({"adpcm_ms", "gsm_ms", "g726", "g726le", "amrnb"})
_LIBSNDFILE_DEMUXERS = frozenset({"wav", "w64", "au"})
_TAG_SIGNATURES = (b"ID3", b"TAG", b"APETAGEX")
_MAX_VORBIS_PACKET_SAMPLES = 4096
_BLOCK_VALUES = 1 << 20
# Naming the demuxer of the most common formats saves probing the content with every other one.
_DEMUXER_BY_SIGNATURE = {b"RIFFWAVE": "wav", b"fLaC": "flac"}

type _Block = tuple[NDArray[np.float32], int]  # samples of shape (samples, channels), and their rate


def decode_audio(file: BufferedIOBase, max_seconds: float = math.inf) -> tuple[Waveform, int]:
    """Decode the seekable `file` to mono samples and their rate. The format is detected from the content.

    Channels are averaged; if they would cancel, the inverted ones are flipped first.
    Raises `AudioError` for audio that is damaged, truncated, empty, non-finite or longer than `max_seconds`.
    """
    headers.validate_file_size(file)
    downmixer = Downmixer()
    rate = _decode_into(downmixer, file, max_seconds)
    if downmixer.channels_cancel:
        downmixer = Downmixer(downmixer.get_polarities())
        _decode_into(downmixer, file, max_seconds)
    if downmixer.channels_cancel:
        raise AudioError(
            "The channels have opposite polarity in part of the file, and cancel when averaged. Export one channel.",
            "channels cancel",
        )
    return as_waveform(downmixer.samples), rate


def has_audio_stream(file: BufferedIOBase) -> bool:
    """Return whether `file` is in a supported container with an audio stream that has a decoder."""
    import av

    try:
        with _open_container(file) as container:
            _select_stream(container)
    except av.FFmpegError, AudioError:
        return False
    return True


def _open_container(file: BufferedIOBase) -> InputContainer:
    import av

    def seek(offset: int, whence: int) -> int:
        try:
            return file.seek(offset, whence)
        except OSError, ValueError, OverflowError:  # an offset from a damaged header; FFmpeg handles the error code
            return -1

    file.seek(0)
    header = file.read(12)
    demuxer = _DEMUXER_BY_SIGNATURE.get(header[:4] + header[8:]) or _DEMUXER_BY_SIGNATURE.get(header[:4])
    file.seek(0)
    # Without a `name` attribute, FFmpeg has no extension to guess from and no directory to resolve references in.
    reader = SimpleNamespace(read=file.read, seek=seek, tell=file.tell)
    return av.open(reader, "r", demuxer, container_options=_CONTAINER_OPTIONS)


def _select_stream(container: InputContainer) -> AudioStream:
    streams = [stream for stream in container.streams.audio if stream.cctx and stream.cctx.sample_rate > 0]
    if not streams:
        raise AudioError("The file has no audio stream in a supported codec. Save it as WAV or FLAC.")
    return next((stream for stream in streams if stream.disposition & stream.disposition.default), streams[0])


def _decode_into(downmixer: Downmixer, file: BufferedIOBase, max_seconds: float) -> int:
    """Append every block of `file` to `downmixer` and return the sample rate."""
    # Opening and demuxing with FFmpeg takes several times as long as copying samples that need no decoding.
    if layout := headers.read_pcm_layout(file):
        return _append_blocks(downmixer, _iterate_pcm_blocks(file, layout, max_seconds), max_seconds)
    import av

    try:
        with _open_container(file) as container:
            stream = _select_stream(container)
            rate = _append_blocks(downmixer, _iterate_blocks(container, stream, file, max_seconds), max_seconds)
            if (container.format.name, stream.cctx.name) == ("ogg", "vorbis") and stream.duration:
                # FFmpeg keeps the last packet's padding when all audio is on one Ogg page.
                downmixer.trim_padding(stream.duration, _MAX_VORBIS_PACKET_SAMPLES)
    except (av.FFmpegError, soundfile.LibsndfileError) as error:
        cause = error.strerror if isinstance(error, av.FFmpegError) else error.error_string.rstrip(".")
        raise AudioError(
            f"The file is damaged, or is not audio in a supported format ({cause}). Save it as WAV or FLAC."
        ) from None
    return rate


def _append_blocks(downmixer: Downmixer, blocks: Iterator[_Block], max_seconds: float) -> int:
    first_rate = 0
    for block, rate in blocks:
        first_rate = first_rate or rate
        if rate != first_rate:
            raise AudioError(f"The sample rate changes from {first_rate} to {rate} Hz within the file. Split it there.")
        downmixer.append_block(block, rate)
        _validate_duration(len(downmixer.samples) / rate, max_seconds)
    return first_rate


def _validate_duration(seconds: float, max_seconds: float) -> None:
    if seconds > max_seconds:
        raise AudioError(
            f"The audio is too long: the limit is {max_seconds:,.0f} s. Split it into shorter files.",
            f"longer than {max_seconds:,.0f} s",
        )


def _iterate_blocks(
    container: InputContainer, stream: AudioStream, file: BufferedIOBase, max_seconds: float
) -> Iterator[_Block]:
    """Yield blocks of bounded size, then validate their total length against the header."""
    demuxer = container.format.name
    declared_seconds = (stream.duration or 0) * (stream.time_base or 0)
    declares_sample_count = demuxer in _DEMUXERS_WITH_SAMPLE_COUNT
    if declares_sample_count or stream.cctx.name.startswith("pcm_"):  # other durations can be estimates
        _validate_duration(float(declared_seconds), max_seconds)
    if demuxer in _LIBSNDFILE_DEMUXERS and stream.cctx.name in _LIBSNDFILE_CODECS:
        yield from _iterate_libsndfile_blocks(file)
        return
    declared_count = round(declared_seconds * stream.cctx.sample_rate) if declares_sample_count else 0
    sample_count = 0
    for block, rate in _join_frames(_iterate_frames(container, stream, file)):
        sample_count += len(block)
        yield block, rate
    if sample_count < declared_count:
        raise headers.create_truncation_error(declared_count, sample_count, "samples")


def _iterate_pcm_blocks(file: BufferedIOBase, layout: headers.PcmLayout, max_seconds: float) -> Iterator[_Block]:
    _validate_duration(layout.sample_count / layout.rate, max_seconds)
    file.seek(layout.offset)
    for start in range(0, layout.sample_count, _BLOCK_VALUES):
        block = np.empty((min(layout.sample_count - start, _BLOCK_VALUES), layout.channel_count), layout.dtype)
        if (byte_count := file.readinto(block)) < block.nbytes:
            raise headers.create_truncation_error(block.nbytes, byte_count, "more bytes")
        yield scale_samples(block), layout.rate


def _iterate_libsndfile_blocks(file: BufferedIOBase) -> Iterator[_Block]:
    file.seek(0)
    with soundfile.SoundFile(file) as sound_file:
        while len(block := sound_file.read(_BLOCK_VALUES, "float32", always_2d=True)):
            yield block, sound_file.samplerate


def _iterate_frames(container: InputContainer, stream: AudioStream, file: BufferedIOBase) -> Iterator[AudioFrame]:
    """Yield decoded frames. An undecodable packet is an error, unless it is a metadata tag or a stream's last."""
    import av

    stream.cctx.thread_count = 1
    if stream.cctx.name == "flac":
        stream.cctx.options = {"err_detect": "crccheck+explode"}
    pending_error, packet_count = None, 0
    for packet in container.demux(stream):
        if packet.size:
            packet_count += 1
            if pending_error:
                raise pending_error
        try:
            yield from packet.decode()
        except av.FFmpegError as error:
            if not bytes(packet).startswith(_TAG_SIGNATURES):
                pending_error = error
    # Encoders differ in whether the count includes the header's own frame.
    if container.format.name == "mp3" and (declared_count := headers.read_mp3_frame_count(file)) > packet_count + 1:
        raise headers.create_truncation_error(declared_count, packet_count, "frames")


def _join_frames(frames: Iterator[AudioFrame]) -> Iterator[_Block]:
    for (rate, channel_count, _), group in groupby(frames, attrgetter("rate", "layout.nb_channels", "format.name")):
        arrays, value_count = [], 0
        for frame in group:
            # A view of a mono frame saves a copy. Planar frames are (channels, samples), packed ones (1, values).
            arrays.append(frame.to_ndarray(copy=channel_count > 1))
            value_count += arrays[-1].size
            if value_count >= _BLOCK_VALUES:
                yield _concatenate_frames(arrays, channel_count), rate
                arrays, value_count = [], 0
        if value_count:
            yield _concatenate_frames(arrays, channel_count), rate


def _concatenate_frames(arrays: list[NDArray[Any]], channel_count: int) -> NDArray[np.float32]:
    return scale_samples(np.concatenate(arrays, axis=1)).T.reshape(-1, channel_count)
