"""WaveFake, and the LJSpeech and JSUT recordings if they are unpacked beside `generated_audio`."""

import re
from pathlib import Path

from fpdiag.builder.importing.licenses import parse_license
from fpdiag.builder.importing.source import REAL_LABEL, Source, list_subdirectories
from fpdiag.builder.importing.sources.directories import list_clips
from fpdiag.builder.recipes.import_schema import SourceSpec

_GENERATOR_DIRECTORY = re.compile(
    r"(ljspeech|jsut)_\w*(gan|gan_large|waveglow)|common_voices_prompts_\w+", re.IGNORECASE
)
_REAL_DIRECTORIES = ("LJSpeech-1.1/wavs", "jsut_ver1.1/basic5000/wav")
_UTTERANCE = re.compile(r"LJ\d{3}-\d{4}|BASIC5000_\d{4}")  # the suffix after it differs by generator


def _list_generator_directories(directory: Path) -> list[Path]:
    root = directory / "generated_audio" if (directory / "generated_audio").is_dir() else directory
    return [path for path in list_subdirectories(root) if _GENERATOR_DIRECTORY.fullmatch(path.name)]


def matches_layout(directory: Path) -> bool:
    """A directory that also has other classes is a user's own collection."""
    paths = _list_generator_directories(directory)
    return bool(paths) and paths == list_subdirectories(paths[0].parent)


def read_source(directory: Path, spec: SourceSpec) -> Source:
    source = Source(
        "WaveFake",
        parse_license("cc-by-sa-4.0"),
        'Frank and Schönherr, "WaveFake: A Data Set to Facilitate Audio Deepfake Detection".',
    )
    labels = {path: path.name for path in _list_generator_directories(directory)}
    labels |= {directory / name: REAL_LABEL for name in _REAL_DIRECTORIES if (directory / name).is_dir()}
    for path, label in labels.items():
        for clip in list_clips(directory, path, label):
            clip.utterance = match[0] if (match := _UTTERANCE.match(clip.stem)) else None
            # `speaker` stays null: with one speaker for each corpus, it would be a single resampling group.
            source.clips.append(clip)
    return source
