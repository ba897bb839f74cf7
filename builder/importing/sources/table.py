"""Tables of files and labels, including the metadata of an audiofolder."""

import re
from functools import cache, partial
from itertools import product
from pathlib import Path

from fpdiag.builder.importing.source import MISSING_FILE, Source, find_split_in_name, list_subdirectories, parse_split
from fpdiag.builder.importing.sources.columns import COLUMN_ALIASES, create_clip, resolve_columns
from fpdiag.builder.importing.sources.protocol import FileLocator
from fpdiag.builder.recipes.import_schema import SourceSpec
from fpdiag.core.errors import FpdiagError
from fpdiag.core.tables.columns import normalize_column_name

_TABLE_NAME = re.compile(r"(metadata|labels)\.(csv|tsv|jsonl|parquet)|(?P<split>\w+)\.(csv|tsv)", re.IGNORECASE)
_HEADER_BYTES = 4096


def find_tables(directory: Path) -> list[Path]:
    """Return the tables such as `metadata.csv` or `train.csv` in `directory` and its split directories."""
    parents = [directory, *(path for path in list_subdirectories(directory) if parse_split(path.name))]
    matches = ((path, _TABLE_NAME.fullmatch(path.name)) for parent in parents for path in sorted(parent.iterdir()))
    return [path for path, match in matches if match and (not match["split"] or parse_split(match["split"]))]


def read_source(directory: Path, spec: SourceSpec) -> Source:
    from fpdiag.builder.corpora.table import AudioFileIndex

    if not (paths := list(map(Path, spec.protocols)) or find_tables(directory)):
        raise FpdiagError(f"{directory} has no metadata.csv. Pass a table of files and labels with --protocol.")
    source = Source("Labeled audio files", pairs_by_name=True)
    for path in paths:
        columns = _read_labeled_table(path, spec)
        base = path.parent if path.parent.is_relative_to(directory) else directory
        prefix = "".join(f"{part}/" for part in base.relative_to(directory).parts)
        # One table called `test.csv` is a list of clips; several are the splits.
        split = parse_split(prefix.rstrip("/")) or (find_split_in_name(path.stem) if len(paths) > 1 else None)
        locator, get_index = FileLocator(base), cache(partial(AudioFileIndex, directory, path.parent))
        for values in zip(*columns.values(), strict=True):
            cells = dict(zip(columns, values, strict=True))
            name = cells["audio"].replace("\\", "/").removeprefix("./")
            if file_path := locator.find_file(name):
                source.clips.append(create_clip(prefix + name, file_path, cells, split, spec))
            elif name and (found := get_index().find_file(name, cells.get("speaker", ""))):
                name = found.relative_to(directory).as_posix() if found.is_relative_to(directory) else found.name
                source.clips.append(create_clip(name, str(found), cells, split, spec))
            else:
                source.left_out[MISSING_FILE].append(prefix + name)
    return source


def _read_labeled_table(path: Path, spec: SourceSpec) -> dict[str, list[str]]:
    """Return the table's cells by role.

    `read_table` locates a header below a title by its required names, so each pair of audio and label names that
    occurs near the start of the file is tried in turn.
    """
    from fpdiag.core.tables.files import read_table

    if not path.is_file():
        raise FpdiagError(f"There is no file {path}.")
    with path.open("rb") as file:
        words = set(re.findall(r"\w+", file.read(_HEADER_BYTES).replace(b"\0", b"").decode("ascii", "ignore").lower()))
    candidates = [
        [normalize_column_name(spec.columns[role])]
        if role in spec.columns
        else [alias for alias in COLUMN_ALIASES[role] if alias in words]
        for role in ("audio", "label")
    ]
    errors = []
    for required in [*(list(product(*candidates)) or [("file", "label")]), ()]:
        try:
            table = read_table(path, required)
            break
        except FpdiagError as error:
            errors.append(error)
    else:
        raise errors[0]
    cells = {name: table[name].tolist() for name in table.columns}
    return {role: cells[name] for role, name in resolve_columns(cells, spec, path).items()}
