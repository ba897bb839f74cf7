"""The probes on a dataset without pairs, text or speakers, and the comparison with the paper."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from fpdiag.benchmark.diagnosis.probes.adaptive import NO_ATTACK
from fpdiag.benchmark.diagnosis.probes.context import ProbeContext
from fpdiag.benchmark.diagnosis.probes.existence.accuracy import measure_accuracy
from fpdiag.benchmark.diagnosis.probes.existence.residuals import _correlate_by_pairing, measure_residuals
from fpdiag.benchmark.diagnosis.probes.existence.saliency import (
    ANCHOR,
    mask_salient_frames,
    measure_saliency,
    select_utterances,
)
from fpdiag.benchmark.diagnosis.probes.imperceptible import measure_imperceptible
from fpdiag.benchmark.diagnosis.report.accuracy_tables import tabulate_accuracy, tabulate_generators
from fpdiag.benchmark.diagnosis.report.findings import judge_imperceptible
from fpdiag.benchmark.diagnosis.report.paper_results import PAPER_RESULTS, tabulate_paper_results
from fpdiag.core.dataset import open_dataset
from fpdiag.core.perturbations.registry import PAPER_CONDITIONS
from support.accuracies import make_accuracies
from support.imported_datasets import make_imported_dataset
from support.outcomes import make_predictions_with_errors
from support.submissions import copy_edited_dataset


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    dataset = open_dataset(make_imported_dataset(tmp_path_factory.mktemp("imported"), train=1, sample=6))
    predictions = make_predictions_with_errors(
        dataset, lambda config, row: (config, row["generator"]) == ("bd-10", "a07")
    )
    return ProbeContext(dataset, predictions, list(map(str, dataset.manifest.split_ids)))


def test_probes_that_need_pairs_are_not_run(context):
    assert "needs pairs" in measure_residuals(context)[0].not_run
    assert "needs pairs" in measure_saliency(context, grad_cam=object(), label_indices={})[0].not_run


def test_probes_use_the_pairs_of_a_partly_paired_dataset(toy_dataset, tmp_path):
    class PartlyPairedContext(ProbeContext):
        def load_clean_rows(self):
            rows = super().load_clean_rows().assign(speaker=None, text=None)
            return rows.assign(utterance=rows["utterance"].mask(rows["generator"] == "toy-high"))

    class RampGradCam:
        layer = SimpleNamespace(name="ramp")

        def __call__(self, waveform, indices):
            return np.linspace(0, 1, len(waveform) // 160 + 1)

        def crop_to_window(self, waveform):
            return waveform

        def copy_with_random_weights(self):
            return self

    record = {"format": "table", "split_method": "seeded", "columns": ["utterance"], "kept_apart": []}
    record |= {"paired": False, "group_kind": "utterance"}
    dataset = open_dataset(
        copy_edited_dataset(toy_dataset, tmp_path / "toy", lambda data: data.update(imported=record))
    )
    context = PartlyPairedContext(dataset, make_predictions_with_errors(dataset, lambda *_: False), ["default/test"])
    residuals, _ = measure_residuals(context)
    assert (list(residuals.by_generator), residuals.consistency.other_speaker) == (["toy-low", "toy-mid"], None)
    pairings = measure_saliency(context, RampGradCam(), dict.fromkeys(dataset.manifest.labels))[0].pairings
    assert pairings.pop("other generator, same content").pairs == 1
    assert {pairing.not_run for pairing in pairings.values()} == {"The dataset has no speakers."}


def test_unknown_speakers_are_neither_the_same_nor_different():
    rows = pd.DataFrame({"utterance": ["a", "b"], "speaker": None, "text": "Hello.", "generator": "g", "correct": 1})
    assert list(select_utterances(rows)) == [ANCHOR]
    correlations = _correlate_by_pairing(rows, np.array([[1.0, 2, 3], [1, 2, 4]]))
    assert np.isnan([correlations["other_content"], correlations["other_speaker"]]).all()


def test_accuracy_of_unequal_classes(context):
    manifest = context.dataset.manifest
    accuracy = measure_accuracy(
        context, lambda clips: ["a07" for _ in clips], baseline=lambda clips: ["mel-gan" for _ in clips]
    )
    assert (accuracy.majority, accuracy.test.baseline.balanced.accuracy) == pytest.approx((10 / 24, 1 / 3))
    assert accuracy.test.p_value == pytest.approx(2 / 2**4)  # four speakers
    assert 0 < accuracy.crops.whole.model.clips == accuracy.crops.cropped.model.clips < 24
    assert tabulate_accuracy(accuracy, manifest).rows[1][:3] == ["Test, balanced", 24, 1]
    assert tabulate_generators(accuracy, manifest).rows[1] == ["A07", 2, 8, 1, 0, None, None]


def test_drops_are_tested_over_speakers_within_the_sample(context):
    probe = measure_imperceptible(context)
    drop = probe.conditions["bd-10"].by_generator["a07"]
    assert (probe.conditions["bd-10"].pairs, drop.lost, drop.p_value) == (18, 6, pytest.approx(2 / 2**4))
    assert "A07 loses 100.0 points" in judge_imperceptible(probe, NO_ATTACK, make_accuracies(), "speaker").details[-1]


def test_paper_figures_are_marked_in_csv_and_latex(context, tmp_path):
    tabulate_paper_results(measure_imperceptible(context)).write(tmp_path, "paper")
    (row,) = pd.read_csv(tmp_path / "paper.csv").to_dict("records")
    assert (row["Condition"], row["Drop"]) == ("bd-10", pytest.approx(100 / 3))
    assert row["SD over generators"] == pytest.approx(np.std([0, 100, 0], ddof=1))
    assert [value for title, value in row.items() if "second-hand" in title] == [48.2, 29.9, 30.3, 0.9909, 0.205, 94.4]
    assert "machine-written digest" in (tmp_path / "paper.tex").read_text()
    assert tuple(PAPER_RESULTS) == PAPER_CONDITIONS


def test_the_top_15_percent_of_frames_are_salient():
    assert np.flatnonzero(mask_salient_frames(np.arange(100.0))).tolist() == list(range(85, 100))
