"""Fitting the rejection of real speech and unknown generators, and measuring its errors on validation."""

from dataclasses import dataclass

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from fpdiag.attribution.models.reference_detector import ReferenceDetector

DISTANCE_QUANTILE = 0.95  # of the known validation clips
KNOWN_QUANTILE = 0.99  # of the known validation clips' log-odds
REFERENCE_QUANTILE = 0.02  # of the reference recordings' out-of-fold log-odds
REFERENCE_DEVIATIONS = 3  # above the validation references' mean log distance
L2_PENALTY = 1.0
FOLD_COUNT = 4


@dataclass(frozen=True)
class RejectionInputs:
    """One row for each example. A reference recording's label is the number of generators."""

    features: Tensor
    distances: Tensor
    labels: Tensor
    groups: np.ndarray  # cross-validation keeps a group in one fold


def fit_distance_threshold(known_distances: Tensor) -> float:
    return known_distances.quantile(DISTANCE_QUANTILE, interpolation="higher").item()


def fit_reference_detector(train: RejectionInputs, validation: RejectionInputs, class_count: int) -> ReferenceDetector:
    """Fit the classifier on `train`, and its thresholds on scores of examples that it was not fitted on."""
    detector = _fit_classifier(train.features, train.labels, class_count)
    is_known = validation.labels < class_count
    known_distances = validation.distances[is_known]
    known_log_odds = detector.compute_log_odds(validation.features[is_known])

    # Midway between the two classes. Where they overlap, naming a generator for a human is the costlier error.
    reference_bound = _cross_validate_references(train, class_count).quantile(REFERENCE_QUANTILE)
    midpoint = (known_log_odds.quantile(KNOWN_QUANTILE, interpolation="higher") + reference_bound) / 2
    detector.log_odds_threshold.copy_(torch.minimum(midpoint, reference_bound))
    detector.distance_threshold.fill_(fit_distance_threshold(known_distances))
    detector.distance_per_log_odds.copy_(known_distances.std().clamp(min=1e-3) / known_log_odds.std().clamp(min=1e-3))

    # Training references share their utterances with the head's training clips, so their distances are too low.
    detector.max_reference_distance.copy_(detector.distance_threshold)
    if len(log_distances := validation.distances[~is_known].clamp(min=1e-6).log()) > 1:
        bound = (log_distances.mean() + REFERENCE_DEVIATIONS * log_distances.std()).exp()
        detector.max_reference_distance.clamp_(min=bound)
    return detector


def _cross_validate_references(train: RejectionInputs, class_count: int) -> Tensor:
    """The log-odds of each reference recording under a classifier that was fitted without its group."""
    is_reference = train.labels == class_count
    groups = np.unique(train.groups[is_reference.numpy()])
    log_odds = []
    for fold in np.array_split(groups, min(FOLD_COUNT, len(groups))):
        held_out = torch.from_numpy(np.isin(train.groups, fold))
        detector = _fit_classifier(train.features[~held_out], train.labels[~held_out], class_count)
        log_odds.append(detector.compute_log_odds(train.features[held_out & is_reference]))
    return torch.cat(log_odds)


def _fit_classifier(features: Tensor, labels: Tensor, class_count: int) -> ReferenceDetector:
    scaler = StandardScaler()
    regression = LogisticRegression(alpha=L2_PENALTY, class_weight="balanced", max_iter=1000)
    regression.fit(scaler.fit_transform(features.numpy()), labels.numpy())
    detector = ReferenceDetector(class_count, features.shape[1])
    detector.mean.copy_(torch.from_numpy(scaler.mean_))
    # A fold may lack a generator. With two classes, scikit-learn stores only the second one's row.
    classes = torch.from_numpy(regression.classes_)
    detector.bias.fill_(-torch.inf)[classes] = 0
    rows = classes[-len(regression.coef_) :]
    detector.weight[rows] = torch.from_numpy(regression.coef_ / scaler.scale_).float()
    detector.bias[rows] = torch.from_numpy(regression.intercept_).float()
    return detector
