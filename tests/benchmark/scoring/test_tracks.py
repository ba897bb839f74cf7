import pytest

from fpdiag.benchmark.scoring.ground_truth import CLEAN_SPLIT, GroundTruth, list_scored_splits
from fpdiag.benchmark.scoring.tracks import Scorer
from fpdiag.core.dataset import open_dataset
from fpdiag.core.schemas.manifest import SplitId
from support.submissions import copy_edited_dataset, make_fake_predictions


def make_scorer(ground_truth, incorrect_ids=(), excluded_config=None, transform=lambda predictions: predictions):
    split_ids = [
        split_id for split_id in list_scored_splits(ground_truth.manifest) if split_id.config != excluded_config
    ]
    return Scorer(ground_truth, transform(make_fake_predictions(ground_truth, incorrect_ids, split_ids)), split_ids)


def select_variants(ground_truth, config, passing):
    return ground_truth[SplitId(config=config, split="test")].rows.query(f"transparent == {passing}")


def test_only_variants_that_pass_the_gate_count_in_transparent(ground_truth):
    audible = select_variants(ground_truth, "bd-10", False)["id"]
    track = make_scorer(ground_truth, audible).score_tracks().transparent
    assert len(audible) > 0
    assert track.accuracy == 1
    assert track.by_condition["bd-10"].accuracy == pytest.approx(1 - len(audible) / 18)
    assert make_scorer(
        ground_truth, select_variants(ground_truth, "bd-10", True)["id"][:2]
    ).score_tracks().transparent.accuracy == pytest.approx(16 / 18)


def test_clip_with_several_incorrect_variants_counts_once(ground_truth):
    pairs = select_variants(ground_truth, "bd-10", True).merge(
        select_variants(ground_truth, "hf-30", True), on="source_id"
    )
    failing_twice, clean_only = pairs.iloc[0], pairs.iloc[1]
    tracks = make_scorer(
        ground_truth, [failing_twice["id_x"], failing_twice["id_y"], clean_only["source_id"]]
    ).score_tracks()
    assert (tracks.transparent.accuracy, tracks.clean.accuracy) == pytest.approx((16 / 18, 17 / 18))
    assert tracks.transparent.target_probability == pytest.approx((16 * 0.8 + 2 * 0.1) / 18)
    assert (tracks.channel.accuracy, tracks.ood.accuracy) == (1, 1)


def test_gate_coverage_by_generator(ground_truth):
    passing = sum(
        (select_variants(ground_truth, name, True)["generator"] == "toy-mid").sum() for name in ("bd-10", "hf-30")
    )
    assert make_scorer(ground_truth).score_tracks().transparent.gate_coverage["toy-mid"] == pytest.approx(passing / 12)


def test_scores_by_generator_and_speaker(ground_truth):
    clean = make_scorer(ground_truth, ["s0_test0__toy-high", "s0_test2__toy-high"]).score_tracks().clean
    assert clean.by_generator["toy-high"].accuracy == pytest.approx(4 / 6)
    assert clean.by_generator["toy-low"].macro_f1 == pytest.approx(12 / 14)  # it has the two false positives
    assert {name: scores.accuracy for name, scores in clean.by_speaker.items()} == pytest.approx({"s0": 7 / 9, "s1": 1})
    assert (clean.speaker_preserving.clips, clean.speaker_preserving.accuracy) == (12, 1)
    assert clean.confusion["toy-high"] == {"toy-low": 2, "toy-high": 4}


def test_emotion_is_paired_with_neutral_within_a_repeat(ground_truth):
    incorrect_ids = ["s9_test_ood0__toy-low__sad-0", "s9_test_ood1__toy-low__sad-1", "s9_test_ood2__toy-mid__neutral-0"]
    emotion = make_scorer(ground_truth, incorrect_ids).score_tracks().emotion
    assert (emotion.pairs, emotion.drop) == (36, pytest.approx((2 - 3) / 36))
    assert emotion.by_emotion["sad"].drop == pytest.approx((2 - 1) / 12)
    assert emotion.by_generator["toy-low"].drop == pytest.approx(2 / 18)


def test_open_set_records_its_score_source(ground_truth):
    fallback = make_scorer(ground_truth).score_tracks().open_set
    assert (fallback.score, fallback.unknown.auroc, fallback.real.auroc) == ("one minus the top probability", 1, 1)
    explicit = make_scorer(
        ground_truth, transform=lambda rows: rows.assign(unknown_score=1.0 * rows.index.str.endswith("real"))
    )
    explicit = explicit.score_tracks().open_set
    assert (explicit.score, explicit.unknown.auroc, explicit.real.auroc) == ("unknown_score", 0.5, 1)


def test_probability_metrics_are_null_without_probabilities(ground_truth):
    scorer = make_scorer(ground_truth, transform=lambda rows: rows[["prediction"]])
    assert list(scorer.get_skip_reasons()) == ["open_set"]
    assert (scorer.score_tracks().clean.target_probability, scorer.score_tracks().clean.calibration_error) == (
        None,
        None,
    )


def test_track_with_a_missing_split_is_not_scored(ground_truth, toy_dataset, tmp_path):
    unpredicted = make_scorer(ground_truth, excluded_config="hf-30")
    assert unpredicted.get_skip_reasons() == {"transparent": "not predicted: hf-30/test"}
    assert unpredicted.score_tracks().transparent is None
    directory = copy_edited_dataset(toy_dataset, tmp_path / "toy", lambda manifest: manifest["configs"].pop("hf-30"))
    assert make_scorer(GroundTruth(open_dataset(directory))).get_skip_reasons() == {
        "transparent": "not built: hf-30/test"
    }


def test_a_dataset_can_be_out_of_domain_as_a_whole(toy_dataset, tmp_path):
    directory = copy_edited_dataset(
        toy_dataset, tmp_path / "toy", lambda manifest: manifest.update(tracks={"ood": [CLEAN_SPLIT.model_dump()]})
    )
    scorer = make_scorer(GroundTruth(open_dataset(directory)))
    assert (scorer.score_tracks().clean, scorer.score_tracks().ood.clips, scorer.get_skip_reasons()) == (None, 18, {})
