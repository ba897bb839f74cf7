"""Removing byte-identical recordings from a corpus before it is split."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from pathlib import Path

from fpdiag.builder.corpora.base import Corpus, Utterance
from fpdiag.core.filesystem import hash_file

DUPLICATE_REASON = "a copy of another recording"
_PROBE_BYTES = 256


def remove_duplicate_files(corpus: Corpus) -> None:
    """Keep the lowest id among equal files, and list the others in `corpus.left_out`."""
    groups = [sorted(corpus.utterances, key=lambda utterance: utterance.id)]
    # Cheapest key first, so that a large corpus is not read in full.
    for get_key in (lambda path: path.stat().st_size, _read_middle_bytes, hash_file):
        groups = [subgroup for group in groups for subgroup in _find_collisions(group, get_key)]
    if duplicate_ids := {utterance.id for group in groups for utterance in group[1:]}:
        corpus.utterances = [utterance for utterance in corpus.utterances if utterance.id not in duplicate_ids]
        corpus.left_out[DUPLICATE_REASON] = sorted(duplicate_ids)


def _find_collisions(utterances: Iterable[Utterance], get_key: Callable[[Path], Hashable]) -> list[list[Utterance]]:
    groups = defaultdict(list)
    for utterance in utterances:
        with suppress(OSError):  # reported by the build, if the utterance is sampled
            groups[get_key(utterance.path)].append(utterance)
    return [group for group in groups.values() if len(group) > 1]


def _read_middle_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(path.stat().st_size // 2)
        return file.read(_PROBE_BYTES)
