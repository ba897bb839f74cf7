"""MLAAD, with or without its source-tracing protocol."""

from pathlib import Path

from fpdiag.builder.importing.licenses import parse_license
from fpdiag.builder.importing.source import Source, find_split_in_name
from fpdiag.builder.importing.sources.protocol import FileLocator, find_protocols
from fpdiag.builder.recipes.import_schema import SourceSpec
from fpdiag.core.errors import FpdiagError

_MODEL_TABLES = "fake/*/*/meta.csv"
_PROTOCOL_NAMES = ("train.csv", "dev.csv", "eval.csv")


def matches_layout(directory: Path) -> bool:
    return any(directory.glob(_MODEL_TABLES)) or any(directory.glob("fake/*/tts_models_*"))


def read_source(directory: Path, spec: SourceSpec) -> Source:
    from fpdiag.core.tables.files import read_table

    source = Source(
        "MLAAD",
        parse_license("cc-by-nc-4.0"),
        'Müller et al., "MLAAD: The Multi-Language Audio Anti-Spoofing Dataset".',
    )
    protocols = dict.fromkeys(path for name in _PROTOCOL_NAMES for path in find_protocols(directory, spec, name))
    if not (tables := list(protocols) or sorted(directory.glob(_MODEL_TABLES))):
        raise FpdiagError(
            f"{directory} has neither a protocol nor {_MODEL_TABLES}. Pass each protocol with --protocol."
        )
    locator = FileLocator(directory)
    for path in tables:
        table, split = read_table(path, ["path", "model_name"]), find_split_in_name(path.stem)
        for name, label in zip(table["path"].tolist(), table["model_name"].tolist(), strict=True):
            locator.add_clip(source, [name.replace("\\", "/").removeprefix("./")], label, split)
    for clip in source.clips:
        clip.utterance = clip.stem  # the name of the M-AILABS recording whose text it says
    if repeat_count := len(source.clips) - len({clip.path for clip in source.clips}):
        source.notes.append(f"{repeat_count:,} rows repeat a file. They are kept, as in the protocol.")
    return source
