"""Agreement statistics of listeners' votes."""

import numpy as np
from numpy.typing import ArrayLike
from statsmodels.stats import inter_rater


def compute_fleiss_kappa(counts: ArrayLike) -> float | None:
    """Return Fleiss' kappa of `counts` (trials by answers); None for no trials, one listener or one distinct answer."""
    table = np.asarray(counts)
    if not table.size or table.sum(axis=1).max() < 2 or np.count_nonzero(table.sum(axis=0)) < 2:
        return None
    return float(inter_rater.fleiss_kappa(table))


def find_majority(votes: dict[str, int]) -> str | None:
    """Return the answer with the most votes, or None for a tie, which includes zero votes."""
    max_count = max(votes.values())
    winners = [answer for answer, count in votes.items() if count == max_count]
    return winners[0] if len(winners) == 1 else None
