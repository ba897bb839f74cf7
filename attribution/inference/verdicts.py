"""Combining a model's scores for a clip or a recording into a decision."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fpdiag.core.schemas.training import TrainingRecord

# `rejected`: none of the known generators, from a model that cannot tell real speech from an unknown generator.
# `unverified`: not rejected, from a model that was not trained to reject real speech.
Decision = Literal["generator", "real_speech", "unknown_generator", "rejected", "unverified"]


@dataclass(frozen=True)
class ClipScores:
    probabilities: NDArray[np.float64]
    unknown_score: float | None
    reference_score: float | None  # positive where the clip resembles the training data's `reference` recordings
    embedding: NDArray[np.float32] | None = None


@dataclass(frozen=True)
class Prediction:
    decision: Decision
    generator: str  # the closest known generator; it is the attribution only if `decision` is "generator"
    probabilities: dict[str, float]  # closed-set: they assume that one of the known generators made the clip
    unknown_score: float | None
    unknown: bool | None  # none of the known generators, real speech included; None if the model has no rejection

    @property
    def summary(self) -> str:
        return {
            "generator": self.generator,
            "real_speech": "real speech",
            "unknown_generator": "unknown generator",
            "rejected": "none of the known generators",
            "unverified": f"unverified (closest: {self.generator})",
        }[self.decision]


def decide_verdict(scores: Sequence[ClipScores], labels: Sequence[str], training: TrainingRecord | None) -> Prediction:
    """Combine the mean of the clips' probabilities with the medians of their rejection scores."""
    probabilities = np.mean([clip.probabilities for clip in scores], axis=0)
    unknown_score = _compute_median([clip.unknown_score for clip in scores])
    reference_score = _compute_median([clip.reference_score for clip in scores])
    threshold = training.unknown_threshold if training else None
    unknown = None if unknown_score is None or threshold is None else unknown_score > threshold

    decision: Decision
    if reference_score is None or not (training and training.rejects_real_speech):
        decision = "rejected" if unknown else "unverified"
    elif unknown:
        decision = "real_speech" if reference_score > 0 else "unknown_generator"
    else:
        decision = "generator"
    by_label = dict(zip(labels, probabilities.tolist(), strict=True))
    return Prediction(decision, labels[int(probabilities.argmax())], by_label, unknown_score, unknown)


def _compute_median(values: Sequence[float | None]) -> float | None:
    return None if None in values else float(np.median(np.array(values)))
