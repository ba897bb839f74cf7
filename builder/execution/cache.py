"""The clip cache: one file per result, named by the hash of its inputs and written atomically."""

import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fpdiag.core.audio.waveform import Waveform, decode_flac, encode_flac, hash_samples
from fpdiag.core.errors import FpdiagError
from fpdiag.core.filesystem import write_atomic
from fpdiag.core.hashing import hash_values

# Increment whenever a change to fpdiag gives different samples or scores for the same inputs.
_CACHE_VERSION = 2


@dataclass(frozen=True)
class CacheEntry:
    key: str
    values: dict[str, Any] = field(default_factory=dict)
    samples_sha256: str = ""  # empty if the entry has no audio
    rejection: str | None = None
    flac_size: int = 0


@dataclass(frozen=True)
class CachedRow:
    """A dataset row whose audio is in the cache."""

    split: str
    columns: dict[str, Any]
    clip: CacheEntry


def compute_cache_key(*inputs: object) -> str:
    return hash_values(_CACHE_VERSION, *inputs)


@dataclass(frozen=True)
class ClipCache:
    """A key-value store. Each file contains a one-line JSON header, followed by the FLAC bytes, if any."""

    directory: Path

    def _get_path(self, key: str) -> Path:
        return self.directory.joinpath("clips", key[:2], key[2:])

    def put(
        self,
        key: str,
        values: dict[str, Any],
        waveform: Waveform | None = None,
        bits: int = 16,
        rejection: str | None = None,
    ) -> None:
        flac = b"" if waveform is None else encode_flac(waveform, bits)
        fields = {"values": values, "rejection": rejection}
        if waveform is not None:
            fields["samples_sha256"] = hash_samples(waveform)
        header = json.dumps([fields, len(flac), zlib.crc32(flac)], allow_nan=False)
        write_atomic(self._get_path(key), header.encode() + b"\n" + flac)

    def get(self, key: str) -> CacheEntry | None:
        """Return the entry of `key`, or None if its file is missing or was truncated by a power failure."""
        path = self._get_path(key)
        try:
            with path.open("rb") as file:
                header = file.readline()
            fields, size, _ = json.loads(header)
        except FileNotFoundError, ValueError:
            return None
        return CacheEntry(key, **fields, flac_size=size) if path.stat().st_size == len(header) + size else None

    def read_flac(self, entry: CacheEntry) -> bytes:
        """Return the FLAC bytes of `entry`. On a checksum mismatch, evict the entry and raise `FpdiagError`."""
        path = self._get_path(entry.key)
        header, _, flac = path.read_bytes().partition(b"\n")
        fields, _, checksum = json.loads(header)
        if zlib.crc32(flac) != checksum or fields["samples_sha256"] != entry.samples_sha256:
            path.unlink(missing_ok=True)
            raise FpdiagError(f"A clip in {self.directory} is corrupt or was modified. Rebuild to regenerate it.")
        return flac

    def read_waveform(self, entry: CacheEntry) -> Waveform:
        return decode_flac(self.read_flac(entry))
