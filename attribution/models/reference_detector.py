"""A linear classifier that separates a dataset's `reference` recordings from the generators' clips."""

import torch
from torch import Tensor, nn


class ReferenceDetector(nn.Module):
    """Multinomial logistic regression whose last class is the reference recordings. It does not affect the logits."""

    def __init__(self, class_count: int, width: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(width))
        self.weight = nn.Buffer(torch.zeros(class_count + 1, width))
        self.bias = nn.Buffer(torch.zeros(class_count + 1))
        self.log_odds_threshold = nn.Buffer(torch.zeros(()))
        self.distance_threshold = nn.Buffer(torch.zeros(()))  # above it, a clip is unlike every generator
        self.max_reference_distance = nn.Buffer(torch.zeros(()))  # above it, a clip is unlike the references too
        self.distance_per_log_odds = nn.Buffer(torch.ones(()))

    def compute_log_odds(self, features: Tensor) -> Tensor:
        """The log-odds of the reference class against all generators."""
        logits = nn.functional.linear(features - self.mean, self.weight, self.bias)
        return logits[:, -1] - logits[:, :-1].logsumexp(dim=1)

    def forward(self, features: Tensor, distances: Tensor) -> tuple[Tensor, Tensor]:
        """Return the unknown scores and the reference scores, given each clip's distance to the nearest generator.

        An unknown score exceeds `distance_threshold` if either test rejects the clip. A reference score is positive
        if the clip is classified as a reference and its distance is within the references' range.
        """
        margins = self.distance_per_log_odds * (self.compute_log_odds(features) - self.log_odds_threshold)
        unknown_scores = torch.maximum(distances, self.distance_threshold + margins)
        return unknown_scores, torch.minimum(margins, self.max_reference_distance - distances)
