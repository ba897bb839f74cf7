"""Lengths and offsets that container headers declare. For a truncated file, FFmpeg reports an estimate instead."""

import os
import re
import struct
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from typing import Literal, NamedTuple

from fpdiag.core.errors import AudioError

_HEADER_BYTES = 4096
_MAX_CHUNK_COUNT = 100_000
_ASF_FILE_PROPERTIES_GUID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MATROSKA_SEGMENT_ID = bytes.fromhex("18538067")
_TRAILER = re.compile(rb"(?!RIFF)(\0?([A-Za-z_][ -~]{3}|ID3|TAG)|\0+\Z)")  # a chunk, a tag or zero padding
_DTYPE_BY_WAV_FORMAT = {(1, 16): "<i2", (1, 32): "<i4", (3, 32): "<f4"}  # by format tag and bits per sample


class PcmLayout(NamedTuple):
    offset: int
    sample_count: int
    channel_count: int
    rate: int
    dtype: str


def validate_file_size(file: BufferedIOBase) -> None:
    """Raise `AudioError` if the header of `file` declares more bytes than `file` contains."""
    file_size = file.seek(0, os.SEEK_END)
    header = _read_at(file, 0, _HEADER_BYTES)
    for signature, get_declared_size in _SIZE_PARSERS.items():
        if re.match(signature, header, re.DOTALL) and (size := get_declared_size(file, header, file_size)) > file_size:
            raise create_truncation_error(size, file_size, "bytes")


def create_truncation_error(declared_count: int, actual_count: int, unit: str) -> AudioError:
    return AudioError(
        f"The file is truncated or damaged: its header declares {declared_count:,} {unit}, "
        f"and it contains {actual_count:,}. Copy or export it again.",
        "truncated",
    )


def read_pcm_layout(file: BufferedIOBase) -> PcmLayout | None:
    """Return the sample layout, if `file` is a WAV that stores a NumPy dtype and declares its data size."""
    header = _read_at(file, 0, 12)
    if header[:4] + header[8:] != b"RIFFWAVE":
        return None
    format_chunk, offset, size = _find_wav_chunks(file, header, file.seek(0, os.SEEK_END))
    tag, channel_count, rate, _, frame_size, bits = struct.unpack_from("<HHiIHH", format_chunk.ljust(16, b"\0"))
    dtype = _DTYPE_BY_WAV_FORMAT.get((tag, bits))
    if not (dtype and size and rate > 0 and 0 < channel_count <= 2 and frame_size == channel_count * bits // 8):
        return None
    return PcmLayout(offset, size // frame_size, channel_count, rate, dtype)


def read_mp3_frame_count(file: BufferedIOBase) -> int:
    """Return the frame count in the Xing, Info or VBRI header of an MP3 file, or 0 if it has none."""
    offset = 0
    while (frame := _read_at(file, offset, 64)).startswith(b"ID3"):
        offset += 10 + sum(byte << shift for byte, shift in zip(frame[6:10], (21, 14, 7, 0), strict=False))
    match = re.search(rb"(?:(?:Xing|Info)\0{3}[\1\3\5\7\11\13\15\17]|VBRI.{10})(.{4})", frame, re.DOTALL)
    return int.from_bytes(match[1]) if match else 0


def _read_at(file: BufferedIOBase, offset: int, byte_count: int) -> bytes:
    file.seek(offset)
    return file.read(byte_count)


def _iterate_chunks(
    file: BufferedIOBase, offset: int, file_size: int, layout: str, alignment: int, size_includes_header: bool = False
) -> Iterator[tuple[bytes, int, int]]:
    """Yield each chunk's id, payload offset and payload size. `layout` is the `struct` format of its id and size."""
    header_size = struct.calcsize(layout)
    for _ in range(_MAX_CHUNK_COUNT):
        if offset + header_size > file_size:
            return
        chunk_id, size = struct.unpack(layout, _read_at(file, offset, header_size))
        size = max(size - header_size * size_includes_header, 0)
        yield chunk_id, offset + header_size, size
        offset += header_size + size + -size % alignment


def _is_placeholder(size: int) -> bool:
    """Streaming writers cannot seek back to the header, so they declare 0 or a value near an integer type's maximum."""
    return size == 0 or size >= 2**62 or any(abs(size - maximum) <= 2**24 for maximum in (2**31, 2**32))


def _find_wav_chunks(file: BufferedIOBase, header: bytes, file_size: int) -> tuple[bytes, int, int]:
    """Return the payload of the `fmt ` chunk, and the offset and declared size of the samples (0 if undeclared)."""
    layout = ">4sI" if header.startswith(b"RIFX") else "<4sI"
    format_chunk, size_64 = b"", None
    for chunk_id, offset, size_32 in _iterate_chunks(file, 12, file_size, layout, 2):
        if chunk_id == b"fmt ":
            format_chunk = _read_at(file, offset, min(size_32, 40))
        elif chunk_id == b"ds64":
            size_64 = int.from_bytes(_read_at(file, offset + 8, 8), "little")
        elif chunk_id == b"data":
            size = size_32 if size_64 is None else size_64
            # Some writers store the file size or the RIFF size in the data chunk.
            return format_chunk, offset, 0 if _is_placeholder(size) or size in (file_size, file_size - 8) else size
    return format_chunk, 0, 0


def _get_wav_size(file: BufferedIOBase, header: bytes, file_size: int) -> int:
    _, offset, size = _find_wav_chunks(file, header, file_size)
    trailer_size = file_size - offset - size
    if size and trailer_size > _HEADER_BYTES and not _TRAILER.match(_read_at(file, offset + size, _HEADER_BYTES)):
        raise AudioError(
            f"{trailer_size:,} bytes follow the {size:,} bytes of audio that the WAV header declares, as in "
            "concatenated WAV files or an unfinished recording. Export it again as one WAV file.",
            "wrong length in header",
        )
    return offset + size


def _get_data_end(chunks: Iterator[tuple[bytes, int, int]], data_id: bytes) -> int:
    offset, size = next(((offset, size) for chunk_id, offset, size in chunks if chunk_id == data_id), (0, 0))
    return 0 if _is_placeholder(size) else offset + size


def _get_mp4_size(file: BufferedIOBase, _header: bytes, file_size: int) -> int:
    offset = 0
    for _ in range(_MAX_CHUNK_COUNT):
        box = _read_at(file, offset, 16)
        size = int.from_bytes(box[:4])
        size = int.from_bytes(box[8:]) if size == 1 else size
        if size < 8:  # size 0 means that the box extends to the end of the file
            break
        offset += size
        if offset > file_size:
            return offset if box[4:8] in (b"mdat", b"moov", b"moof") else 0  # other bytes are a vendor's trailer
    return 0


def _get_matroska_size(_file: BufferedIOBase, header: bytes, _file_size: int) -> int:
    prefix, segment_id, segment = header.partition(_MATROSKA_SEGMENT_ID)
    if not segment:
        return 0
    width = 9 - segment[0].bit_length()  # of the variable-length integer
    unknown_size = 2 ** (7 * width) - 1
    size = int.from_bytes(segment[:width]) & unknown_size
    return 0 if size == unknown_size else len(prefix) + len(segment_id) + width + size


def _get_flv_size(_file: BufferedIOBase, header: bytes, _file_size: int) -> int:
    match = re.search(rb"\0\x08filesize\0([\x40-\x42].{7})", header, re.DOTALL)  # a positive, finite double
    return int(struct.unpack(">d", match[1])[0]) if match else 0


def _parse_size(field: bytes, byte_order: Literal["little", "big"] = "little") -> int:
    size = int.from_bytes(field, byte_order)
    return 0 if _is_placeholder(size) else size


# By the regular expression that the file starts with. A parser returns 0 if the header declares no size.
_SIZE_PARSERS: dict[bytes, Callable[[BufferedIOBase, bytes, int], int]] = {
    rb"(RIFF|RIFX|RF64|BW64)....WAVE": _get_wav_size,
    rb"RIFF....AVI ": lambda _, header, __: _parse_size(header[4:8]),
    rb"riff\x2e\x91": lambda file, _, size: _get_data_end(_iterate_chunks(file, 40, size, "<4s12xQ", 8, True), b"data"),
    rb"FORM....AIF[FC]": lambda file, _, size: _get_data_end(_iterate_chunks(file, 12, size, ">4sI", 2), b"SSND"),
    rb"caff": lambda file, _, size: _get_data_end(_iterate_chunks(file, 8, size, ">4sQ", 1), b"data"),
    rb"\.snd": lambda _, header, __: int.from_bytes(header[4:8]) + _parse_size(header[8:12], "big"),
    rb"....(ftyp|moov|mdat|wide)": _get_mp4_size,
    rb"\x1a\x45\xdf\xa3": _get_matroska_size,
    rb"FLV": _get_flv_size,
    rb"\x30\x26\xb2\x75": lambda _, header, __: _parse_size(header.partition(_ASF_FILE_PROPERTIES_GUID)[2][24:32]),
}
