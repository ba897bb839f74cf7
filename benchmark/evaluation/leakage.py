"""The check that a model is not scored on rows that it was trained on."""

from fpdiag.core.dataset import Dataset
from fpdiag.core.errors import format_sample
from fpdiag.core.schemas.training import TrainingRecord
from fpdiag.core.training_rows import find_leaked_rows


def list_leakage_problems(training: TrainingRecord | None, dataset: Dataset) -> list[str]:
    """Return why a model with the record `training` must not be scored on `dataset`; empty if it may be.

    A model that fpdiag did not train has no record, so it cannot be checked.
    """
    if training is None:
        return []
    manifest = dataset.manifest
    remedy = f"Train it on this build of {manifest.name}, or evaluate it on the build that it was trained on."
    if training.training_rows is not None:
        leaked_ids = find_leaked_rows(training.training_rows, dataset)
        if not leaked_ids:
            return []
        return [
            f"The model was trained on the utterance or the audio of {len(leaked_ids):,} test rows of "
            f"{manifest.name}: {format_sample(leaked_ids, 3)}. {remedy}"
        ]
    # Format 1 records only the content hash of `default/train`.
    train_split = manifest.configs.get("default", {}).get("train")
    if training.dataset == manifest.name and train_split and train_split.content_hash != training.content_hash:
        return [
            f"The model was trained on another build of {manifest.name}, and model format 1 does not record on which "
            f"rows, so they may include test rows of this build. {remedy}"
        ]
    return []
