"""The conditioning stage: validate and condition existing recordings."""

from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from fpdiag.builder.corpora.base import Utterance, iter_sorted_utterances
from fpdiag.builder.execution.cache import CachedRow, compute_cache_key
from fpdiag.builder.execution.runner import Runner
from fpdiag.builder.pipeline.jobs import SourceJob
from fpdiag.builder.pipeline.rows import StageResult, get_utterance_columns, make_row_id
from fpdiag.builder.recipes.schema import REAL
from fpdiag.core.audio.conditioning import Conditioning
from fpdiag.core.schemas.manifest import DroppedUtterance

FileHasher = Callable[[Path], str | None]


def get_conditioning_key_inputs(conditioning: Conditioning) -> list[object]:
    return [conditioning.model_dump(), version("soxr")]


def condition_recordings(
    runner: Runner, splits: Mapping[str, Sequence[Utterance]], conditioning: Conditioning, hash_file: FileHasher
) -> StageResult:
    """Return the rows of the config `reference`. An utterance whose recording is invalid is dropped."""
    key_inputs, utterances = get_conditioning_key_inputs(conditioning), list(iter_sorted_utterances(splits))
    jobs = [
        SourceJob(runner.cache, compute_cache_key(REAL, hash_file(item.path), key_inputs), item.path, conditioning)
        for _, item in utterances
    ]
    rows, dropped = [], []
    for (split, item), entry in zip(utterances, runner.fill_cache(jobs, "Recordings", "local"), strict=True):
        if reason := entry.rejection:
            dropped.append(DroppedUtterance(utterance=item.id, config="default", generator=None, reason=reason))
        else:
            columns = get_utterance_columns(item) | entry.values | {"id": make_row_id(item.id, REAL)}
            rows.append(CachedRow(split, columns, entry))
    return StageResult({"reference": rows}, dropped)
