"""Preventing equal conditioned audio in different splits or classes."""

from collections.abc import Collection
from itertools import chain

from fpdiag.builder.pipeline.rows import StageResult
from fpdiag.builder.writer.shards import get_generator_name
from fpdiag.core.audio.duplicates import AudioRow, find_class_duplicates, find_split_duplicates
from fpdiag.core.errors import FpdiagError, format_sample
from fpdiag.core.schemas.manifest import DroppedUtterance


def drop_leaking_utterances(result: StageResult, fixed_voice_generators: Collection[str]) -> StageResult:
    """Return `result` without the utterances whose audio also occurs in a later split.

    Equal audio in two classes raises `FpdiagError`, because only the user knows which label is correct.
    """
    utterance_ids = {}
    for row in chain.from_iterable(result.rows.values()):
        audio_row = AudioRow(row.columns["id"], row.split, get_generator_name(row.columns), row.clip.samples_sha256)
        utterance_ids[audio_row] = row.columns["utterance"]
    if pairs := [f"{first.id} = {second.id}" for first, second in find_class_duplicates(utterance_ids)]:
        raise FpdiagError(
            f"Different classes have equal audio: {format_sample(pairs, 3)}. Check that no two generators share "
            "files or settings, and that none returns the source recording unchanged."
        )
    dropped: dict[str, DroppedUtterance] = {}
    for retained, duplicate in find_split_duplicates(utterance_ids, fixed_voice_generators):
        utterance_id, reason = utterance_ids[duplicate], f"the same audio as {retained.id} in {retained.split}"
        drop = DroppedUtterance(utterance=utterance_id, config="default", generator=duplicate.generator, reason=reason)
        dropped.setdefault(utterance_id, drop)
    return result.merge(StageResult(dropped=list(dropped.values())))
