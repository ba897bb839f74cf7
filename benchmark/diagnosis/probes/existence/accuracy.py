"""Probe 1: accuracy against the shortcut baseline, on whole clips and with length and bandwidth equalized."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd

from fpdiag.benchmark.diagnosis.probes.context import NotRun, ProbeContext, sort_by_hash
from fpdiag.benchmark.scoring import metrics
from fpdiag.benchmark.scoring.differences import PairedDifference, compute_paired_difference
from fpdiag.core.audio.conditioning import Conditioning, condition
from fpdiag.core.audio.waveform import SAMPLE_RATE, Waveform, quantize, resample
from fpdiag.core.dataset import Dataset
from fpdiag.core.errors import FpdiagError
from fpdiag.core.progress import show_progress
from fpdiag.core.schemas.base import Record
from fpdiag.core.schemas.manifest import Manifest
from fpdiag.core.schemas.submission import Accuracy, FamilyScores

Classifier = Callable[[Iterable[Waveform]], list[str]]

CROP_SAMPLES = SAMPLE_RATE
MAX_CROPS = 200
# Resamplers roll off below the Nyquist frequency, each differently, so the common band ends before the roll-off.
_BANDWIDTH_FRACTION = 0.9


class Attribution(Accuracy):
    confusion: list[list[int]]  # true by predicted generator, in the order of the report's `generators`
    balanced: Accuracy | None = None  # the mean over generators; None if they have equal clip counts
    families: FamilyScores | None = None  # None unless two generators share a family


class Comparison(Record):
    model: Attribution
    baseline: Attribution | None
    p_value: float | None  # for equal accuracy, from the sign-flip test over resampling groups
    difference: PairedDifference | None = None  # the model minus the baseline


class Crops(Record):
    """One sample of test clips: whole, cropped, and cropped and band-limited. Neither model was trained on crops."""

    seconds: float
    bandwidth_hertz: int
    whole: Comparison
    cropped: Comparison
    band_limited: Comparison  # and cropped


class Accuracies(Record):
    chance: float  # of a uniform guess
    majority: float | None = None  # the largest generator's share of `test`; None in a paired dataset
    test: Comparison
    test_ood: Comparison | None
    crops: Crops | NotRun


def measure_accuracy(context: ProbeContext, model: Classifier, baseline: Classifier | None) -> Accuracies:
    dataset, rows = context.dataset, context.load_clean_rows().set_index("id")
    manifest, lengths = dataset.manifest, {}

    def iter_waveforms() -> Iterator[Waveform]:
        clips = (clip for split in rows["split"].unique() for clip in dataset.waveforms("default", split))
        for row_id, waveform in show_progress(clips, "Running the baseline", len(rows)):
            lengths[row_id] = len(waveform)
            yield waveform

    predictions = baseline(iter_waveforms()) if baseline else [None for _ in iter_waveforms()]
    rows = rows.assign(samples=pd.Series(lengths), baseline=pd.Series(predictions, list(lengths)))
    test, ood = rows[rows["split"] == "test"], rows[rows["split"] == "test_ood"]
    return Accuracies(
        chance=1 / len(manifest.labels),
        majority=None if manifest.is_paired else test["generator"].value_counts(normalize=True).max(),
        test=_compare_with_baseline(test, manifest),
        test_ood=_compare_with_baseline(ood, manifest) if len(ood) else None,
        crops=_measure_crops(dataset, test, model, baseline),
    )


def crop_waveform(waveform: Waveform, bandwidth_hertz: int, conditioning: Conditioning) -> Waveform:
    """Return the center of `waveform`, band-limited to `bandwidth_hertz` and leveled by `conditioning`."""
    limited = resample(resample(waveform, SAMPLE_RATE, 2 * bandwidth_hertz), 2 * bandwidth_hertz)
    limited = np.pad(limited, (0, max(0, CROP_SAMPLES - len(limited))))  # resampling may lose a last sample
    start = (len(limited) - CROP_SAMPLES) // 2
    middle = limited[start : start + CROP_SAMPLES]
    try:
        level_only = conditioning.model_copy(update={"trim": False, "crop_seconds": None, "bandwidth_hz": None})
        return condition(middle, SAMPLE_RATE, level_only)
    except FpdiagError:  # a silent crop cannot be leveled
        return quantize(middle, conditioning.bits)


def _measure_crops(
    dataset: Dataset, test: pd.DataFrame, model: Classifier, baseline: Classifier | None
) -> Crops | NotRun:
    manifest = dataset.manifest
    # A paired dataset is sampled by utterance, so that every generator has the same ones.
    units = test["utterance"] if manifest.is_paired else test.index.to_series()
    min_lengths = test["samples"].groupby(units).min()
    unit_count = max(1, MAX_CROPS // len(manifest.labels)) if manifest.is_paired else MAX_CROPS
    sample = test[units.isin(sort_by_hash(min_lengths.index[min_lengths >= CROP_SAMPLES])[:unit_count])]
    if sample.empty:
        subject = "utterance lasts {:g} s from every generator" if manifest.is_paired else "clip lasts {:g} s"
        return NotRun(not_run=f"No test {subject.format(CROP_SAMPLES / SAMPLE_RATE)}.")
    bandwidth = round(_BANDWIDTH_FRACTION * min([SAMPLE_RATE, *test["native_rate"].dropna()]) / 2)

    def compare_crops(hertz: int) -> Comparison:
        clips = dataset.read_clips_by_id("default", "test", sample.index)
        crops = {clip.id: crop_waveform(clip.decode(), hertz, manifest.conditioning) for clip in clips}
        predictions = {
            "prediction": model(show_progress(crops.values(), f"Crops up to {hertz} Hz", len(crops))),
            "baseline": baseline(crops.values()) if baseline else None,
        }
        return _compare_with_baseline(sample.assign(**pd.DataFrame(predictions, list(crops))), manifest)

    return Crops(
        seconds=CROP_SAMPLES / SAMPLE_RATE,
        bandwidth_hertz=bandwidth,
        whole=_compare_with_baseline(sample, manifest),
        cropped=compare_crops(SAMPLE_RATE // 2),
        band_limited=compare_crops(bandwidth),
    )


def _compare_with_baseline(rows: pd.DataFrame, manifest: Manifest) -> Comparison:
    labels = manifest.labels

    def score_column(column: str) -> Attribution:
        truth, predicted = (pd.Index(labels).get_indexer(rows[name]) for name in ("generator", column))
        outcomes = metrics.Outcomes.from_predictions(truth, predicted, None, rows["group"], rows["speaker"])
        return Attribution(
            **dict(metrics.compute_accuracy(outcomes.correct, outcomes.group)),
            confusion=metrics.compute_confusion_matrix(outcomes, len(labels)),
            balanced=metrics.compute_balanced_accuracy(outcomes),
            families=metrics.compute_family_scores(outcomes, metrics.index_families(labels, manifest.shared_families)),
        )

    if rows["baseline"].isna().any():
        return Comparison(model=score_column("prediction"), baseline=None, p_value=None)
    truth = rows["generator"]
    difference = compute_paired_difference(rows["prediction"] == truth, rows["baseline"] == truth, rows["group"])
    model, baseline = score_column("prediction"), score_column("baseline")
    return Comparison(model=model, baseline=baseline, p_value=difference.p_value, difference=difference)
