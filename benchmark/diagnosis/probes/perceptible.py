"""Probe 3: the accuracy drop under an audible change of emotion or prosody."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from scipy.stats import ttest_1samp

from fpdiag.benchmark.diagnosis.probes.context import NotRun, PairedDrop, ProbeContext, compute_nan_mean, group_rows
from fpdiag.benchmark.diagnosis.probes.existence import residuals
from fpdiag.benchmark.diagnosis.probes.existence.residuals import Curves, average_residuals
from fpdiag.benchmark.scoring.predictions import NEUTRAL, join_neutral_rows
from fpdiag.core.schemas.base import Record
from fpdiag.core.schemas.manifest import EMOTIONS

MAX_RESIDUAL_UTTERANCES = 50


class TTest(Record):
    """The paired t-test of accuracy against neutral, with one pair for each repeat."""

    outcome: Literal["tested", "one repeat", "no change in any repeat", "the same change in every repeat"]
    t: float | None = None
    p_value: float | None = None


class EmotionDrop(PairedDrop):
    drop_by_repeat: list[float]
    t_test: TTest


class EmotionResidual(Record):
    curves: Curves
    distance_db: float  # from the same generator's neutral residual


class GeneratorEmotions(Record):
    control: Literal["prompt", "prosody"] | None
    neutral_accuracy: float
    by_emotion: dict[str, EmotionDrop]
    recogniser_accuracy: dict[str, float | None]  # by emotion, over the clips that have a recognized emotion
    residuals: dict[str, EmotionResidual]  # by emotion, over the first repeat; empty without `reference`


class Perceptible(Record):
    utterances: int
    repeats: int
    recogniser: str | None
    overall: PairedDrop
    by_generator: dict[str, GeneratorEmotions]

    @property
    def subject(self) -> str:
        """The name of the manipulation. Rule-based pitch, range and rate are prosody, and are never called emotion."""
        prosody = {generator.control == "prosody" for generator in self.by_generator.values()}
        return " or ".join(
            "the prosody control" if is_prosody else "an emotion prompt" for is_prosody in sorted(prosody)
        )


def run_paired_t_test(drops: Sequence[float]) -> TTest:
    if len(drops) < 2:
        return TTest(outcome="one repeat")
    if np.ptp(drops) < 1e-12:
        return TTest(outcome="the same change in every repeat" if drops[0] else "no change in any repeat")
    result = ttest_1samp(drops, 0)
    return TTest(outcome="tested", t=result.statistic, p_value=result.pvalue)


def measure_perceptible(context: ProbeContext) -> Perceptible | NotRun:
    manifest = context.dataset.manifest
    if skip_reason := context.get_skip_reason("emotion", manifest.emotion_split):
        return skip_reason
    rows = context.load_rows("emotion", manifest.emotion_split).assign(split=manifest.emotion_split)
    pairs, is_neutral = join_neutral_rows(rows), rows["emotion"] == NEUTRAL
    if pairs.empty:
        return NotRun(not_run="No clip of the emotion config has a neutral pair.")
    controls = {generator.name: generator.emotion_control for generator in manifest.generators}
    residual_rows = _sample_residuals(context, rows)
    return Perceptible(
        utterances=pairs["utterance"].nunique(),
        repeats=pairs["repeat"].nunique(),
        recogniser=manifest.emotion_recogniser,
        overall=PairedDrop.from_pairs(pairs),
        by_generator={
            name: GeneratorEmotions(
                control=controls[name],
                neutral_accuracy=rows.loc[is_neutral & (rows["generator"] == name), "correct"].mean(),
                by_emotion={emotion: _compute_drop(clips) for emotion, clips in _group_by_emotion(group).items()},
                recogniser_accuracy=_compute_recognizer_accuracy(rows[rows["generator"] == name]),
                residuals=_compare_residuals(residual_rows[residual_rows["generator"] == name]),
            )
            for name, group in group_rows(pairs, "generator", manifest.labels).items()
        },
    )


def _group_by_emotion(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return group_rows(rows, "emotion", EMOTIONS)


def _compute_drop(pairs: pd.DataFrame) -> EmotionDrop:
    drops = (pairs["correct_before"].astype(float) - pairs["correct"]).groupby(pairs["repeat"]).mean().tolist()
    return EmotionDrop.from_pairs(pairs, drop_by_repeat=drops, t_test=run_paired_t_test(drops))


def _compute_recognizer_accuracy(rows: pd.DataFrame) -> dict[str, float | None]:
    return {
        emotion: compute_nan_mean(group["recognised_emotion"].dropna() == emotion)
        for emotion, group in _group_by_emotion(rows).items()
    }


def _sample_residuals(context: ProbeContext, rows: pd.DataFrame) -> pd.DataFrame:
    sample = rows[rows["repeat"] == rows["repeat"].min()]
    # Only utterances that have every emotion, so that content is not confounded with emotion.
    sample = sample[sample.groupby(["generator", "utterance"])["emotion"].transform("nunique") == len(EMOTIONS)]
    sample = residuals.sample_rows_with_references(context.dataset, sample, MAX_RESIDUAL_UTTERANCES)
    return residuals.add_residuals(context.dataset, "emotion", sample)


def _compare_residuals(rows: pd.DataFrame) -> dict[str, EmotionResidual]:
    curves = {emotion: average_residuals(group) for emotion, group in _group_by_emotion(rows).items()}
    return {
        emotion: EmotionResidual(curves=curve, distance_db=curve.compute_distance(curves[NEUTRAL]))
        for emotion, curve in curves.items()
    }
