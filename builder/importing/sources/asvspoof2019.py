"""ASVspoof 2019, logical access."""

from pathlib import Path

from fpdiag.builder.importing.licenses import parse_license
from fpdiag.builder.importing.source import Source
from fpdiag.builder.importing.sources import protocol
from fpdiag.builder.recipes.import_schema import SourceSpec

_LAYOUT = {
    "LA_T": ("train", "ASVspoof2019_LA_train/flac"),
    "LA_D": ("dev", "ASVspoof2019_LA_dev/flac"),
    "LA_E": ("test", "ASVspoof2019_LA_eval/flac"),
}


def matches_layout(directory: Path) -> bool:
    return any((directory / name).is_dir() for _, name in _LAYOUT.values())


def read_source(directory: Path, spec: SourceSpec) -> Source:
    source = Source(
        "ASVspoof 2019 LA",
        parse_license("odc-by"),
        'Wang et al., "ASVspoof 2019: A large-scale public database of synthesized, converted and replayed speech".',
        notes=[
            "A16 and A19 use the algorithms of A04 and A06. Their labels differ, so they count as other generators."
        ],
    )
    for path in protocol.require_protocols(directory, spec, "ASVspoof2019.LA.cm.*.tr[nl].txt"):
        rows = protocol.iter_protocol_rows(path, [5], "LA_0099 LA_T_1234567 - A03 spoof")
        protocol.add_asvspoof_rows(source, protocol.FileLocator(directory), rows, _LAYOUT)
    return source
