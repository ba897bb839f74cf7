"""Finding and reading users' audio files."""

import logging
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from fpdiag.core.audio.decoder import decode_audio, has_audio_stream
from fpdiag.core.audio.waveform import Waveform, resample
from fpdiag.core.errors import AudioError, FpdiagError, format_sample
from fpdiag.core.filesystem import list_files

MAX_SECONDS = 2 * 3600
# Formats that recordings are converted to. See `drop_converted_originals`.
_CONVERSION_SUFFIXES = frozenset({".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".au", ".caf"})
# Files with these suffixes count as audio without being probed, so a damaged one is reported as an error.
AUDIO_SUFFIXES = _CONVERSION_SUFFIXES | {
    *(".m4a", ".m4b", ".aac", ".wma", ".amr", ".awb", ".3gp", ".3ga", ".webm", ".weba", ".mp4", ".mka", ".mp2"),
    *(".wave", ".w64", ".rf64", ".aifc", ".sph", ".wv", ".ape", ".ac3", ".spx"),
}
# Corpora contain one such file for each recording, and probing them all would dominate the time to plan a build.
_DOCUMENT_SUFFIXES = frozenset(
    {".txt", ".csv", ".tsv", ".json", ".jsonl", ".toml", ".yaml", ".yml", ".md", ".lab", ".textgrid", ".npy"}
)

_logger = logging.getLogger(__name__)


def read_audio(path: str | os.PathLike[str], max_seconds: float = MAX_SECONDS) -> tuple[Waveform, int]:
    """Decode the file at `path` to mono samples at its own rate. Every failure is an `AudioError` that names `path`."""
    try:
        if not stat.S_ISREG(Path(path).stat().st_mode):  # opening a FIFO would block
            raise AudioError("The path is not a regular file.")
        with Path(path).open("rb") as file:
            return decode_audio(file, max_seconds)
    except FileNotFoundError:
        raise AudioError(f"There is no file {path}.") from None
    except OSError as error:
        raise AudioError(f"{path}: The file cannot be read ({error.strerror}). Check its permissions.") from None
    except AudioError as error:
        raise AudioError(f"{path}: {error}", error.reason) from None


def load_waveform(path: str | os.PathLike[str], max_seconds: float = MAX_SECONDS) -> Waveform:
    """Decode an audio file, average its channels and resample it.

    Args:
        path: The file. Its format is detected from its content.
        max_seconds: The maximum duration accepted.

    Returns:
        Mono float32 samples at 16 kHz.

    Raises:
        FpdiagError: If the file is missing, unreadable, damaged, empty, non-finite or longer than `max_seconds`.
    """
    return resample(*read_audio(path, max_seconds))


def list_audio_files(directory: Path) -> list[Path]:
    """Return the recordings under `directory`, for callers that identify a recording by its stem."""
    return drop_converted_originals(_list_recordings(directory))


def find_audio_files(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Return the files in `paths`, and the recordings under the directories in `paths`."""
    audio_paths: list[Path] = []
    for path in map(Path, paths):
        try:
            is_directory = stat.S_ISDIR(path.stat().st_mode)
        except FileNotFoundError, NotADirectoryError:
            raise FpdiagError(f"There is no file or directory {path}.") from None
        except OSError:
            is_directory = False  # `read_audio` reports the error for this path alone
        files = _list_recordings(path) if is_directory else [path]
        if not files:
            raise FpdiagError(f"{path} contains no audio files.")
        audio_paths += files
    return list(dict.fromkeys(audio_paths))


def drop_converted_originals(paths: list[Path]) -> list[Path]:
    """Drop and log each file such as `memo.m4a` that has a converted copy such as `memo.wav` in `paths`."""
    candidates = [path for path in paths if path.suffix.lower() not in _CONVERSION_SUFFIXES]
    if not candidates:
        return paths
    converted_stems = {path.with_suffix("") for path in paths if path.suffix.lower() in _CONVERSION_SUFFIXES}
    originals = {path for path in candidates if path.with_suffix("") in converted_stems}
    if originals:
        _logger.warning("Skipped in favor of a converted copy with the same stem: %s", format_sample(sorted(originals)))
    return [path for path in paths if path not in originals]


def _list_recordings(directory: Path) -> list[Path]:
    recordings, skipped = [], []
    for path in list_files(directory, excluded_suffixes=_DOCUMENT_SUFFIXES):
        if path.suffix.lower() in AUDIO_SUFFIXES or _probe_file(path):
            recordings.append(path)
        elif not path.name.upper().startswith(("README", "LICENSE", "LICENCE", "COPYING")):
            skipped.append(path)
    if skipped:
        _logger.warning("Skipped, because no audio could be read from them: %s", format_sample(skipped))
    return recordings


def _probe_file(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return has_audio_stream(file)
    except OSError:
        return False
