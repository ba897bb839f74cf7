"""`predictions.parquet`, and joining it to a dataset's rows.

In memory, predictions are a data frame indexed by `id`, with `prediction` and, where the model has them, one
`p_<generator>` column for each generator and `unknown_score`.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import ArrayLike, NDArray

from fpdiag.core.dataset import Dataset
from fpdiag.core.errors import FpdiagError, format_sample
from fpdiag.core.filesystem import create_atomic_path
from fpdiag.core.schemas.manifest import EMOTIONS
from fpdiag.core.schemas.submission import PREDICTIONS_FILE
from fpdiag.core.tables.parquet import read_bounded_parquet

NEUTRAL = EMOTIONS[0]
MAX_PREDICTIONS = 2_000_000
_MAX_DECODED_BYTES = 500_000_000
_MAX_TEXT_BYTES_PER_ROW = 2_000
TIE_TOLERANCE = 1e-6  # probabilities that differ by less are equal
_ROUNDING_TOLERANCE = 0.005  # of a probability that was saved with two decimals


def list_probability_columns(labels: Sequence[str]) -> list[str]:
    return [f"p_{label}" for label in labels]


def get_probabilities(predictions: pd.DataFrame, labels: Sequence[str]) -> NDArray[np.float64] | None:
    """Return the clips x labels probabilities in the order of `labels`, or None if the model gave none."""
    columns = list_probability_columns(labels)
    return predictions[columns].to_numpy(np.float64) if columns[0] in predictions else None


def make_predictions(
    ids: Sequence[str],
    labels: Sequence[str],
    probabilities: ArrayLike | None = None,
    unknown_scores: ArrayLike | None = None,
    names: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Return a predictions data frame. The predicted generators are `names`, by default the most probable ones."""
    columns = {}
    if probabilities is not None:
        matrix = np.asarray(probabilities, np.float64)
        columns = dict(zip(list_probability_columns(labels), matrix.T, strict=True))
        names = [labels[index] for index in matrix.argmax(axis=1)] if names is None else names
    if unknown_scores is not None:
        columns["unknown_score"] = np.asarray(unknown_scores, np.float64)
    return pd.DataFrame({"prediction": names, **columns}, index=pd.Index(ids, name="id"))


def validate_predictions(predictions: pd.DataFrame, labels: Sequence[str], source: object) -> None:
    """Raise an `FpdiagError` that names `source` if `predictions` cannot be scored."""

    def reject_rows(is_invalid: ArrayLike, problem: str, remedy: str) -> None:
        if len(ids := predictions.index[np.asarray(is_invalid)].unique()):
            raise FpdiagError(f"{source} has {problem}: {format_sample(ids)}. {remedy}.")

    reject_rows(predictions.index.duplicated(), "repeated ids", "Keep one row for each clip")
    predicted = pd.Index(labels).get_indexer(predictions["prediction"])
    reject_rows(predicted < 0, "predictions that name no generator, for", f"Choose from {format_sample(labels, 30)}")
    if "unknown_score" in predictions:
        is_finite = np.isfinite(predictions["unknown_score"])
        reject_rows(~is_finite, "no finite unknown_score for", "Give one in every row, or in none")
    missing_columns = [name for name in list_probability_columns(labels) if name not in predictions]
    if 0 < len(missing_columns) < len(labels):
        raise FpdiagError(f"{source} has no column {format_sample(missing_columns)}. Give every probability, or none.")
    if (probabilities := get_probabilities(predictions, labels)) is not None:
        is_missing = np.isnan(probabilities).any(axis=1)
        reject_rows(is_missing, "missing probabilities for", "Give them in every row, or in none")
        remedy = "If they are logits, apply a softmax; if percentages, divide by 100"
        is_out_of_range = (probabilities < 0) | (probabilities > 1 + 1e-6)
        reject_rows(is_out_of_range.any(axis=1), "probabilities outside 0 to 1 for", remedy)
        is_unnormalized = np.abs(probabilities.sum(axis=1) - 1) > _ROUNDING_TOLERANCE * len(labels) + 1e-9
        reject_rows(is_unnormalized, "probabilities that do not add up to 1 for", remedy)
        is_not_top = probabilities[np.arange(len(predicted)), predicted] < probabilities.max(axis=1) - TIE_TOLERANCE
        reject_rows(is_not_top, "predictions that are not the most probable generator, for", "Check the column names")


def write_predictions(directory: Path, predictions: pd.DataFrame) -> None:
    table = pa.Table.from_pandas(predictions.reset_index(), preserve_index=False).replace_schema_metadata()
    with create_atomic_path(directory / PREDICTIONS_FILE) as temporary_path, temporary_path.open("wb") as stream:
        pq.write_table(table, stream, compression="zstd")


def read_predictions(directory: Path, labels: Sequence[str], max_rows: int = MAX_PREDICTIONS) -> pd.DataFrame:
    """Read a submission's predictions and validate them against `labels`. `max_rows` also bounds the decoded size."""
    path = directory / PREDICTIONS_FILE
    if not path.is_file():
        raise FpdiagError(f"There is no {PREDICTIONS_FILE} in {directory}.")
    float_types = dict.fromkeys([*list_probability_columns(labels), "unknown_score"], pa.float64())
    types = {"id": pa.string(), "prediction": pa.string(), **float_types}
    max_rows = min(max_rows, MAX_PREDICTIONS)
    max_bytes = min(10**6 + max_rows * (_MAX_TEXT_BYTES_PER_ROW + 32 * len(types)), _MAX_DECODED_BYTES)
    try:
        table = read_bounded_parquet(path, max_rows=max_rows, max_bytes=max_bytes, columns=types)
        names = [name for name in types if name in table.column_names]
        if names[:2] != ["id", "prediction"] or len(names) != table.num_columns:
            raise FpdiagError(f"{path} needs the columns id and prediction, and no column name may repeat.")
        table = table.select(names).cast(pa.schema({name: types[name] for name in names}))
        table.validate(full=True)  # Parquet does not enforce UTF-8
    except (pa.ArrowException, OSError, ValueError) as error:
        raise FpdiagError(f"{path} is damaged or holds no predictions: {error}") from None
    predictions = table.to_pandas(ignore_metadata=True).set_index("id")
    validate_predictions(predictions, labels, path)
    return predictions


def find_prediction_rows(predicted_ids: pd.Index, ids: pd.Index, split_name: str) -> NDArray[np.intp]:
    """Return the index in `predicted_ids` of each of a split's `ids`. A missing id raises `FpdiagError`."""
    indices = predicted_ids.get_indexer(ids)
    if (indices < 0).any():
        raise FpdiagError(f"There is no prediction for these ids of {split_name}: {format_sample(ids[indices < 0])}.")
    return indices


def join_paired_rows(rows: pd.DataFrame, before: pd.DataFrame, on: list[str]) -> pd.DataFrame:
    """Return the `rows` that have a pair in `before`, adding its `correct_before` and `target_probability_before`."""
    outcomes = before.filter([*on, "correct", "target_probability"])
    return rows.merge(outcomes, on=on, suffixes=("", "_before"), validate="many_to_one")


def join_neutral_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Pair each emotional row with the neutral row of the same generator, utterance and repeat."""
    is_neutral = rows["emotion"] == NEUTRAL
    return join_paired_rows(rows[~is_neutral], rows[is_neutral], ["generator", "utterance", "repeat"])


def join_predictions(predictions: pd.DataFrame, dataset: Dataset, config: str, split: str) -> pd.DataFrame:
    """Return the rows of one split, in order, with the prediction columns, `correct` and `target_probability`.

    `target_probability` is NaN without probabilities, and for a row that has no known generator.
    """
    rows = dataset.table(config, split).to_pandas()
    indices = find_prediction_rows(predictions.index, pd.Index(rows["id"]), f"{config}/{split}")
    rows = pd.concat([rows, predictions.iloc[indices].reset_index(drop=True)], axis="columns")
    truth = pd.Index(dataset.manifest.labels).get_indexer(rows["generator"])
    probabilities = get_probabilities(rows, dataset.manifest.labels)
    target = np.nan if probabilities is None else probabilities[np.arange(len(rows)), truth]
    return rows.assign(
        correct=rows["prediction"] == rows["generator"], target_probability=np.where(truth < 0, np.nan, target)
    )
