"""File hashing and listing, atomic writes, and output directory markers and locks."""

import hashlib
import logging
import os
import sys
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from fpdiag.core.errors import FpdiagError

MARKER = ".fpdiag"
PARTIAL_SUFFIX = ".fpdiag-partial"
_PREFETCH_BYTES = 2**22


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_readable_file(path: Path) -> str | None:
    """Return the SHA-256 of `path`, or None if it is unreadable; the decoder reports that error."""
    try:
        return hash_file(path)
    except OSError:
        return None


def prefetch_file(path: Path) -> None:
    """Ask the kernel to read the start of a regular file into its cache, without waiting. Errors are ignored."""
    with suppress(OSError):
        if sys.platform == "linux" and path.is_file():
            with path.open("rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, _PREFETCH_BYTES, os.POSIX_FADV_WILLNEED)


def list_files(
    directory: Path, suffixes: Collection[str] | None = None, *, excluded_suffixes: Collection[str] = ()
) -> list[Path]:
    """List files recursively, sorted and filtered by lowercase suffix. Hidden files (macOS's `._*`) are omitted."""

    def is_selected(name: str) -> bool:
        suffix = name[name.rfind(".") :].lower()
        return not name.startswith(".") and suffix not in excluded_suffixes and (suffixes is None or suffix in suffixes)

    def log_error(error: OSError) -> None:
        logging.getLogger(__name__).warning("Skipped the directory %s: %s.", error.filename, error.strerror)

    paths, visited = [], set()
    for parent, subdirectories, names in os.walk(directory, onerror=log_error, followlinks=True):
        if (resolved := Path(parent).resolve()) in visited:  # a symbolic link can form a cycle
            subdirectories.clear()
            continue
        visited.add(resolved)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith(".") and name != "__MACOSX")
        paths += [Path(parent, name) for name in sorted(filter(is_selected, names))]
    return paths


@contextmanager
def create_atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` if the block raises no exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomic(path: Path, content: bytes | str) -> None:
    with create_atomic_path(path) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)


def save_array(path: Path, array: np.ndarray) -> None:
    with create_atomic_path(path) as temporary_path, temporary_path.open("wb") as file:
        np.save(file, array)


def get_marker_path(directory: Path, kind: str) -> Path:
    return directory / f"{MARKER}-{kind}"


def validate_output_directory(directory: Path, kind: str) -> None:
    """Raise `FpdiagError` unless `directory` is absent, empty, or has the marker file for `kind`."""
    if not directory.exists():
        return
    if not directory.is_dir():
        raise FpdiagError(f"{directory} is a file. Pass a directory for the {kind}.")
    if not get_marker_path(directory, kind).exists() and any(directory.iterdir()):
        raise FpdiagError(f"{directory} contains files that are not fpdiag's {kind}. Use a new or empty directory.")


def initialize_output_directory(directory: Path, kind: str) -> None:
    """Validate and create `directory`, and write the marker file for `kind`."""
    validate_output_directory(directory, kind)
    directory.mkdir(parents=True, exist_ok=True)
    get_marker_path(directory, kind).touch()


@contextmanager
def lock_output_directory(directory: str | os.PathLike[str], kind: str) -> Iterator[Path]:
    """Initialize `directory` for one `kind` of output, such as "model", and hold its exclusive lock."""
    directory = Path(directory)
    initialize_output_directory(directory, kind)
    lock = FileLock(directory / f"{MARKER}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise FpdiagError(f"Another fpdiag is writing to {directory}. Wait, or use another directory.") from None
    try:
        for stale_path in directory.glob(f".*{PARTIAL_SUFFIX}"):
            stale_path.unlink()
        yield directory
    finally:
        lock.release()
