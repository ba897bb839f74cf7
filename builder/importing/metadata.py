"""The speakers and utterances of imported clips, and what the splits keep apart."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from fpdiag.builder.corpora.base import group_by
from fpdiag.builder.importing.source import LabeledClip
from fpdiag.core.grouped_split import METADATA_COLUMNS, get_comparison_key
from fpdiag.core.schemas.manifest import MetadataColumn
from fpdiag.core.text import normalize_name

_VCTK_SPEAKER = re.compile(r"p\d{3}(?=_\d{3})")
_MIN_DURATION_CORRELATION = 0.5  # of clips of one utterance; unrelated clips have 0


def unify_spellings(clips: Sequence[LabeledClip]) -> None:
    """Give each speaker and utterance one letter case: "Ann" and "ann" would otherwise be on both sides of a split."""
    for column in ("speaker", "utterance"):
        values = sorted({getattr(clip, column) for clip in clips} - {None})
        spellings = {normalize_name(value): value for value in reversed(values)}
        for clip in clips if len(spellings) < len(values) else []:
            if value := getattr(clip, column):
                setattr(clip, column, spellings[normalize_name(value)])


def infer_from_file_names(clips: Sequence[LabeledClip]) -> bool:
    """Set the speakers from VCTK file names, and the utterances from names that most clips share with another class.

    A column that the source provides is not changed. Returns whether utterances were set.
    """
    if not any(clip.speaker for clip in clips):
        for clip in clips:
            clip.speaker = match[0] if (match := _VCTK_SPEAKER.match(clip.stem)) else None
    if any(clip.utterance for clip in clips):
        return False
    names = [clip.stem for clip in clips]
    if len(set(names)) == len(names):
        return False
    for index, clip in enumerate(clips):
        if clip.speaker and not names[index].startswith(f"{clip.speaker}_"):
            names[index] = f"{clip.speaker}_{names[index]}"
    counts = Counter(names)
    repeats_in_class = len({(name, clip.generator) for name, clip in zip(names, clips, strict=True)}) < len(clips)
    if repeats_in_class or 2 * sum(counts[name] > 1 for name in names) <= len(names):
        return False
    for name, clip in zip(names, clips, strict=True):
        clip.utterance = name
    return True


def remove_false_pairs(clips: Sequence[LabeledClip], durations: Mapping[str, float]) -> None:
    """Unset the inferred utterances of each class whose durations do not follow those of the other classes' clips.

    Equal file names may be mere counters. `durations` is in seconds, by clip id.
    """
    classes = group_by(clips, lambda clip: clip.generator)
    deviations: dict[str, float] = {}
    for members in classes.values():
        values = np.log([durations[clip.id] for clip in members])
        deviations |= zip((clip.id for clip in members), (values - values.mean()).tolist(), strict=True)
    utterances = group_by(clips, lambda clip: clip.utterance)
    totals = {name: sum(deviations[clip.id] for clip in members) for name, members in utterances.items()}
    for members in classes.values():
        shared = [(deviations[clip.id], clip.utterance) for clip in members if len(utterances[clip.utterance]) > 1]
        pairs = [(own, (totals[name] - own) / (len(utterances[name]) - 1)) for own, name in shared]
        if _is_uncorrelated(np.array(pairs)):
            for clip in members:
                clip.utterance = None


def _is_uncorrelated(pairs: np.ndarray) -> bool:
    """Return whether the correlation is two standard errors of Fisher's z below `_MIN_DURATION_CORRELATION`."""
    if len(pairs) <= 3 or pairs.std(axis=0).min() < 1e-6:
        return False
    upper_bound = math.atanh(_MIN_DURATION_CORRELATION) - 2 / math.sqrt(len(pairs) - 3)
    return bool(np.corrcoef(pairs.T)[0, 1] < math.tanh(upper_bound))


def list_disjoint_columns(clips: Sequence[LabeledClip]) -> list[MetadataColumn]:
    """Return the columns that have values in train and in test, and none in both."""
    splits, columns = group_by(clips, lambda clip: clip.split), []
    for column in METADATA_COLUMNS:
        train, test = (_get_distinct_keys(splits.get(split, []), column) for split in ("train", "test"))
        if train and test and train.isdisjoint(test):
            columns.append(column)
    return columns


def _get_distinct_keys(clips: Iterable[LabeledClip], column: MetadataColumn) -> set[str | None]:
    return {get_comparison_key(column, value) for value in {getattr(clip, column) for clip in clips}} - {None}
