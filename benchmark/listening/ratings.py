"""Reading the files that listeners saved."""

import os
from collections.abc import Iterable
from pathlib import Path

from fpdiag.benchmark.listening.schema import ANSWERS, ListeningKey
from fpdiag.core.errors import FpdiagError, format_sample
from fpdiag.core.filesystem import list_files
from fpdiag.core.tables.files import read_table
from fpdiag.core.text import normalize_name

Ratings = dict[str, dict[str, str]]  # answers by listener, then by trial

_COLUMNS = ["listener", "trial", "answer"]
_SUFFIXES = (".csv", ".tsv", ".txt")
_ASCII_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---")


def read_ratings(paths: Iterable[str | os.PathLike[str]], key: ListeningKey) -> Ratings:
    """Read ratings from files and directories. A duplicate answer counts once, and an empty one is skipped."""
    choices = {trial.id: ANSWERS[trial.study] for trial in key.trials}
    ratings: Ratings = {}
    for file in _iter_rating_files(paths):
        for line, *cells in read_table(file, _COLUMNS)[_COLUMNS].itertuples():
            listener, trial, answer = (
                " ".join(normalize_name(cell).translate(_ASCII_PUNCTUATION).split()) for cell in cells
            )
            source = f"{file}, line {line}"
            if trial not in choices:
                raise FpdiagError(f"{source}: this test has no trial {trial!r}. Pass the test that was rated.")
            if not listener:
                raise FpdiagError(f"{source} names no listener. Fill it in on every line.")
            if not answer:
                continue
            if answer not in choices[trial]:
                raise FpdiagError(f"{source}: {answer!r} is invalid for {trial}. Use {format_sample(choices[trial])}.")
            if (previous := ratings.setdefault(listener, {}).setdefault(trial, answer)) != answer:
                raise FpdiagError(
                    f"{source}: {listener!r} answers {trial} with {answer}, and earlier with {previous}. "
                    "Delete one answer, or give each listener a unique name."
                )
    if not ratings:
        raise FpdiagError("There are no answers to score. Pass the files that the listeners saved.")
    return ratings


def _iter_rating_files(paths: Iterable[str | os.PathLike[str]]) -> Iterable[Path]:
    for path in map(Path, paths):
        files = list_files(path, _SUFFIXES) if path.is_dir() else [path]
        if not files:
            raise FpdiagError(f"{path} contains no ratings files ({format_sample(_SUFFIXES)}).")
        yield from files
