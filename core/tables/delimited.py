"""Parsing delimited text: locating the header, choosing the separator, and splitting the rows."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from fpdiag.core.errors import FpdiagError
from fpdiag.core.tables.columns import check_cell_count, make_header_error, resolve_column_names

_SEPARATORS = ",\t;|"
_MAX_LINES_ABOVE_HEADER = 50


class _HeaderCandidate(NamedTuple):
    line_index: int
    separator: str
    names: list[str]
    cells: list[str]  # as written


def parse_delimited(text: str, path: Path, required: Sequence[str], optional: Sequence[str]) -> pd.DataFrame:
    """Parse the rows below the header, indexed by line number. Errors name `path`."""
    lines = ["" if line.startswith("```") else line for line in text.split("\n")]  # a pasted Markdown fence is no row
    header_index, separator = _find_header(lines, path, required, optional)
    try:
        rows = dict(_split_lines(lines, header_index, separator, csv.QUOTE_MINIMAL))
        has_merged_rows = any("\n" in cell and separator in cell for row in rows.values() for cell in row)
    except csv.Error as error:
        if separator not in "\t|":
            raise FpdiagError(f"{path}, {error}. Check its quotation marks.") from None
        has_merged_rows = True
    if has_merged_rows and separator in "\t|":
        # Such files are often written with no quoting, so a quotation mark is part of the text.
        rows = dict(_split_lines(lines, header_index, separator, csv.QUOTE_NONE))
    header = rows.pop(header_index + 1)
    column_count = max(position for position, name in enumerate(header, 1) if name.strip())
    check_cell_count(path, len(rows), column_count)
    for line, row in rows.items():
        mismatch = None
        if "".join(row[column_count:]).strip():
            mismatch = f"Put quotation marks around a value that contains {separator!r}"
        elif separator == " " and any(row) and len(row) < column_count:
            mismatch = 'Write an empty cell as "", since consecutive spaces are one separator'
        if mismatch:
            raise FpdiagError(
                f"{path}, line {line} has {len(row)} cells and the header has {column_count}. {mismatch}."
            )
    # Concatenating files repeats the header.
    data_rows = {line: (row + [""] * column_count)[:column_count] for line, row in rows.items() if row != header}
    return pd.DataFrame(list(data_rows.values()), index=list(data_rows), columns=header[:column_count])


def _find_header(lines: Sequence[str], path: Path, required: Sequence[str], optional: Sequence[str]) -> tuple[int, str]:
    """Return the index of the first line that names every required column, and its separator.

    A line that also names the `optional` columns takes precedence. Spaces are tried last, because a title has them too.
    """
    top_lines = list(islice(((i, line) for i, line in enumerate(lines) if line.strip()), _MAX_LINES_ABOVE_HEADER))
    candidates = []
    for index, line in top_lines:
        splits = {separator: _split_header(line, separator) for separator in _SEPARATORS}
        if all(len(cells) == 1 for cells in splits.values()):
            splits[" "] = _split_header(line, " ")
        for separator in sorted(splits, key=lambda separator: -len(splits[separator])):
            if names := list(filter(None, resolve_column_names(splits[separator], required))):
                candidates.append(_HeaderCandidate(index, separator, names, splits[separator]))
    candidates.sort(key=lambda candidate: candidate.separator == " ")
    for expected in ({*required, *optional}, set(required)):
        for candidate in candidates:
            if expected <= set(candidate.names):
                return candidate.line_index, candidate.separator

    def rank_candidate(candidate: _HeaderCandidate) -> tuple[bool, int, int]:
        is_delimited = candidate.separator != " " and len(candidate.names) > 1
        return is_delimited, len({*required, *optional} & set(candidate.names)), len(candidate.names)

    closest_cells = max(candidates, key=rank_candidate).cells if candidates else []
    raise make_header_error(path, required, optional, closest_cells, is_delimited=True)


def _split_header(line: str, separator: str) -> list[str]:
    return next(csv.reader([_prepare_line(line[:50_000], separator)], delimiter=separator, skipinitialspace=True))


def _prepare_line(line: str, separator: str) -> str:
    return (line.replace("\t", " ") if separator == " " else line).rstrip(" ") + "\n"


def _split_lines(
    lines: Sequence[str], header_index: int, separator: str, quoting: Any
) -> Iterator[tuple[int, list[str]]]:
    prepared = (_prepare_line(line, separator) for line in lines[header_index:])
    reader = csv.reader(prepared, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    line = header_index + 1
    try:
        for row in reader:
            yield line, row
            line = header_index + reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line}: {error}") from None
