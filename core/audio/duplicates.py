"""Finding rows whose samples are equal although their class or split differs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from fpdiag.core.schemas.manifest import SPLITS


@dataclass(frozen=True)
class AudioRow:
    """A row of any config but a perturbed one, whose operator may itself make clips equal."""

    id: str
    split: str
    generator: str | None  # None for real speech
    samples_sha256: str


def find_class_duplicates(rows: Iterable[AudioRow]) -> Iterator[tuple[AudioRow, AudioRow]]:
    """Yield pairs of rows with equal samples and different generators."""
    for first, *others in _group_by_samples(rows):
        yield from ((first, row) for row in others if row.generator != first.generator)


def find_split_duplicates(
    rows: Iterable[AudioRow], fixed_voice_generators: Collection[str]
) -> Iterator[tuple[AudioRow, AudioRow]]:
    """Yield row pairs with equal samples in different splits. The second is in `train` if either is, else in `test`.

    `test` and `test_ood` may share a text, of which one of `fixed_voice_generators` gives the same clip in both.
    """
    for first, *others in _group_by_samples(rows):
        for row in others:
            if row.split != first.split and (row.split == "train" or row.generator not in fixed_voice_generators):
                yield first, row


def _group_by_samples(rows: Iterable[AudioRow]) -> Iterable[list[AudioRow]]:
    groups = defaultdict(list)
    for row in sorted(rows, key=lambda row: (-SPLITS.index(row.split), row.id)):
        groups[row.samples_sha256].append(row)
    return groups.values()
