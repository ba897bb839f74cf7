"""Filling the prediction caches of a dataset's splits, locally or on Slurm."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fpdiag.attribution.inference.attributor import Attributor
from fpdiag.attribution.inference.batch import ModelOutputRow, TrialClip, interleave_clips, score_encoded_clips
from fpdiag.benchmark.evaluation.prediction_cache import PredictionCache, append_rows
from fpdiag.benchmark.evaluation.predictors import ModelPredictor, SavedModel
from fpdiag.benchmark.scoring.ground_truth import GroundTruth
from fpdiag.core.dataset import Dataset
from fpdiag.core.progress import log_step, show_progress
from fpdiag.core.schemas.manifest import SplitId

if TYPE_CHECKING:
    from fpdiag.builder.machine import SlurmSetup

SLURM_LOG_DIRECTORY = ".slurm"
_LOG_PROBABILITY_TOLERANCE = 0.005
_EMBEDDING_TOLERANCE = 0.005  # relative to the cached embedding's norm


def load_local_attributor(model: SavedModel, slurm: SlurmSetup | None) -> Attributor:
    """Load `model` in this process. With `slurm`, on the CPU, because `runtime.device` describes the compute nodes."""
    return Attributor(model.source, "cpu" if slurm else model.source.select_devices(model.runtime.device)[0])


def discard_stale_caches(
    model: SavedModel, dataset: Dataset, caches: Mapping[SplitId, PredictionCache], slurm: SlurmSetup | None
) -> None:
    """Delete `caches` unless `model` reproduces one row of each, with its embedding if any row has one.

    The cache key covers weights and source files. A plain module's output may also depend on its attributes, on
    global variables or on a settings file.
    """
    cached_rows = {
        split_id: max(reversed(rows), key=len) for split_id, cache in caches.items() if (rows := cache.read_rows())
    }
    if not cached_rows:
        return
    clips = (
        TrialClip(clip.id, clip.flac) if row[3:] else clip
        for split_id, row in cached_rows.items()
        for clip in dataset.read_clips_by_id(split_id.config, split_id.split, [row[0]])
    )
    attributor = load_local_attributor(model, slurm)
    expected = {row[0]: row for row in cached_rows.values()}
    for row in score_encoded_clips(attributor, clips, prefetch=False):
        if not _is_same_output(row, expected[row[0]]):
            log_step(f"The model's output for {row[0]} has changed, so every clip is predicted again.")
            for cache in caches.values():
                cache.path.unlink(missing_ok=True)
            return


def _is_same_output(row: ModelOutputRow, expected: ModelOutputRow) -> bool:
    has_same_scores = np.allclose(
        _get_log_scores(row), _get_log_scores(expected), rtol=1e-4, atol=_LOG_PROBABILITY_TOLERANCE
    )
    return has_same_scores and all(map(_is_same_embedding, row[3:], expected[3:], strict=True))


def _is_same_embedding(actual: np.ndarray | None, expected: np.ndarray | None) -> bool:
    if actual is None or expected is None:
        return actual is expected
    tolerance = _EMBEDDING_TOLERANCE * np.linalg.norm(expected)
    return actual.shape == expected.shape and bool(np.linalg.norm(actual - expected) <= tolerance)


def _get_log_scores(row: ModelOutputRow) -> np.ndarray:
    """Logarithms distinguish outputs whose probabilities are saturated."""
    return np.append(np.log(np.maximum(row[1], 1e-30)), row[2] or 0)


def predict_missing_rows(
    predictor: ModelPredictor,
    ground_truth: GroundTruth,
    caches: Mapping[SplitId, PredictionCache],
    directory: Path,
    slurm: SlurmSetup | None,
) -> None:
    """Append the rows that `caches` lack. `directory` is the submission's."""
    dataset, model = ground_truth.dataset, predictor.model
    missing_ids = {split_id: cache.list_missing_ids(ground_truth[split_id].ids) for split_id, cache in caches.items()}
    cache_by_id = {row_id: caches[split_id] for split_id, ids in missing_ids.items() for row_id in ids}
    if not cache_by_id:
        return
    if slurm:
        from fpdiag.benchmark.evaluation.slurm import predict_on_slurm

        log_directory = directory / SLURM_LOG_DIRECTORY
        rows = predict_on_slurm(model.source, dataset, missing_ids, caches, slurm, log_directory, model.runtime.device)
    else:
        splits = (
            caches[item].mark_trial_clips(dataset.read_clips(item.config, item.split, ids))
            for item, ids in missing_ids.items()
        )
        rows = predictor.predict_clips(interleave_clips(splits))
    append_rows(show_progress(rows, f"Predicting with {model.record.name!r}", len(cache_by_id)), cache_by_id)
