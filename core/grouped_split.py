"""A seeded split that is stratified by class and keeps related rows on one side."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fpdiag.core.schemas.manifest import MetadataColumn
from fpdiag.core.text import normalize_text

type Metadata = Mapping[MetadataColumn, Sequence[str | None]]
type _Codes = NDArray[np.intp]  # equal values have equal codes; -1 is null

METADATA_COLUMNS: tuple[MetadataColumn, ...] = ("utterance", "speaker", "text")
MAX_HELD_OUT_SHARE = 0.5
_MIN_SHARE_RATIO = 0.25  # a class may get this fraction of its requested held-out rows


def get_comparison_key(column: MetadataColumn, value: str | None) -> str | None:
    """Return the key by which two values of `column` count as equal, or None for an unknown value."""
    return (normalize_text(value) if value and column == "text" else value) or None


def select_held_out_rows(
    ids: Sequence[str], labels: Sequence[Hashable], metadata: Metadata, share: float, seed: int
) -> NDArray[np.bool_]:
    """Return a mask of about `share` of each class's rows. It does not depend on the order of the rows.

    An utterance is always on one side. So are speakers and texts, unless a class would then be too far from `share`.
    In that case, the first of these that fits applies: speakers alone; texts, and the speakers that do not dominate a
    class; texts alone; those speakers alone.
    """
    classes = _encode_values(["" if label is None else (label,) for label in labels])
    utterances, speakers, texts = (_encode_column(column, metadata[column]) for column in METADATA_COLUMNS)
    digests = b"".join(hashlib.sha256(f"{seed}:{row_id}".encode()).digest()[:8] for row_id in ids)
    ranks = np.frombuffer(digests, ">u8").astype(np.uint64)
    sizes = np.bincount(classes)

    def split_by(*columns: _Codes) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return the mask of rows, and the mask of classes whose held-out share is out of bounds."""
        mask = _select_groups(_link_rows([utterances, *columns]), classes, ranks, share)
        counts = np.bincount(classes[mask], minlength=len(sizes))
        return mask, (counts < _MIN_SHARE_RATIO * share * sizes) | (counts > MAX_HELD_OUT_SHARE * (1 + share) * sizes)

    split_by_utterance = cache(split_by)  # slow if every row is its own group, and often not needed
    minor_speakers = _remove_dominant_values(speakers, classes, 1 - _MIN_SHARE_RATIO * share)
    for columns in ([speakers, texts], [speakers], [minor_speakers, texts], [texts], [minor_speakers]):
        if all((codes >= 0).any() for codes in columns):
            mask, out_of_bounds = split_by(*columns)
            if not out_of_bounds.any() or split_by_utterance()[1][out_of_bounds].all():
                return mask
    return split_by_utterance()[0]


def _encode_values(values: Sequence[Hashable]) -> _Codes:
    codes: dict[Hashable, int] = {}
    return np.array([-1 if value is None else codes.setdefault(value, len(codes)) for value in values], np.intp)


def _encode_column(column: MetadataColumn, values: Sequence[str | None]) -> _Codes:
    keys = {value: get_comparison_key(column, value) for value in set(values)}
    return _encode_values([keys[value] for value in values])


def _remove_dominant_values(codes: _Codes, classes: _Codes, max_share: float) -> _Codes:
    """Replace with null each value that has more than `max_share` of the rows of a class."""
    sizes = np.bincount(classes)
    pairs, counts = np.unique((codes + 1) * len(sizes) + classes, return_counts=True)
    dominant = pairs[counts > max_share * sizes[pairs % len(sizes)]] // len(sizes) - 1
    return np.where(np.isin(codes, dominant), -1, codes)


def _link_rows(columns: Sequence[_Codes]) -> _Codes:
    """Return the connected component of each row, where rows are linked by an equal value in any of `columns`."""
    row_count = len(columns[0])
    components = np.arange(row_count)
    while True:
        previous = components.copy()
        for codes in columns:
            rows = np.flatnonzero(codes >= 0)
            lowest = np.full(row_count, row_count)
            np.minimum.at(lowest, codes[rows], components[rows])
            np.minimum.at(components, components[rows], lowest[codes[rows]])  # merges the roots
            while not np.array_equal(components, roots := components[components]):
                components = roots
        if np.array_equal(components, previous):
            return np.unique(components, return_inverse=True)[1]


def _select_groups(groups: _Codes, classes: _Codes, ranks: NDArray[np.uint64], share: float) -> NDArray[np.bool_]:
    """Visit the groups by their lowest rank, and hold out each that brings the classes closer to `share`."""
    sizes = np.bincount(classes).tolist()
    group_ranks = np.full(groups.max() + 1, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(group_ranks, groups, ranks)
    groups = np.argsort(np.argsort(group_ranks))[groups]  # numbered in visiting order
    pairs, counts = np.unique(groups * len(sizes) + classes, return_counts=True)
    class_counts = list(zip((pairs % len(sizes)).tolist(), counts.tolist(), strict=True))
    bounds = np.searchsorted(pairs // len(sizes), np.arange(len(group_ranks) + 1)).tolist()
    contents = [class_counts[start:stop] for start, stop in pairwise(bounds)]
    held_out, is_selected = [0] * len(sizes), np.zeros(len(contents), bool)

    def hold_out_group(group: int) -> None:
        if all(held_out[index] + count < sizes[index] for index, count in contents[group]):
            is_selected[group] = True
            for index, count in contents[group]:
                held_out[index] += count

    for group, content in enumerate(contents):
        # The change in the sum of squared differences between each class's held-out share and `share`.
        if sum(n / sizes[index] * ((2 * held_out[index] + n) / sizes[index] - 2 * share) for index, n in content) < 0:
            hold_out_group(group)
    if not all(held_out):  # a class whose groups are all large gets its smallest
        for group in np.argsort(np.bincount(groups), kind="stable").tolist():
            if not is_selected[group] and any(not held_out[index] for index, _ in contents[group]):
                hold_out_group(group)
    return is_selected[groups]
