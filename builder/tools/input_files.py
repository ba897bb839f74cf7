"""Users' audio files, indexed by the clip names under which `perturb` writes them and `quality` pairs them."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from fpdiag.core.audio.files import AUDIO_SUFFIXES, drop_converted_originals, find_audio_files, load_waveform
from fpdiag.core.audio.waveform import Waveform
from fpdiag.core.errors import FpdiagError, format_sample
from fpdiag.core.perturbations.registry import validate_full_scale
from fpdiag.core.text import normalize_name

MAX_SECONDS = 300  # the STFT operators and pystoi hold several copies of the whole clip in memory


def load_clip(path: Path) -> Waveform:
    waveform = load_waveform(path, MAX_SECONDS)
    try:
        return validate_full_scale(waveform)
    except FpdiagError as error:
        raise FpdiagError(f"{path}: {error}") from None


def index_clips(paths: Iterable[str | os.PathLike[str]], excluded_directory: Path | None = None) -> dict[str, Path]:
    """Map clip names to audio files, skipping `excluded_directory`.

    A clip's name is its path relative to the directory in `paths`, without the extension.
    """
    clips: dict[str, Path] = {}
    paths_by_key: dict[str, Path] = {}
    for root in map(Path, paths):
        for path in drop_converted_originals(find_audio_files([root])):
            if excluded_directory and path.resolve().is_relative_to(excluded_directory.resolve()):
                continue
            name = _strip_extension(path.relative_to(root).as_posix() if root.is_dir() else path.name)
            if (existing := paths_by_key.setdefault(normalize_name(name), path)).resolve() != path.resolve():
                remedy = "Rename one, or pass a directory that contains both."
                raise FpdiagError(f"{existing} and {path} have the same clip name {name!r}. {remedy}")
            clips[name] = path
    return clips


def read_transcripts(path: str | os.PathLike[str], clips: Collection[str]) -> dict[str, str]:
    """Map clip names to text from a table with columns `file` and `text`. `file` may be any suffix of the path."""
    from fpdiag.core.tables.files import read_table

    names_by_stem = defaultdict(list)
    for name in clips:
        names_by_stem[_split_path(name)[-1:]].append(name)
    table = read_table(path, ("file", "text"))
    texts: dict[str, str] = {}
    for line, file, text in zip(table.index, table["file"], table["text"], strict=True):
        components = _split_path(_strip_extension(file.replace("\\", "/")))
        names = _match_clip_names(components, names_by_stem[components[-1:]])
        if len(names) > 1:
            raise FpdiagError(f"{path}, line {line}: {file!r} matches {format_sample(names)}. Add its directory.")
        if names and texts.setdefault(names[0], text) != text:
            raise FpdiagError(f"{path}, line {line} gives {names[0]!r} a second, different text. Keep one.")
    if not texts:
        raise FpdiagError(f"The column `file` of {path} matches none of the clips ({format_sample(clips, 3)}).")
    return texts


def _match_clip_names(components: tuple[str, ...], names: Collection[str]) -> list[str]:
    """Return the longest name that is a suffix of the path `components`, or else every name that ends with it."""
    if suffixes := [name for name in names if components[-len(_split_path(name)) :] == _split_path(name)]:
        return [max(suffixes, key=len)]
    return [name for name in names if _split_path(name)[-len(components) :] == components]


def _split_path(name: str) -> tuple[str, ...]:
    return PurePosixPath(normalize_name(name)).parts


def _strip_extension(name: str) -> str:
    suffix = PurePosixPath(name).suffix
    return name.removesuffix(suffix) if suffix.lower() in AUDIO_SUFFIXES else name
