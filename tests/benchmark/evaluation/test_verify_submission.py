import json

import numpy as np
import pytest

from fpdiag.benchmark.evaluation.evaluate import evaluate
from fpdiag.benchmark.evaluation.verify_submission import verify_submission
from fpdiag.benchmark.leaderboards.reproductions import mark_reproduced, read_reproductions
from fpdiag.benchmark.scoring.ground_truth import CLEAN_SPLIT, list_scored_splits
from fpdiag.benchmark.scoring.predictions import read_predictions
from fpdiag.benchmark.submissions.storage import write_submission
from fpdiag.core.audio.waveform import hash_samples
from fpdiag.core.errors import FpdiagError
from support.submissions import classify_tones, copy_edited_dataset, edit_json, make_fake_submission, save_model


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (
            lambda record: record["tracks"]["clean"].update(accuracy=1.0),
            "tracks.clean.accuracy is 1 and should be 0.944",
        ),
        (lambda record: record["tracks"]["ood"].update(accuracy_interval=[0.9, 1]), "tracks.ood.accuracy_interval.0"),
        (
            lambda record: record["tracks"]["clean"]["confusion"]["toy-low"].pop("toy-mid"),
            "toy-mid is absent and should be 1",
        ),
        (lambda record: record["tracks"].update(channel=None), "tracks.channel is absent and should be scored"),
        (lambda record: record["dataset"]["content_hashes"].update({"bd-10/test": "0"}), "hashes of bd-10/test differ"),
        (lambda record: record["dataset"]["content_hashes"].pop("bd-10/test"), "ids outside the splits"),
        (lambda record: record.update(predictions_sha256="0"), "is not the file"),
        (lambda record: record.update(scoring_version=0), "version 0 of the rules"),
        (lambda record: record.update(reproduced=True), "reproduced: Extra inputs"),
    ],
)
def test_edited_result_fails_verification(ground_truth, toy_dataset, tmp_path, edit, problem):
    make_fake_submission(tmp_path, ground_truth, ["s0_test0__toy-low"])
    edit_json(tmp_path / "result.json", edit)
    [message] = verify_submission(tmp_path, toy_dataset).problems
    assert problem in message


def test_the_command_exits_1_when_a_check_fails(fpdiag, ground_truth, toy_dataset, tmp_path):
    make_fake_submission(tmp_path / "entry", ground_truth)
    (tmp_path / "entry/predictions.parquet").write_bytes(b"PAR1 cut short")
    report = json.loads(fpdiag("verify", tmp_path / "entry", "--dataset", toy_dataset, "--json", status=1).stdout)
    assert (report["ok"], "damaged" in report["problems"][0]) == (False, True)
    assert "no manifest.json or result.json" in fpdiag("verify", tmp_path, status=2).stderr


def test_submission_stays_valid_when_a_track_gains_a_split(ground_truth, toy_dataset, tmp_path):
    make_fake_submission(
        tmp_path / "entry", ground_truth, split_ids=list_scored_splits(ground_truth.manifest, ["transparent"])
    )
    added = {"config": "mp3-32", "split": "test"}
    grown = copy_edited_dataset(
        toy_dataset, tmp_path / "toy", lambda record: record["tracks"]["transparent"].append(added)
    )
    result = verify_submission(tmp_path / "entry", grown)
    assert result.ok
    assert "transparent figures leave out mp3-32/test" in result.notes[0]


@pytest.fixture
def evaluate_entry(fake_model, toy_dataset, tmp_path):
    """Return a function that evaluates `network.classify`, and returns the submission and a rerun function."""
    model, directory = save_model(tmp_path / "tones"), tmp_path / "results/tones"

    def rerun():
        return mark_reproduced(tmp_path / "results", directory, toy_dataset, model=model, seed=0)

    return lambda: (evaluate(model, toy_dataset, directory, only=["transparent"]), rerun)


def test_valid_submission_is_marked_and_the_model_receives_no_ids(evaluate_entry, fake_model, tmp_path):
    submission, rerun = evaluate_entry()
    fake_model.clip_ids.clear()
    result = rerun()
    assert (result.problems, result.rerun.clips, result.rerun.fresh_clips) == ([], 63, 36)
    assert fake_model.clip_ids == [str(rank) for rank in range(99)]
    assert read_reproductions(tmp_path / "results").find_rerun(submission) == result.rerun

    fake_model.classify = lambda waveform: [1.0, 0.0, 0.0]
    assert not rerun().ok
    assert read_reproductions(tmp_path / "results").marks == []


def test_predictions_copied_from_the_labels_fail_the_rerun(
    evaluate_entry, fake_model, ground_truth, toy_dataset, tmp_path
):
    fake_model.classify = lambda waveform: [0.334, 0.333, 0.333]  # every prediction is a near tie
    submission, rerun = evaluate_entry()
    directory = tmp_path / "results/tones"
    rows = read_predictions(directory, ground_truth.labels).loc[ground_truth[CLEAN_SPLIT].ids, []]
    forged = rows.assign(prediction=ground_truth[CLEAN_SPLIT].rows["generator"].to_numpy())
    write_submission(directory, ground_truth, forged, [CLEAN_SPLIT], submission.model, {})
    assert verify_submission(directory, toy_dataset).ok
    assert "another prediction for 12 of 18" in rerun().problems[0]


def test_model_that_memorized_the_test_audio_fails(evaluate_entry, fake_model, ground_truth):
    clips = (
        clip
        for split_id in list_scored_splits(ground_truth.manifest)
        for clip in ground_truth.dataset.read_clips(split_id.config, split_id.split)
    )
    memory = {hash_samples(clip.decode()): classify_tones(clip.decode()) for clip in clips}
    fake_model.classify = lambda waveform: memory.get(hash_samples(waveform), np.array([0.4, 0.3, 0.3]))
    submission, rerun = evaluate_entry()
    [problem] = rerun().problems
    assert submission.tracks.transparent.accuracy == 1
    assert "memorized" in problem


def test_rerun_checks_the_declared_model_metadata(evaluate_entry, toy_dataset, tmp_path):
    _, rerun = evaluate_entry()
    edit_json(tmp_path / "results/tones/result.json", lambda record: record["model"].update(architecture="shortcut"))
    save_model(tmp_path / "tones", "swapped")
    assert [problem.split()[4] for problem in rerun().problems] == ["weights_hash", "architecture"]
    with pytest.raises(FpdiagError, match="Pass its location with --model"):
        verify_submission(tmp_path / "results/tones", toy_dataset, rerun=True)


def test_a_rerun_never_imports_a_plugin_operator(fake_model, toy_dataset, tmp_path):
    (tmp_path / "ops.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    plugin = {"implementation": f"{tmp_path}/ops.py:Hiss", "provenance": {}}
    record = {"operator": {"operator": "hiss", "level": 1}, "plugin": plugin}
    dataset = copy_edited_dataset(
        toy_dataset, tmp_path / "toy", lambda manifest: manifest["conditions"].update({"hf-30": record})
    )
    evaluate(model := save_model(tmp_path / "tones"), dataset, tmp_path / "entry", only=["transparent"])
    result = verify_submission(tmp_path / "entry", dataset, rerun=True, model=model, seed=0)
    assert (result.problems, result.rerun.clips, result.rerun.fresh_clips) == ([], 63, 18)
    assert "No fresh variants of hf-30" in result.notes[0]
    assert not (tmp_path / "imported").exists()
