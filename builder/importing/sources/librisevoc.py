"""LibriSeVoc. Its own loader splits in directory order, which is not reproducible, so the split is seeded."""

from pathlib import Path

from fpdiag.builder.importing.licenses import parse_license
from fpdiag.builder.importing.source import Source, list_subdirectories
from fpdiag.builder.importing.sources.directories import list_clips
from fpdiag.builder.recipes.import_schema import SourceSpec

_CLASSES = frozenset({"gt", "diffwave", "melgan", "parallel_wave_gan", "wavegrad", "wavenet", "wavernn"})


def matches_layout(directory: Path) -> bool:
    """The class names alone are common, so the files must also have the names of LibriTTS."""
    names = {path.name for path in list_subdirectories(directory)}
    return bool(names) and names <= _CLASSES and any(directory.glob("*/[0-9]*_[0-9]*_[0-9]*_[0-9]*_gen.wav"))


def read_source(directory: Path, spec: SourceSpec) -> Source:
    source = Source(
        "LibriSeVoc",
        parse_license("cc-by-sa-4.0"),
        'Sun et al., "AI-Synthesized Voice Detection Using Neural Vocoder Artifacts".',
    )
    for path in list_subdirectories(directory):
        for clip in list_clips(directory, path, path.name) if path.name in _CLASSES else []:
            clip.utterance, clip.speaker = clip.stem.removesuffix("_gen"), clip.stem.partition("_")[0]
            source.clips.append(clip)
    return source
