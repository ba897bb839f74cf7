"""DFADD. A fake need not say the text of the VCTK id in its name, so the clips are not paired."""

from pathlib import Path

from fpdiag.builder.importing.licenses import parse_license
from fpdiag.builder.importing.source import REAL_LABEL, Source, list_subdirectories, parse_split
from fpdiag.builder.importing.sources.directories import list_clips
from fpdiag.builder.importing.sources.protocol import FileLocator, iter_protocol_rows
from fpdiag.builder.recipes.import_schema import SourceSpec
from fpdiag.core.schemas.license import combine_licenses

_LABELS = {
    **{f"DATASET_{name}": name for name in ("GradTTS", "MatchaTTS", "NaturalSpeech2", "PflowTTS", "StyleTTS2")},
    "DATASET_VCTK_BONAFIDE": REAL_LABEL,
}


def matches_layout(directory: Path) -> bool:
    return any((directory / name).is_dir() for name in _LABELS)


def read_source(directory: Path, spec: SourceSpec) -> Source:
    source = Source(
        "DFADD",
        combine_licenses(parse_license("mit"), parse_license("cc-by-4.0")),  # its own, and VCTK's
        'Du et al., "DFADD: The Diffusion and Flow-Matching Based Audio Deepfake Dataset".',
    )
    locator = FileLocator(directory)
    for name, label in _LABELS.items():
        for path in list_subdirectories(directory / name) if (directory / name).is_dir() else []:
            if not (split := parse_split(path.name)):
                continue
            if not (protocol := path.with_suffix(".txt")).is_file():
                source.clips += list_clips(directory, path, label, split)
                continue
            for (_, key, *_), is_real in iter_protocol_rows(protocol, [5], "p999 p999_001_GradTTS - - spoof"):
                if is_real == (label == REAL_LABEL):  # a system's protocol may also list the recordings
                    file_names = [f"{name}/{path.name}/{key}{suffix}" for suffix in (".flac", ".wav", "")]
                    locator.add_clip(source, file_names, label, split)
    for clip in source.clips:
        clip.speaker = clip.stem.partition("_")[0]
    return source
