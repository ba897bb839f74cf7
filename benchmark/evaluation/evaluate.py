"""`evaluate`: running a model on a dataset's test rows to create a submission."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Unpack, cast

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from fpdiag.attribution.sources.plain import get_function_name
from fpdiag.attribution.sources.source import ModelOptions, ModelReference
from fpdiag.benchmark.evaluation.caching import discard_stale_caches, predict_missing_rows
from fpdiag.benchmark.evaluation.embedding_trials import score_embeddings
from fpdiag.benchmark.evaluation.leakage import list_leakage_problems
from fpdiag.benchmark.evaluation.prediction_cache import PREDICTION_CACHE_DIRECTORY, PredictionCache
from fpdiag.benchmark.evaluation.predictors import (
    ModelPredictor,
    PredictFunction,
    SavedModel,
    call_function,
    is_unlabeled_function,
)
from fpdiag.benchmark.scoring.ground_truth import GroundTruth, list_scored_splits
from fpdiag.benchmark.scoring.labels import LabelMap, LabelMapSource, read_label_map
from fpdiag.benchmark.scoring.trial_list import get_trial_list
from fpdiag.benchmark.submissions.storage import apply_declared_metadata, lock_submission_directory, write_submission
from fpdiag.core.dataset import Dataset, open_dataset
from fpdiag.core.errors import FpdiagError
from fpdiag.core.filesystem import validate_output_directory
from fpdiag.core.hashing import hash_values
from fpdiag.core.progress import log_step, show_progress
from fpdiag.core.runtime.options import RuntimeOptions
from fpdiag.core.schemas.manifest import SplitId
from fpdiag.core.schemas.submission import ModelRecord, Scores, Submission

if TYPE_CHECKING:
    from fpdiag.builder.machine import SlurmSetup


def evaluate(
    model: ModelReference,
    dataset: str | os.PathLike[str] | Dataset,
    out: str | os.PathLike[str],
    *,
    label_map: LabelMapSource = None,
    name: str | None = None,
    only: Collection[str] | None = None,
    training_data: Sequence[str] | None = None,
    augmentation: Sequence[str] | None = None,
    device: str = "auto",
    workers: int | None = None,
    machine: str | os.PathLike[str] | None = None,
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
    **options: Unpack[ModelOptions],
) -> Submission:
    """Predict the dataset's test rows, score the predictions and write a submission.

    Predictions that the same model made in `out` are reused. A function has no hash, so it is always rerun.

    Args:
        model: A model directory, a Hub id as `ID[@REVISION]`, `FILE.py:FACTORY`, `FILE.onnx`, a torch module, or a
            function from a 16 kHz waveform to a generator's name or to a dictionary of probabilities by name.
        dataset: A dataset directory, a Hub id as `ID[@REVISION]`, or an open dataset.
        out: The output directory.
        label_map: A mapping from the model's labels to the dataset's generators, as a dictionary, a file or
            `label=generator,...`. Labels that match a generator's name need no entry.
        name: The model's name in the submission.
        only: The configs or tracks to predict in addition to `default`. The default is all of them.
        training_data: The names of the datasets that the model was trained on.
        augmentation: The conditions that it was trained with, or `["none"]`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        workers: The number of worker processes. The default is one per GPU, or one per CPU core.
        machine: A machine file. With `[slurm]`, the clips are predicted by a job array. Its `device` and `workers`
            replace the defaults.
        trust_remote_code: Whether the model's custom code may run.
        allow_pickle: Whether pickled weights may be loaded.
        **options: `checkpoint`, `labels` and the other keys of `ModelOptions`.

    Returns:
        The submission, as written to `result.json`.

    Raises:
        FpdiagError: If an argument or the model's output is invalid, `out` contains another model's submission or
            other files, or the model was trained on test rows.
    """
    validate_output_directory(Path(out), "submission")
    ground_truth = GroundTruth(open_dataset(dataset))
    label_map = read_label_map(label_map)
    split_ids = select_splits(ground_truth.dataset, only)
    slurm = None
    if machine is not None:
        from fpdiag.builder.machine import load_machine

        setup = load_machine(machine)
        device, workers, slurm = setup.device if device == "auto" else device, workers or setup.workers, setup.slurm
    if is_unlabeled_function(model, options) and not slurm:
        function = cast(PredictFunction, model)
        record = apply_declared_metadata(
            ModelRecord(name=get_function_name(function)), name, training_data, augmentation
        )
        return evaluate_function(function, record, ground_truth, split_ids, label_map, Path(out))
    saved_model = SavedModel(model, RuntimeOptions(device, workers, allow_pickle, trust_remote_code), **options)
    record = apply_declared_metadata(saved_model.record, name, training_data, augmentation)
    return evaluate_saved_model(saved_model, record, ground_truth, split_ids, label_map, Path(out), slurm)


def evaluate_function(
    function: PredictFunction,
    record: ModelRecord,
    ground_truth: GroundTruth,
    split_ids: Sequence[SplitId],
    label_map: LabelMap,
    out: Path,
) -> Submission:
    """Call `function` on every row of `split_ids`, and write the submission to `out`."""
    with lock_submission_directory(out, ground_truth, record) as directory:
        dataset = ground_truth.dataset
        clips = (clip for split_id in split_ids for clip in dataset.waveforms(split_id.config, split_id.split))
        row_count = sum(dataset.get_split(split_id.config, split_id.split).rows for split_id in split_ids)
        progress = show_progress(clips, "Predicting", row_count)
        predictions = call_function(function, progress, ground_truth.labels, label_map)
        return write_submission(directory, ground_truth, predictions, split_ids, record, label_map)


def select_splits(dataset: Dataset, only: Collection[str] | None = None) -> list[SplitId]:
    """Return the splits to predict. Raise `FpdiagError` if there are none."""
    if split_ids := list_scored_splits(dataset.manifest, [only] if isinstance(only, str) else only):
        return split_ids
    raise FpdiagError(f"{dataset.location} has no test rows that a track needs. Build its default config.")


def evaluate_saved_model(
    model: SavedModel,
    record: ModelRecord,
    ground_truth: GroundTruth,
    split_ids: Sequence[SplitId],
    label_map: LabelMap,
    out: Path,
    slurm: SlurmSetup | None = None,
) -> Submission:
    """Predict the uncached rows of `split_ids`, and write a submission of every fully predicted split to `out`."""
    dataset, location = ground_truth.dataset, model.source.location
    predictor = ModelPredictor(model, ground_truth.labels, label_map)
    if problems := list_leakage_problems(model.metadata.training, dataset):
        raise FpdiagError(*problems)
    splits = {item: dataset.get_split(item.config, item.split) for item in list_scored_splits(dataset.manifest)}
    with lock_submission_directory(out, ground_truth, record) as directory:
        cache_directory, model_key = directory / PREDICTION_CACHE_DIRECTORY, model.source.compute_cache_key()
        trial_list = get_trial_list(ground_truth)
        caches = {
            split_id: PredictionCache(
                cache_directory / f"{hash_values(model_key, split.content_hash)[:32]}.jsonl", trial_list.clip_ids
            )
            for split_id, split in splits.items()
        }
        for cache in caches.values():
            cache.merge_parts()
        if model.source.is_loaded:
            discard_stale_caches(model, dataset, caches, slurm)
        predict_missing_rows(predictor, ground_truth, {item: caches[item] for item in split_ids}, directory, slurm)
        tables = {}
        for split_id, cache in caches.items():
            if len(rows := cache.read()) == splits[split_id].rows:
                rows = rows.loc[ground_truth[split_id].ids]
                probabilities, scores = list(rows["probabilities"]), list(rows["unknown_score"])
                tables[split_id] = predictor.build_predictions(rows.index, probabilities, scores)
        predictions, hub_id = pd.concat(tables.values()), location.name if location.on_hub else None
        embeddings = {key: row for split_id in tables for key, row in caches[split_id].read_embeddings().items()}
        trial_scores = score_embeddings(model, trial_list.subsets.values(), embeddings)
        submission = write_submission(
            directory, ground_truth, predictions, list(tables), record, label_map, hub_id, trial_scores=trial_scores
        )
        for stale_path in set(cache_directory.glob("*.jsonl")) - {cache.path for cache in caches.values()}:
            stale_path.unlink()
        if model.source.is_loaded and submission.tracks.clean:
            _report_label_order(submission.tracks.clean, ground_truth.labels)
        return submission


def _report_label_order(scores: Scores, generators: Sequence[str]) -> None:
    """Log a permutation of the labels that would correct most errors. Nothing else reveals a wrong label order."""
    counts = np.array([[scores.confusion.get(true, {}).get(name, 0) for name in generators] for true in generators])
    true_indices, predicted_indices = linear_sum_assignment(counts, maximize=True)
    accuracy = counts[true_indices, predicted_indices].sum() / scores.clips
    if 1 - accuracy < (1 - scores.accuracy) / 3:
        pairs = zip(true_indices, predicted_indices, strict=True)
        changes = ", ".join(f"{generators[old]} as {generators[new]}" for new, old in pairs if new != old)
        log_step(
            f"Check the order of the labels: the clean accuracy is {scores.accuracy:.1%}, "
            f"and would be {accuracy:.1%} after relabeling {changes}."
        )
