"""Predicting with a saved model or a Python callable."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fpdiag.attribution.inference import batch
from fpdiag.attribution.sources.resolution import is_function, resolve_model
from fpdiag.attribution.sources.source import ModelOptions, ModelReference
from fpdiag.benchmark.scoring.labels import LabelMap, LabelMatch, map_labels
from fpdiag.benchmark.scoring.predictions import get_probabilities, make_predictions, validate_predictions
from fpdiag.core.audio.waveform import Waveform
from fpdiag.core.dataset import Clip
from fpdiag.core.errors import FpdiagError, format_sample
from fpdiag.core.runtime.options import RuntimeOptions

PredictFunction = Callable[[Waveform], str | Mapping[str, float]]


class SavedModel:
    """A model of any form, resolved once, and the options that it runs with."""

    def __init__(self, reference: ModelReference, runtime: RuntimeOptions, **options: Unpack[ModelOptions]) -> None:
        self.runtime = runtime
        self.source = resolve_model(
            reference, allow_pickle=runtime.allow_pickle, trust_remote_code=runtime.trust_remote_code, **options
        )
        self.metadata, self.record = self.source.metadata, self.source.record


class ModelPredictor:
    """Runs a saved model and maps its labels to a dataset's generators."""

    def __init__(self, model: SavedModel, generators: Sequence[str], label_map: LabelMap) -> None:
        self.model, self.generators = model, generators
        self.match = LabelMatch(model.metadata.labels, generators, label_map)

    def predict_clips(self, clips: Iterable[Clip]) -> Iterator[batch.ModelOutputRow]:
        """Yield the raw outputs for `clips`, in any order. Each call may start workers and load the model."""
        return batch.score_clips(self.model.source, clips, self.model.runtime)

    def build_predictions(
        self, ids: Sequence[str], probabilities: Sequence[ArrayLike], scores: Sequence[Any]
    ) -> pd.DataFrame:
        """Convert raw `probabilities` and unknown `scores` to a validated prediction table."""
        unknown_scores = None if pd.isna(pd.Series(scores)).all() else scores
        predictions = make_predictions(ids, self.generators, self.match.apply(np.array(probabilities)), unknown_scores)
        validate_predictions(predictions, self.generators, f"The output of {self.model.record.name}")
        return predictions


def is_unlabeled_function(model: object, options: ModelOptions) -> bool:
    """Return whether `model` is a function that names generators itself, so that `call_function` applies."""
    has_settings = any(value is not None for value in options.values()) or hasattr(model, "labels")
    return is_function(model) and not isinstance(model, type) and not has_settings


def map_function_labels(function: PredictFunction, generators: Sequence[str], label_map: LabelMap) -> PredictFunction:
    """Return a function whose output is that of `function`, as probabilities of `generators`."""

    def predict_generators(waveform: Waveform) -> Mapping[str, float]:
        predictions = call_function(function, [("a clip", waveform)], generators, label_map)
        if (probabilities := get_probabilities(predictions, generators)) is None:
            return {predictions["prediction"].iloc[0]: 1.0}
        return dict(zip(generators, probabilities[0], strict=True))

    return predict_generators


def call_function(
    function: PredictFunction, clips: Iterable[tuple[str, Waveform]], generators: Sequence[str], label_map: LabelMap
) -> pd.DataFrame:
    """Return the predictions of `function`, which maps a waveform to a label, or to probabilities by label."""
    ids: list[str] = []
    names: list[Any] = []
    probabilities: list[np.ndarray] = []
    scores: list[float] = []

    def build_predictions() -> pd.DataFrame:
        unknown_scores = None if np.isnan(scores).all() else scores
        predictions = make_predictions(ids, generators, probabilities or None, unknown_scores, names or None)
        validate_predictions(predictions, generators, "The function's output")
        return predictions

    matches: dict[tuple[str, ...], LabelMatch] = {}
    for row_id, waveform in clips:
        ids.append(row_id)
        result = function(waveform)
        if isinstance(result, str):
            names.append(map_labels([result], generators, label_map)[result])
        elif isinstance(result, Mapping) and all(isinstance(value, Real) for value in result.values()):
            labels = tuple(label for label in result if label != "unknown_score")
            if labels not in matches:
                matches[labels] = LabelMatch([str(label) for label in labels], generators, label_map)
            probabilities.append(matches[labels].apply([result[label] for label in labels]))
            scores.append(result.get("unknown_score", np.nan))
        else:
            raise FpdiagError(
                f"The function returned {result!r:.80} for {row_id}. Return a generator's name, or a dictionary from "
                f"names to floats. Nothing is matched by position. The generators: {format_sample(generators, 40)}."
            )
        if names and probabilities:
            raise FpdiagError("The function returned a name for some clips and probabilities for others. Choose one.")
        if len(ids) == 1:
            build_predictions()  # reject invalid output, such as logits, at the first clip
    return build_predictions()
