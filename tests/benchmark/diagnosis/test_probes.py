from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_rel

from fpdiag.benchmark.diagnosis.probes.adaptive import NO_ATTACK
from fpdiag.benchmark.diagnosis.probes.context import ProbeContext
from fpdiag.benchmark.diagnosis.probes.existence.accuracy import measure_accuracy
from fpdiag.benchmark.diagnosis.probes.existence.reproducibility import measure_reproducibility
from fpdiag.benchmark.diagnosis.probes.existence.residuals import measure_residuals
from fpdiag.benchmark.diagnosis.probes.existence.saliency import ANCHOR, OTHER_CONTENT, OTHER_SPEAKER, select_utterances
from fpdiag.benchmark.diagnosis.probes.imperceptible import measure_imperceptible
from fpdiag.benchmark.diagnosis.probes.perceptible import (
    _compute_recognizer_accuracy,
    measure_perceptible,
    run_paired_t_test,
)
from fpdiag.benchmark.diagnosis.report.findings import judge_existence, judge_imperceptible, judge_perceptible
from fpdiag.benchmark.diagnosis.report.schema import Existence
from fpdiag.benchmark.rendering.table import Column, Table
from fpdiag.core.dataset import open_dataset
from support.accuracies import make_accuracies
from support.datasets import CUE_HERTZ, LABELS, make_toy_dataset
from support.outcomes import make_predictions_with_errors


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return open_dataset(make_toy_dataset(tmp_path_factory.mktemp("probes"), train=1, test=10, ood=4))


def make_context(dataset, is_wrong=lambda *_: False, excluded_configs=()):
    split_ids = [str(split_id) for split_id in dataset.manifest.split_ids if split_id.config not in excluded_configs]
    return ProbeContext(dataset, make_predictions_with_errors(dataset, is_wrong), split_ids)


def describe_imperceptible(probe):
    finding = judge_imperceptible(probe, NO_ATTACK, make_accuracies(), "utterance")
    return " ".join([str(finding), *finding.details])


def describe_perceptible(probe):
    finding = judge_perceptible(probe, make_accuracies(), "utterance")
    return " ".join([str(finding), *finding.details])


def classify_by_cue(waveform):
    spectrum = np.abs(np.fft.rfft(waveform, 16000))
    return max(LABELS, key=lambda label: spectrum[CUE_HERTZ[label]])


def map_clips(classify, clips):
    return list(map(classify, clips))


def test_accuracy_on_whole_clips_and_on_crops(dataset):
    input_lengths = []

    def model(waveform):
        input_lengths.append(len(waveform))
        return classify_by_cue(waveform)

    context = make_context(dataset, lambda config, row: row["id"] == "s0_test0__toy-low")
    accuracy = measure_accuracy(context, partial(map_clips, model), baseline=lambda clips: ["toy-mid" for _ in clips])
    assert accuracy.test.model.confusion == [[9, 1, 0], [0, 10, 0], [0, 0, 10]]
    assert accuracy.test.baseline.confusion == [[0, 10, 0]] * 3
    assert accuracy.test.p_value == pytest.approx(2 / 2**10)
    assert accuracy.test_ood.model.accuracy == 1
    assert set(input_lengths) == {16000}
    assert accuracy.crops.cropped.model.accuracy == 1
    assert accuracy.crops.cropped.model.clips == accuracy.crops.whole.model.clips == len(input_lengths) / 2
    not_run = {"not_run": "No."}
    existence = Existence(accuracy=accuracy, residuals=not_run, saliency=not_run, reproducibility=not_run)
    finding = str(judge_existence(existence, "utterance"))
    assert finding.startswith("Yes. The model attributes 96.7 % of the test clips correctly, significantly above")


def test_crop_bandwidth_follows_the_lowest_native_rate(dataset):
    class NarrowbandContext(ProbeContext):
        def load_clean_rows(self):
            rows = super().load_clean_rows()
            return rows.assign(native_rate=np.where(rows["generator"] == "toy-low", 8000, 24000))

    crops = measure_accuracy(
        NarrowbandContext(**vars(make_context(dataset))), partial(map_clips, classify_by_cue), None
    ).crops
    assert crops.bandwidth_hertz == 3600
    correct_counts = np.diag(crops.band_limited.model.confusion)
    assert list(correct_counts) == [crops.whole.model.utterances] * 2 + [0]  # toy-high's tone is at 5 kHz


def test_residuals_peak_at_each_generators_tone(dataset):
    residuals, _ = measure_residuals(make_context(dataset))
    for name, residual in residuals.by_generator.items():
        assert residuals.band_hertz[np.argmax(residual.curves.by_band)] == pytest.approx(CUE_HERTZ[name], rel=0.04)
        assert min(residual.distance_db.values()) > 10 * residual.spread_db
    assert min(residuals.consistency.other_content, residuals.consistency.other_speaker) > 0.95
    assert abs(residuals.consistency.other_generator) < 0.1


def test_reseeding_counts_only_what_was_attributed_correctly(dataset):
    def is_wrong(config, row):
        if config == "default":
            return row["generator"] == "toy-high" or row["id"] == "s0_test0__toy-low"
        return row["generator"] == "toy-low" and row["utterance"] in ("s0_test0", "s1_test1")

    by_generator = measure_reproducibility(make_context(dataset, is_wrong)).by_generator
    low = by_generator["toy-low"]
    assert (low.utterances, low.pairs, low.drop, low.probability_drop) == pytest.approx((9, 18, 1 / 9, 0.7 / 9))
    assert by_generator["toy-mid"].drop == 0
    assert by_generator["toy-high"] is None
    assert "None of" in measure_reproducibility(make_context(dataset, lambda *_: True)).not_run


def test_drops_by_condition_and_generator(dataset):
    def is_wrong(config, row):
        if config == "default":
            return row["id"] == "s0_test0__toy-low"
        return config == "mp3-32" or (config, row["generator"]) == ("bd-10", "toy-mid")

    probe = measure_imperceptible(make_context(dataset, is_wrong))
    drop, rows = probe.conditions["bd-10"], dataset.table("bd-10", "test").to_pandas()
    assert (drop.drop, drop.probability_drop) == pytest.approx((9 / 30, 0.7 * 9 / 30))
    assert drop.spread == pytest.approx(np.std([-0.1, 1, 0], ddof=1))
    assert (drop.stoi, drop.transparent_share) == pytest.approx((rows["stoi"].mean(), rows["transparent"].mean()))
    passing = rows[rows["transparent"]]
    lost, gained = sum(passing["generator"] == "toy-mid"), sum(passing["source_id"] == "s0_test0__toy-low")
    assert drop.transparent.drop == pytest.approx((lost - gained) / len(passing))
    mid, low = drop.by_generator["toy-mid"], drop.by_generator["toy-low"]
    assert (mid.lost, mid.gained, mid.p_value, mid.holm_p_value) == pytest.approx((10, 0, 2 / 2**10, 9 * 2 / 2**10))
    assert (low.lost, low.gained, low.p_value) == (0, 1, 1)

    assert len({failure.id for failure in probe.failures} & set(passing["id"])) == 6  # and so none from a channel
    assert {(failure.generator, failure.prediction) for failure in probe.failures} == {("toy-mid", "toy-high")}
    finding = describe_imperceptible(probe)
    assert "On the clips of bd-10 that pass the gate, accuracy falls" in finding
    assert "toy-mid loses 100.0 points, and the loss is significant for 1 of the 3" in finding


def test_findings_report_zero_drop_and_missing_predictions(dataset):
    finding = describe_imperceptible(measure_imperceptible(make_context(dataset)))
    assert finding.startswith("Inconclusive.")
    assert "is unchanged in all 10 utterances" in finding
    probe = measure_imperceptible(make_context(dataset, excluded_configs=["bd-10", "hf-30"]))
    assert probe.left_out == ["bd-10", "hf-30"]
    assert describe_imperceptible(probe).startswith("Inconclusive. No condition here")
    assert "no predictions" in describe_perceptible(
        measure_perceptible(make_context(dataset, excluded_configs=["emotion"]))
    )


def test_emotions_pair_with_neutral_within_a_repeat(dataset):
    def is_wrong(config, row):
        if config != "emotion" or row["generator"] != "toy-mid":
            return False
        return row["emotion"] == "angry" or (row["emotion"] == "sad" and int(row["utterance"][-1]) <= row["repeat"])

    probe = measure_perceptible(make_context(dataset, is_wrong))
    drops = probe.by_generator["toy-mid"].by_emotion
    assert drops["sad"].drop_by_repeat == [0.25, 0.5]
    assert drops["sad"].t_test.p_value == pytest.approx(ttest_rel([1, 1], [0.75, 0.5]).pvalue)
    assert drops["angry"].t_test.outcome == "the same change in every repeat"
    assert drops["happy"].t_test.outcome == "no change in any repeat"
    assert set(probe.by_generator["toy-mid"].recogniser_accuracy.values()) == {None}
    assert probe.by_generator["toy-mid"].residuals["neutral"].distance_db == 0
    finding = describe_perceptible(probe)
    assert finding.startswith("Inconclusive. Under the prosody control, accuracy falls by 22.9 points")
    assert "100.0 points (toy-mid, angry)" in finding
    assert "emotion" not in finding


def test_negative_drop_is_reported_as_a_rise(dataset):
    probe = measure_perceptible(make_context(dataset, lambda config, row: row.get("emotion") == "neutral"))
    assert "rises by 100.0 points" in describe_perceptible(probe)


def test_recognizer_accuracy_ignores_null_predictions():
    rows = pd.DataFrame({"emotion": ["sad"] * 3 + ["angry"], "recognised_emotion": ["sad", "happy", None, None]})
    assert _compute_recognizer_accuracy(rows) == {"sad": 0.5, "angry": None}


@given(st.lists(st.integers(-10, 10), min_size=1, max_size=6))
def test_t_test_has_a_p_value_or_a_skip_reason(lost):
    test = run_paired_t_test([count / 10 for count in lost])
    assert (test.outcome == "tested") == (len(set(lost)) > 1) == (test.p_value is not None)


def test_grad_cam_prefers_all_three_pairings_and_then_correct_clips():
    rows = pd.DataFrame(
        [("a1", "a", "Hello.", 0), ("a2", "a", "Bye.", 0), ("a3", "a", "Yes.", 1), ("b1", "b", "hello", 1)],
        columns=["utterance", "speaker", "text", "correct"],
    )
    assert select_utterances(rows) == {ANCHOR: "a1", OTHER_CONTENT: "a3", OTHER_SPEAKER: "b1"}
    assert set(select_utterances(rows.assign(text=None))) == {ANCHOR, OTHER_CONTENT}


def test_table_escapes_text_in_latex_and_csv(tmp_path):
    columns = [Column("Name", "text"), Column("Drop, %", "percent"), Column("Interval", "interval")]
    Table("A_b", columns, [[r"=\input{x} & 5%", -0.12345, (0.1, 0.2)], ["b", None, None]]).write(tmp_path, "t")
    assert r"=\textbackslash{}input\{x\} \& 5\% & $-$12.3 & 10.0 to 20.0 \\" in (tmp_path / "t.tex").read_text()
    assert (tmp_path / "t.csv").read_text().splitlines()[1:] == [r"'=\input{x} & 5%,-12.345,10.0,20.0", "b,,,"]
