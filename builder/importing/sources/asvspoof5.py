"""ASVspoof 5, track 1. Its protocols are separated by spaces; those of the challenge have six columns, not ten."""

from pathlib import Path

from fpdiag.builder.importing.licenses import parse_license
from fpdiag.builder.importing.source import Source
from fpdiag.builder.importing.sources import protocol
from fpdiag.builder.recipes.import_schema import SourceSpec

_LAYOUT = {"T": ("train", "flac_T"), "D": ("dev", "flac_D"), "E": ("test", "flac_E_eval", "flac_E")}


def matches_layout(directory: Path) -> bool:
    return any((directory / name).is_dir() for _, *names in _LAYOUT.values() for name in names)


def read_source(directory: Path, spec: SourceSpec) -> Source:
    source = Source(
        "ASVspoof 5",
        parse_license("odc-by"),
        'Wang et al., "ASVspoof 5: Crowdsourced speech data, deepfakes, and adversarial attacks at scale".',
    )
    # Matches `ASVspoof5.train.tsv` and `ASVspoof5.<split>.track_1.tsv`, but not the lists of track 2.
    for path in protocol.require_protocols(directory, spec, "ASVspoof5.*[n1].tsv"):
        rows = protocol.iter_protocol_rows(path, [6, 10], "T_9999 T_0000099999 F - - - AC2 A04 spoof -")
        protocol.add_asvspoof_rows(source, protocol.FileLocator(directory), rows, _LAYOUT)
    return source
