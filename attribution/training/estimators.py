"""The components of a model that are fitted without gradients."""

from collections.abc import Iterable
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from sklearn.covariance import ledoit_wolf
from sklearn.ensemble import RandomForestClassifier
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from torch.nn.functional import cross_entropy

from fpdiag.attribution.models.base import NearestClass
from fpdiag.attribution.models.residual import Fingerprints
from fpdiag.attribution.models.shortcut import Forest, ShortcutConfig, ShortcutModel
from fpdiag.attribution.models.w2vbert_mlp import Standardise

TREE_COUNT = 200
MAX_LEAVES = 1024  # keeps the saved forest small on a large dataset
SHRINKAGES = tuple(10.0**-power for power in range(7))


def fit_forest(model: ShortcutModel, features: Tensor, labels: Tensor, seed: int) -> None:
    forest = RandomForestClassifier(TREE_COUNT, max_leaf_nodes=MAX_LEAVES, random_state=seed)
    trees = [estimator.tree_ for estimator in forest.fit(features.numpy(), labels.numpy()).estimators_]
    config = cast(ShortcutConfig, model.config)
    config.trees = TREE_COUNT
    config.nodes = max(tree.node_count for tree in trees)
    config.depth = max(tree.max_depth for tree in trees)
    model.head = head = Forest(config)
    for index, tree in enumerate(trees):
        nodes, is_leaf = np.arange(tree.node_count), tree.children_left < 0
        # The trees compare float32 features with float64 thresholds. Rounding down keeps every comparison.
        rounded = tree.threshold.astype(np.float32)
        thresholds = np.where(rounded > tree.threshold, np.nextafter(rounded, np.float32("-inf")), rounded)
        branches = np.where(is_leaf, nodes, [tree.children_left, tree.children_right]).T
        head.feature[index, nodes] = torch.tensor(np.where(is_leaf, 0, tree.feature), dtype=torch.int32)
        head.threshold[index, nodes] = torch.tensor(thresholds)
        head.branches[index, nodes] = torch.tensor(branches, dtype=torch.int32)
        head.shares[index, nodes] = torch.tensor(tree.value[:, 0], dtype=torch.float32)


def fit_fingerprints(head: Fingerprints, training: tuple[Tensor, Tensor], validation: tuple[Tensor, Tensor]) -> None:
    """Fit `head` on (residuals, labels) pairs. `validation` selects the shrinkage and the logit scale.

    The authors invert each covariance without shrinkage, which needs many more clips than bins.
    """
    residuals, labels = training
    groups = [residuals[labels == label].double() for label in range(len(head.means))]
    head.means.copy_(torch.stack([group.mean(dim=0) for group in groups]))
    covariances = np.stack([group.T.cov().numpy() for group in groups])
    average = np.diag(covariances.mean(axis=0).diagonal() + 1e-12)

    def apply_shrinkage(shrinkage: float) -> tuple[float, float]:
        head.whitening.copy_(_compute_whitening((1 - shrinkage) * covariances + shrinkage * average))
        distances, targets = head(validation[0])[1].double(), validation[1]
        # Label smoothing keeps the logit scale finite when the validation set has no errors.
        smoothing = 1 / (len(distances) + 2)
        optimum = minimize_scalar(
            lambda log_scale: cross_entropy(-np.exp(log_scale) * distances, targets, label_smoothing=smoothing).item(),
            bounds=(-12, 5),
        )
        head.sharpness.fill_(np.exp(optimum.x))
        return (distances.argmin(dim=1) != targets).sum().item(), optimum.fun

    apply_shrinkage(min(SHRINKAGES, key=apply_shrinkage))


def fit_standardization(layer: Standardise, batches: Iterable[Tensor]) -> None:
    scaler = StandardScaler()
    for features in batches:
        scaler.partial_fit(features.cpu().double().numpy())
    layer.mean.copy_(torch.from_numpy(scaler.mean_))
    layer.deviation.copy_(torch.from_numpy(scaler.scale_))


def fit_nearest_class(novelty: NearestClass, embeddings: Tensor, labels: Tensor) -> None:
    embeddings = embeddings.double()
    means = torch.stack([embeddings[labels == label].mean(dim=0) for label in range(len(novelty.whitened_means))])
    covariance, _ = ledoit_wolf((embeddings - means[labels]).numpy(), assume_centered=True)
    whitening = _compute_whitening(covariance)
    novelty.whitening.copy_(whitening)
    novelty.whitened_means.copy_(means @ whitening)


def _compute_whitening(covariances: NDArray[np.float64]) -> Tensor:
    """Return W for which |x W| is the Mahalanobis norm of x."""
    values, vectors = np.linalg.eigh(covariances)
    return torch.from_numpy(vectors / np.sqrt(np.maximum(values, 1e-12))[..., None, :])
