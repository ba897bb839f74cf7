"""Probe 1: each generator's residual energy against the real recordings. It does not depend on the model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from fpdiag.benchmark.diagnosis.probes import spectra
from fpdiag.benchmark.diagnosis.probes.context import NotRun, ProbeContext, compute_nan_mean, group_rows, sort_by_hash
from fpdiag.benchmark.scoring.statistics import Floats
from fpdiag.core.dataset import Dataset
from fpdiag.core.progress import show_progress
from fpdiag.core.runtime.threads import map_in_threads
from fpdiag.core.schemas.base import Record
from fpdiag.core.schemas.manifest import Manifest

MAX_UTTERANCES = 200
MAX_IMPORTED_CLIPS = 2000  # every pair of clips is correlated
TIME_POINTS = 50


class Curves(Record):
    """Means over clips, in dB."""

    clips: int
    by_band: list[float]
    by_time: list[float]  # at evenly spaced fractions of the real recording's length

    def compute_distance(self, other: Self) -> float:
        """Return the root mean square difference from `other` over bands, in dB."""
        return float(np.sqrt(np.mean(np.square(np.subtract(self.by_band, other.by_band)))))


class Consistency(Record):
    """Mean correlations between two clips' residuals by band. The two never share an utterance."""

    other_content: float | None  # one generator, one speaker, different sentences
    other_speaker: float | None  # one generator
    other_generator: float | None


class GeneratorResidual(Record):
    curves: Curves
    consistency: Consistency
    spread_db: float | None  # of its clips about its mean, as a root mean square over bands
    distance_db: dict[str, float]  # from its mean to each other generator's, as a root mean square over bands


class Residuals(Record):
    utterances: int
    band_hertz: list[float]
    frame_seconds: float
    consistency: Consistency
    by_generator: dict[str, GeneratorResidual]
    example: str  # an utterance
    example_by_frame: dict[str, list[float]]


@dataclass(frozen=True)
class Spectrograms:
    """The log-mel spectrograms of the example utterance."""

    real: Floats
    by_generator: dict[str, Floats]


def iter_spectrogram_pairs(dataset: Dataset, config: str, rows: pd.DataFrame) -> Iterator[tuple[str, Floats, Floats]]:
    """Yield each row's id, its spectrogram and its real recording's. `rows` has a `real_id` column."""
    for split, group in rows.groupby("split"):
        real_ids = dict(zip(group["id"], group["real_id"], strict=True))
        real_clips = dataset.read_clips_by_id("reference", split, real_ids.values())
        real = {clip.id: spectra.compute_log_mel(clip.decode()) for clip in real_clips}
        clips = dataset.read_clips_by_id(config, split, real_ids)
        for row_id, mel in map_in_threads(lambda clip: (clip.id, spectra.compute_log_mel(clip.decode())), clips):
            yield row_id, mel, real[real_ids[row_id]]


def sample_rows_with_references(dataset: Dataset, rows: pd.DataFrame, max_utterances: int) -> pd.DataFrame:
    """Return the rows of up to `max_utterances` utterances that are in `reference`, with that id as `real_id`."""
    real_ids: dict[str, str] = {}
    for split in rows["split"].unique():
        # Crops of one utterance need not contain the same words.
        if dataset.manifest.has_split("reference", split) and not dataset.manifest.conditioning.crop_seconds:
            table = dataset.table("reference", split).select(["utterance", "id"]).drop_null()
            real_ids |= zip(table["utterance"].to_pylist(), table["id"].to_pylist(), strict=True)
    rows = rows.assign(real_id=rows["utterance"].map(real_ids)).dropna(subset="real_id")
    return rows[rows["utterance"].isin(sort_by_hash(rows["utterance"])[:max_utterances])]


def add_residuals(dataset: Dataset, config: str, rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with each clip's `Residual` in the column `residual`."""
    pairs = show_progress(iter_spectrogram_pairs(dataset, config, rows), "Residual energy", len(rows))
    with threadpool_limits(1, "blas"):  # the products are small, and other threads compute the next spectrograms
        residuals = {row_id: spectra.compute_residual(clip, real) for row_id, clip, real in pairs}
    return rows.assign(residual=[residuals[row_id] for row_id in rows["id"]])


def average_residuals(rows: pd.DataFrame) -> Curves:
    by_band = np.mean([residual.by_band for residual in rows["residual"]], axis=0)
    by_time = np.mean([spectra.resize_curve(residual.by_frame, TIME_POINTS) for residual in rows["residual"]], axis=0)
    return Curves(clips=len(rows), by_band=_round_values(by_band), by_time=_round_values(by_time))


def measure_residuals(context: ProbeContext) -> tuple[Residuals, Spectrograms] | tuple[NotRun, None]:
    dataset = context.dataset
    manifest, rows, utterance_count = dataset.manifest, context.load_clean_rows(), MAX_UTTERANCES
    if manifest.imported and manifest.has_column("utterance"):
        clips_per_utterance = rows["utterance"].value_counts().mean()
        utterance_count = int(np.clip(MAX_IMPORTED_CLIPS / clips_per_utterance, 2, MAX_UTTERANCES))
    rows = sample_rows_with_references(dataset, rows, utterance_count)
    if rows.empty:
        return _get_skip_reason(manifest), None
    rows = add_residuals(dataset, "default", rows).reset_index(drop=True)
    by_band = np.array([residual.by_band for residual in rows["residual"]])
    groups = group_rows(rows, "generator", dataset.manifest.labels)
    curves = {name: average_residuals(group) for name, group in groups.items()}
    correlations = _correlate_by_pairing(rows, by_band)

    def average_correlations(indices: pd.Index) -> Consistency:
        return Consistency(**{pairing: compute_nan_mean(matrix[indices]) for pairing, matrix in correlations.items()})

    example = rows[rows["utterance"] == sort_by_hash(rows["utterance"])[0]]
    mels_by_id = {row_id: mels for row_id, *mels in iter_spectrogram_pairs(dataset, "default", example)}
    example_rows = {name: group.iloc[-1] for name, group in group_rows(example, "generator", groups).items()}
    report = Residuals(
        utterances=rows["utterance"].nunique(),
        band_hertz=_round_values(spectra.get_band_frequencies()),
        frame_seconds=spectra.FRAME_SECONDS,
        consistency=average_correlations(rows.index),
        by_generator={
            name: GeneratorResidual(
                curves=curves[name],
                consistency=average_correlations(group.index),
                spread_db=np.sqrt(by_band[group.index].var(axis=0, ddof=1).mean()) if len(group) > 1 else None,
                distance_db={other: curves[name].compute_distance(curves[other]) for other in groups if other != name},
            )
            for name, group in groups.items()
        },
        example=example["utterance"].iloc[0],
        example_by_frame={name: _round_values(row["residual"].by_frame) for name, row in example_rows.items()},
    )
    real_mel = next(iter(mels_by_id.values()))[1]
    return report, Spectrograms(real_mel, {name: mels_by_id[row["id"]][0] for name, row in example_rows.items()})


def _get_skip_reason(manifest: Manifest) -> NotRun:
    if manifest.conditioning.crop_seconds:
        return NotRun(not_run="The clips are cropped, so a clip and its recording need not contain the same words.")
    if manifest.has_split("reference", "test"):
        return NotRun(not_run="It needs pairs, and no test clip is known to share its utterance with a recording.")
    return NotRun(not_run="The dataset has no reference config with the test utterances' recordings.")


def _correlate_by_pairing(rows: pd.DataFrame, by_band: Floats) -> dict[str, Floats]:
    """Return a clips x clips correlation matrix per pairing: NaN outside the pairing, and for a zero residual."""

    def match_pairs(column: str) -> np.ndarray:
        codes = pd.factorize(rows[column])[0]
        return (codes[:, None] == codes) & (codes >= 0)

    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = np.atleast_2d(np.corrcoef(by_band))
    # Two residuals of one utterance subtract the same recording, which alone would correlate them.
    correlations[match_pairs("utterance")] = np.nan
    generator, speaker = match_pairs("generator"), match_pairs("speaker")
    has_speaker = rows["speaker"].notna().to_numpy()
    pairings = {
        "other_content": generator & speaker & ~match_pairs("text"),
        "other_speaker": generator & ~speaker & np.outer(has_speaker, has_speaker),
        "other_generator": ~generator,
    }
    return {name: np.where(mask, correlations, np.nan) for name, mask in pairings.items()}


def _round_values(values: Floats) -> list[float]:
    return values.round(4).tolist()
