"""Recognizing the format of a source, and reading it."""

from pathlib import Path

from fpdiag.builder.importing.source import Source, list_subdirectories
from fpdiag.builder.importing.sources import (
    asvspoof5,
    asvspoof2019,
    dfadd,
    directories,
    hub,
    librisevoc,
    mlaad,
    table,
    wavefake,
)
from fpdiag.builder.recipes.import_schema import SourceSpec
from fpdiag.core.errors import FpdiagError, make_unknown_name_error
from fpdiag.core.filesystem import initialize_output_directory
from fpdiag.core.hub import resolve_location

# Each module has `matches_layout(directory)` and `read_source(directory, spec)`.
_CORPORA = {
    "mlaad": mlaad,
    "asvspoof2019": asvspoof2019,
    "asvspoof5": asvspoof5,
    "wavefake": wavefake,
    "librisevoc": librisevoc,
    "dfadd": dfadd,
}
_READERS = {"directories": directories, "table": table, **_CORPORA}
FORMATS = (*_READERS, "hub")
_FORMATS_BY_OPTION = {
    "protocols": ("table", "mlaad", "asvspoof2019", "asvspoof5"),
    "columns": ("table", "hub"),
    "config": ("hub",),
}


def read_source(spec: SourceSpec, cache_directory: Path) -> tuple[str, Source]:
    """Return the format of the source that `spec` describes, and its clips."""
    format_name = spec.format and spec.format.lower()
    if format_name and format_name not in FORMATS:
        raise make_unknown_name_error("format", format_name, FORMATS)
    if not (reference := spec.path):
        raise FpdiagError("The recipe's [source] has no `path`. Set it, or pass the directory with --corpus.")
    protocols = list(spec.protocols)
    if Path(reference).is_file():
        protocols, reference = [reference, *protocols], str(Path(reference).absolute().parent)
        format_name = format_name or "table"
    # Only the parent is resolved: a table in the Hub's cache is a link to a file with another name.
    protocols = [str(Path(path).absolute().parent.resolve() / Path(path).name) for path in protocols]
    spec, location = (
        spec.model_copy(update={"protocols": list(dict.fromkeys(protocols))}),
        resolve_location(reference, "source"),
    )
    directory = Path(location.name)
    if location.on_hub:
        if format_name not in (None, "hub"):
            raise FpdiagError(f"There is no directory {reference!r}, which the format {format_name} requires.")
        format_name = "hub"
    else:
        format_name, directory = _recognize_format(directory, format_name, spec)
    for option, format_names in _FORMATS_BY_OPTION.items():
        if getattr(spec, option) and format_name not in format_names:
            raise FpdiagError(
                f"The format {format_name} takes no {option}. Omit that, or pass --format {' or '.join(format_names)}."
            )
    if format_name == "hub":
        initialize_output_directory(cache_directory, "cache")
        return format_name, hub.read_source(location, spec, cache_directory)
    return format_name, _READERS[format_name].read_source(directory, spec)


def _recognize_format(directory: Path, requested: str | None, spec: SourceSpec) -> tuple[str, Path]:
    """Return the format and its root directory, which may be the only subdirectory, as an archive unpacks."""
    subdirectories = list_subdirectories(directory)
    corpora = [name for name in _CORPORA if requested in (None, name)]
    for roots in ([directory], subdirectories if requested or len(subdirectories) == 1 else []):
        matches = [(name, root) for root in roots for name in corpora if _CORPORA[name].matches_layout(root)]
        if len(matches) > 1:
            found = " and ".join(f"{name} in {root}" for name, root in matches)
            raise FpdiagError(f"The source is ambiguous: it has {found}. Pass one directory, with --format.")
        if matches:
            return matches[0]
    if requested:
        return requested, directory
    if spec.protocols or table.find_tables(directory):
        return "table", directory
    return "hub" if hub.matches_layout(directory) else "directories", directory
