import pytest

from fpdiag.benchmark import verify_submission
from fpdiag.benchmark.rendering.formatting import iter_main_metrics
from fpdiag.benchmark.scoring.ground_truth import GroundTruth, list_scored_splits
from fpdiag.benchmark.scoring.tracks import Scorer
from fpdiag.core.dataset import open_dataset
from fpdiag.core.schemas.manifest import SplitId
from support.submissions import copy_edited_dataset, edit_json, make_fake_predictions, make_fake_submission


@pytest.fixture(scope="module")
def family_dataset(toy_dataset, tmp_path_factory):
    def add_family(manifest):
        for generator in manifest["generators"][:2]:
            generator["family"] = "tones"

    return copy_edited_dataset(toy_dataset, tmp_path_factory.mktemp("families") / "toy", add_family)


def test_family_and_within_family_accuracy(family_dataset, tmp_path):
    # An error predicts the next generator: toy-low's stays in the family, and toy-mid's and toy-high's leave theirs.
    errors = ["s0_test0__toy-low", "s1_test1__toy-low", "s0_test0__toy-mid", "s0_test0__toy-high"]
    tracks = make_fake_submission(tmp_path, GroundTruth(open_dataset(family_dataset)), errors).tracks
    family, within = tracks.clean.families.family, tracks.clean.families.within_family
    assert (family.accuracy, within.clips, within.accuracy) == pytest.approx((16 / 18, 11, 9 / 11))
    assert within.accuracy_interval[0] < 9 / 11 < within.accuracy_interval[1]
    measures = [metric.measure for metric in iter_main_metrics(tracks) if metric.track == "clean"]
    assert measures == ["accuracy", "family accuracy", "within-family accuracy"]


def test_transparent_family_accuracy_counts_every_passing_variant(family_dataset):
    ground_truth = GroundTruth(open_dataset(family_dataset))
    rows = ground_truth[SplitId(config="bd-10", split="test")].rows
    variant = rows.query("transparent and generator == 'toy-low'").iloc[0]
    predictions = make_fake_predictions(ground_truth, [variant["source_id"]])
    # Not the worst variant by target probability, but the only one outside the family.
    predictions.loc[variant["id"]] = ["toy-high", 0.3, 0.2, 0.5]
    tracks = Scorer(ground_truth, predictions, list_scored_splits(ground_truth.manifest)).score_tracks()
    assert (tracks.clean.families.family.accuracy, tracks.transparent.families.family.accuracy) == (1, 17 / 18)


def test_a_submission_stays_valid_when_the_dataset_gains_families(ground_truth, family_dataset, tmp_path):
    assert make_fake_submission(tmp_path, ground_truth).tracks.clean.families is None
    result = verify_submission(tmp_path, family_dataset)
    assert (result.problems, "other families" in result.notes[0]) == ([], True)


@pytest.mark.parametrize(("version", "value", "is_valid"), [(1, None, True), (1, 0.5, False), (2, None, False)])
def test_only_format_1_may_omit_balanced_accuracy(ground_truth, toy_dataset, tmp_path, version, value, is_valid):
    make_fake_submission(tmp_path, ground_truth)
    edit_json(tmp_path / "result.json", lambda record: record.update(format=version))
    edit_json(tmp_path / "result.json", lambda record: record["tracks"]["clean"].update(balanced_accuracy=value))
    assert verify_submission(tmp_path, toy_dataset).ok == is_valid
