"""A directory for each class: `[<split>/]<class>/[<split>/][<speaker>/]<file>`."""

import os
from collections.abc import Iterator
from pathlib import Path

from fpdiag.builder.importing.labels import is_real_label
from fpdiag.builder.importing.source import LabeledClip, Source, parse_split
from fpdiag.builder.recipes.import_schema import SourceSpec
from fpdiag.core.audio.files import list_audio_files
from fpdiag.core.errors import FpdiagError, format_sample

_CONTAINER_NAMES = ("fake", "spoof")


def list_clips(root: Path, directory: Path, label: str, split: str | None = None) -> Iterator[LabeledClip]:
    """Yield a clip for each recording under `directory`, named by its path under `root`."""
    depth = len(root.parts)
    for path in list_audio_files(directory):
        name = os.fsencode("/".join(path.parts[depth:])).decode(errors="backslashreplace")
        yield LabeledClip(name, str(path), label, split)


def read_source(directory: Path, spec: SourceSpec) -> Source:
    source = Source("Labeled audio files", pairs_by_name=True, clips=list(list_clips(directory, directory, "")))
    source.remove_clips(lambda clip: None if "/" in clip.name else "not in a class directory")
    if not source.clips:
        raise FpdiagError(
            f"{directory} has no subdirectory with audio files. Put each class in its own directory, "
            "or pass a table of files and labels with --protocol."
        )
    parents = [clip.name.split("/")[:-1] for clip in source.clips]  # each step below consumes a level
    _consume_splits(source.clips, parents)
    _consume_container(parents, spec)
    for clip, parts in zip(source.clips, parents, strict=True):
        clip.label = parts.pop(0) if parts else ""
    _consume_splits(source.clips, parents)
    while len(names := {parts[0] for parts in parents if parts}) == 1:  # such as `wavs`
        parents = [parts[1:] for parts in parents]
    for clip, parts in zip(source.clips, parents, strict=True) if names else []:
        clip.speaker = parts[0] if parts else None
    return source


def _consume_splits(clips: list[LabeledClip], parents: list[list[str]]) -> None:
    names = sorted({parts[0] for parts in parents if parts})
    if clips[0].split or not any(map(parse_split, names)):
        return
    if others := [name for name in names if not parse_split(name)]:
        raise FpdiagError(
            f"The split directories {format_sample(filter(parse_split, names))} are beside other directories: "
            f"{format_sample(others)}. Move those into a split directory, or out of the source."
        )
    for clip, parts in zip(clips, parents, strict=True):
        clip.split = parse_split(parts.pop(0)) if parts else None


def _consume_container(parents: list[list[str]], spec: SourceSpec) -> None:
    """Remove the `fake` of `fake/<class>` beside real speech, unless its subdirectories are the real speakers."""
    names = {parts[0] for parts in parents if parts}
    fake_names = {name for name in names if not is_real_label(name, spec.real)}
    if len(fake_names) != 1 or (container := fake_names.pop()).lower() not in _CONTAINER_NAMES:
        return
    contained = [parts for parts in parents if parts[:1] == [container]]
    real_children = {parts[1] for parts in parents if parts[1:] and parts[0] != container}
    if all(parts[1:] and parts[1] not in real_children for parts in contained):
        for parts in contained:
            del parts[0]
