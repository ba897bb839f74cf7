"""Fitting a model on prepared examples, with the function that its architecture registers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from fpdiag.attribution.models import AttributorModel, ShortcutModel
from fpdiag.attribution.models.base import WINDOW_SAMPLES, NearestClass, tile
from fpdiag.attribution.training.data import Example
from fpdiag.attribution.training.embedding import fit_source_embedding
from fpdiag.attribution.training.estimators import fit_fingerprints, fit_forest, fit_nearest_class, fit_standardization
from fpdiag.attribution.training.model_spec import ModelSpec
from fpdiag.attribution.training.rejection import RejectionInputs, fit_distance_threshold, fit_reference_detector
from fpdiag.core.dataset import Dataset as SourceDataset
from fpdiag.core.dataset import decode_clips
from fpdiag.core.inference.precision import disable_tf32
from fpdiag.core.runtime.distributed import get_rank
from fpdiag.core.schemas.training import RejectionRecord
from fpdiag.core.schemas.verification import Calibration
from fpdiag.core.verification.trials import CLIP_COLUMNS, select_trial_clips

_BATCH_SIZE = 16


@dataclass(frozen=True)
class FitResult:
    model: AttributorModel
    epochs_run: float | None
    validation_accuracy: float
    unknown_threshold: float | None
    rejection: RejectionRecord | None
    calibration: Calibration | None


class ExampleDataset(Dataset):
    """Reads each example's file on access, so memory does not grow with the dataset."""

    def __init__(self, examples: Sequence[Example], directory: Path, waveforms: bool, random_crop: bool) -> None:
        self.examples = examples
        self.paths = [example.get_path(directory) for example in examples]
        self.labels = torch.tensor([example.label for example in examples])
        self.waveforms, self.random_crop = waveforms, random_crop

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict[str, Any]:
        inputs = torch.from_numpy(np.load(self.paths[index]))
        if self.waveforms:
            max_offset = len(inputs) - WINDOW_SAMPLES
            start = int(torch.randint(max_offset + 1, ())) if self.random_crop and max_offset > 0 else 0
            inputs = tile(inputs[start:], WINDOW_SAMPLES)
        return {"inputs": inputs, "labels": self.labels[index]}

    def iter_features(self, model: AttributorModel) -> Iterator[Tensor]:
        for batch in DataLoader(self, _BATCH_SIZE):
            inputs = batch["inputs"].to(model.device)
            yield model.extract(inputs) if self.waveforms else inputs

    def extract_inference_features(self, model: AttributorModel) -> Iterator[Tensor]:
        """Like `iter_features`, but a model without a fixed window reads whole clips, as it does when scoring."""
        if not self.waveforms or model.window_samples:
            return self.iter_features(model)
        return (model.extract(torch.from_numpy(np.load(path))[None].to(model.device)) for path in self.paths)

    def load_features(self, model: AttributorModel) -> tuple[Tensor, Tensor]:
        return torch.cat(list(self.iter_features(model))), self.labels


@dataclass(frozen=True)
class FitContext:
    """The inputs of an architecture's `fit_function`, which returns the number of epochs run or None."""

    spec: ModelSpec
    options: Any  # an instance of the architecture's options class
    seed: int
    examples: Sequence[Example]
    work_directory: Path
    devices: Sequence[str]
    dataset: SourceDataset

    def get_dataset(self, validation: bool = False, crop: bool = False, references: bool = False) -> ExampleDataset:
        examples = [example for example in self.examples if references or example.config == "default"]
        examples = [example for example in examples if example.validation == validation]
        return ExampleDataset(examples, self.work_directory / "examples", self.spec.trains_on_waveforms, crop)


def fit_shortcut(model: ShortcutModel, context: FitContext) -> None:
    fit_forest(model, *context.get_dataset().load_features(model), context.seed)


def fit_residual(model: AttributorModel, context: FitContext) -> None:
    training, validation = context.get_dataset(), context.get_dataset(validation=True)
    fit_fingerprints(model.head, training.load_features(model), validation.load_features(model))


def fit_mlp(model: AttributorModel, context: FitContext) -> float:
    model.to(context.devices[0])
    fit_standardization(model.head.standardise, context.get_dataset().iter_features(model))
    return fit_by_gradient_descent(model, context)


def fit_by_gradient_descent(model: AttributorModel, context: FitContext) -> float:
    from fpdiag.attribution.training.trainer import run_trainer  # Trainer is slow to import

    datasets = context.get_dataset(crop=True), context.get_dataset(validation=True)
    device, checkpoint_directory = context.devices[0], context.work_directory / "checkpoints"
    model.to(device)
    with torch.enable_grad():
        return run_trainer(model, *datasets, context.options, context.seed, checkpoint_directory, device)


def fit_model(context: FitContext) -> FitResult | None:
    """Fit the closed-set model on the `default` examples alone, and then its rejection on all examples.

    Ranks other than 0 take part only in the first step, and return None.
    """
    training, validation = context.get_dataset(), context.get_dataset(validation=True)
    torch.manual_seed(context.seed)
    model = context.spec.build()
    # A head on fixed features is small, and with one thread its weights do not depend on the number of cores.
    is_large = model.window_samples is not None or context.spec.trains_on_waveforms
    with _limit_threads(len(context.devices) if is_large else 1), torch.no_grad():
        epochs = resolve_name(context.spec.fit_function)(model, context)
        if get_rank() > 0:
            return None
        # Scoring uses full float32, so the thresholds are fitted at that precision.
        with disable_tf32():
            if isinstance(model.novelty, NearestClass):
                batches = training.extract_inference_features(model)
                embeddings = torch.cat([model.head(features)[1].cpu() for features in batches])
                fit_nearest_class(model.novelty, embeddings, training.labels)
            logits = torch.cat([model.head(features)[0] for features in validation.extract_inference_features(model)])
            threshold, rejection = _fit_rejection(model, context) if model.novelty else (None, None)
            calibration = _fit_embedding(model, context, is_trained=is_large)
    accuracy = (logits.argmax(dim=1).cpu() == validation.labels).double().mean().item()
    return FitResult(model.cpu(), epochs, accuracy, threshold, rejection, calibration)


def _fit_embedding(model: AttributorModel, context: FitContext, is_trained: bool) -> Calibration | None:
    """Add a source embedding to `model`, from a bounded sample of the unperturbed clips. Return its calibration."""
    examples = {item.id: item for item in context.examples if item.config == "default" and item.condition is None}
    rows = context.dataset.table("default", "train").select(CLIP_COLUMNS).to_pandas()
    rows["validation"] = [examples[row_id].validation for row_id in rows["id"]]
    clips = rows[rows["id"].isin(pd.concat(select_trial_clips(part) for _, part in rows.groupby("validation"))["id"])]
    selected = [examples[row_id] for row_id in clips["id"]]
    dataset = ExampleDataset(selected, context.work_directory / "examples", context.spec.trains_on_waveforms, False)
    blocks_by_batch = []
    decoded = decode_clips(context.dataset.read_clips_by_id("default", "train", clips["id"]))
    for features in dataset.extract_inference_features(model):
        waveforms = [torch.from_numpy(clip)[None].to(model.device) for _, clip in islice(decoded, len(features))]
        batch_blocks = model.list_embedding_blocks(waveforms, features, model.head(features)[1])
        blocks_by_batch.append([block.cpu() for block in batch_blocks])
    blocks = [torch.cat(block) for block in zip(*blocks_by_batch, strict=True)]
    return fit_source_embedding(model, clips, blocks, context.dataset.manifest.name, is_trained)


def _fit_rejection(model: AttributorModel, context: FitContext) -> tuple[float, RejectionRecord]:
    """Add a reference detector to `model` if there are references. Return the unknown threshold and its errors."""
    class_count = model.config.class_count
    train_dataset = context.get_dataset(references=True)
    eval_dataset = context.get_dataset(validation=True, references=True)
    validation = _collect_rejection_inputs(model, eval_dataset)
    is_known, unknown_scores = validation.labels < class_count, validation.distances
    threshold = fit_distance_threshold(validation.distances[is_known])
    if has_references := class_count in train_dataset.labels:
        detector = fit_reference_detector(_collect_rejection_inputs(model, train_dataset), validation, class_count)
        model.reference_detector, model.config.reference_detector_width = detector, len(detector.mean)
        unknown_scores = detector(validation.features, validation.distances)[0]
    is_rejected = unknown_scores > threshold
    is_clean = torch.tensor([example.condition is None for example in eval_dataset.examples])
    return threshold, RejectionRecord(
        references=("synthetic" if context.dataset.manifest.corpus.synthetic else "real") if has_references else None,
        known_clips=int((is_clean & is_known).sum()),
        known_rejected=int((is_clean & is_known & is_rejected).sum()),
        reference_clips=int((is_clean & ~is_known).sum()),
        references_accepted=int((is_clean & ~is_known & ~is_rejected).sum()),
    )


def _collect_rejection_inputs(model: AttributorModel, dataset: ExampleDataset) -> RejectionInputs:
    pooled, distances = [], []
    for features in dataset.extract_inference_features(model):
        embeddings = model.head(features)[1]
        pooled.append(model.pool_features(features, embeddings).cpu())
        distances.append(model.novelty(embeddings).cpu())
    # Cross-validation holds out speakers, because users' recordings are of speakers outside training.
    by_speaker = len({example.speaker for example in dataset.examples if example.config == "reference"}) > 1
    groups = np.array([str(example.speaker) if by_speaker else example.id for example in dataset.examples])
    return RejectionInputs(torch.cat(pooled), torch.cat(distances), dataset.labels, groups)


@contextmanager
def _limit_threads(count: int) -> Iterator[None]:
    previous_count = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_num_threads(previous_count)
