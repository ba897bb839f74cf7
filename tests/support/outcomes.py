"""Predictions that are correct except for selected rows."""

import numpy as np

from fpdiag.benchmark.scoring.ground_truth import list_scored_splits
from fpdiag.benchmark.scoring.predictions import make_predictions


def make_predictions_with_errors(dataset, is_wrong):
    """Assign 0.8 to the true generator or, where `is_wrong(config, row)`, to the next one."""
    labels, ids, probabilities = dataset.manifest.labels, [], []
    first_is_top = [0.8, *[0.2 / (len(labels) - 1)] * (len(labels) - 1)]
    for split_id in list_scored_splits(dataset.manifest):
        for row in dataset.table(split_id.config, split_id.split).to_pylist():
            true_index = labels.index(row["generator"]) if row["generator"] else 0
            ids.append(row["id"])
            probabilities.append(np.roll(first_is_top, true_index + bool(is_wrong(split_id.config, row))))
    return make_predictions(ids, labels, probabilities)
