"""Fake predictions, and a classifier of the toy dataset's tones that replaces a saved model's network."""

import json
import shutil

import numpy as np

from fpdiag.benchmark.scoring.ground_truth import list_scored_splits
from fpdiag.benchmark.scoring.predictions import make_predictions
from fpdiag.benchmark.submissions.storage import write_submission
from fpdiag.core.audio.waveform import SAMPLE_RATE
from fpdiag.core.schemas.submission import ModelRecord
from support.datasets import CUE_HERTZ, LABELS


def classify_tones(waveform):
    """Return probabilities in the order of `LABELS`."""
    spectrum, hertz = np.abs(np.fft.rfft(waveform)), np.fft.rfftfreq(len(waveform), 1 / SAMPLE_RATE)
    power = 1 + np.array([spectrum[abs(hertz - CUE_HERTZ[label]) < 20].max() for label in LABELS])
    return power / power.sum()


def save_model(directory, weights="first", labels=LABELS, **config):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "model.safetensors").write_text(weights)
    (directory / "config.json").write_text(
        json.dumps({"model_type": "tones", "id2label": dict(enumerate(labels)), **config})
    )
    return directory


def make_fake_predictions(ground_truth, misclassified_ids=(), split_ids=None):
    """Assign 0.8 to the true generator or, for the ids in `wrong`, to the next one."""
    split_labels = [ground_truth[split_id] for split_id in split_ids or list_scored_splits(ground_truth.manifest)]
    ids, truth = (np.concatenate([getattr(labels, name) for labels in split_labels]) for name in ("ids", "truth"))
    predicted = (truth + np.isin(ids, list(misclassified_ids))) % len(ground_truth.labels)
    probabilities = np.where(
        predicted[:, None] == np.arange(len(ground_truth.labels)), 0.8, 0.2 / (len(ground_truth.labels) - 1)
    )
    probabilities[truth < 0] = 1 / len(ground_truth.labels)
    return make_predictions(ids, ground_truth.labels, probabilities)


def make_fake_submission(directory, ground_truth, misclassified_ids=(), split_ids=None, **model):
    record = ModelRecord(
        **{"name": directory.name, "weights_hash": f"hash of {directory.name}", "augmentation": [], **model}
    )
    split_ids = split_ids or list_scored_splits(ground_truth.manifest)
    return write_submission(
        directory,
        ground_truth,
        make_fake_predictions(ground_truth, misclassified_ids, split_ids),
        split_ids,
        record,
        {},
    )


def edit_json(path, edit):
    document = json.loads(path.read_text())
    edit(document)
    path.write_text(json.dumps(document))


def copy_edited_dataset(original, directory, edit):
    shutil.copytree(original, directory)
    edit_json(directory / "manifest.json", edit)
    return directory
