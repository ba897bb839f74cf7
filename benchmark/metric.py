"""Attribution scores as an `evaluate.Metric`, which needs no network."""

from collections.abc import Sequence
from typing import Any

import datasets
import evaluate
import numpy as np

from fpdiag.benchmark.scoring.metrics import Outcomes, compute_scores
from fpdiag.core.errors import FpdiagError, format_sample


class AttributionMetric(evaluate.Metric):
    """Accuracy and macro-F1 of generator attribution, with 95 % intervals from a bootstrap over utterances.

    `compute` and `add_batch` take three sequences with one entry per clip: `predictions` and `references`, which are
    generator names, and `utterances`, the source utterance ids. `compute` returns a dictionary with the keys `clips`,
    `utterances`, `accuracy`, `balanced_accuracy`, `macro_f1`, an `_interval` of each of those three, and `confusion`.
    It raises `FpdiagError` if the input is empty or contains None, or if `predictions` and `references` share no name.
    """

    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description="Which generator made each clip, with 95 % intervals from a bootstrap over utterances.",
            citation="",
            inputs_description="For each clip: the predicted and true generators' names, and its source utterance.",
            features=datasets.Features(
                dict.fromkeys(("predictions", "references", "utterances"), datasets.Value("string"))
            ),
        )

    def _compute(
        self, predictions: Sequence[str], references: Sequence[str], utterances: Sequence[str]
    ) -> dict[str, Any]:
        predictions, references, utterances = list(predictions), list(references), list(utterances)
        if not references or None in (*predictions, *references, *utterances):
            raise FpdiagError("Every clip needs a prediction, a reference and an utterance.")
        if set(predictions).isdisjoint(references):
            raise FpdiagError(
                f"The predictions ({format_sample(sorted(set(predictions)))}) and the references "
                f"({format_sample(sorted(set(references)))}) share no name. Give generators' names in both."
            )
        labels, label_indices = np.unique([references, predictions], return_inverse=True)
        truth, predicted = label_indices.reshape(2, -1)
        outcomes = Outcomes.from_predictions(truth, predicted, None, utterances, np.full(len(truth), ""))
        return compute_scores(outcomes, labels.tolist()).model_dump(exclude_none=True)
