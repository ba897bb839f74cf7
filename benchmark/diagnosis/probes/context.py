"""Shared by the probes: predictions joined to the dataset's rows, deterministic sampling, and paired drops."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fpdiag.benchmark.scoring.ground_truth import GroundTruth
from fpdiag.benchmark.scoring.metrics import AccuracyDrop, compute_paired_drop
from fpdiag.benchmark.scoring.predictions import join_paired_rows, join_predictions
from fpdiag.core.dataset import Dataset
from fpdiag.core.hashing import hash_values
from fpdiag.core.schemas.base import Record
from fpdiag.core.schemas.manifest import SplitId


class NotRun(Record):
    not_run: str  # the reason, as a sentence


@dataclass(frozen=True)
class ProbeContext:
    dataset: Dataset
    predictions: pd.DataFrame
    predicted_splits: Collection[str]  # as "config/split"

    def get_skip_reason(self, config: str, split: str) -> NotRun | None:
        if not self.dataset.manifest.has_split(config, split):
            return NotRun(not_run=f"The dataset has no {config} config.")
        if f"{config}/{split}" not in self.predicted_splits:
            return NotRun(not_run=f"The submission has no predictions for {config}/{split}.")
        return None

    @cached_property
    def _ground_truth(self) -> GroundTruth:
        return GroundTruth(self.dataset)

    def load_rows(self, config: str, split: str) -> pd.DataFrame:
        """Return the rows of a split with their predictions, and their resampling group as `group`."""
        groups = self._ground_truth[SplitId(config=config, split=split)].group
        return join_predictions(self.predictions, self.dataset, config, split).assign(group=groups)

    def load_clean_rows(self) -> pd.DataFrame:
        """Return the unperturbed rows of `test` and `test_ood`, with a `split` column."""
        splits = [split for split in ("test", "test_ood") if not self.get_skip_reason("default", split)]
        return pd.concat([self.load_rows("default", split).assign(split=split) for split in splits], ignore_index=True)

    def join_source_rows(self, config: str) -> pd.DataFrame:
        """Return the test rows of `config`, each paired with the outcome of its clean source clip."""
        sources = self.load_rows("default", "test").assign(source_id=lambda rows: rows["id"])
        return join_paired_rows(self.load_rows(config, "test"), sources, ["source_id"])


class PairedDrop(AccuracyDrop):
    probability_drop: float | None  # of the true generator

    @classmethod
    def from_pairs(cls, pairs: pd.DataFrame, **fields: object) -> Self:
        """Compute the drops over `pairs`, from `join_paired_rows`. `fields` are a subclass's additional fields."""
        probability_drop = compute_nan_mean(pairs["target_probability_before"] - pairs["target_probability"])
        return cls(**dict(compute_paired_drop(pairs)), probability_drop=probability_drop, **fields)


def compute_nan_mean(values: ArrayLike) -> float | None:
    """Return the mean of `values` ignoring NaN, or None if no value remains."""
    numbers = np.asarray(values, np.float64)
    present = numbers[~np.isnan(numbers)]
    return float(present.mean()) if present.size else None


def sort_by_hash(utterances: Iterable[str]) -> list[str]:
    """Return the unique `utterances` in a pseudo-random order that is the same for every model."""
    return sorted(set(utterances), key=hash_values)


def group_rows(rows: pd.DataFrame, column: str, values: Iterable[str]) -> dict[str, pd.DataFrame]:
    """Group `rows` by `column`, in the order of `values`, omitting empty groups."""
    return {value: group for value in values if len(group := rows[rows[column] == value])}
