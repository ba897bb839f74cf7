import json
import shutil
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import submitit
from typer.testing import CliRunner

from fpdiag.benchmark import evaluate, mark_reproduced, run_attack, submit, verify_submission
from fpdiag.benchmark.adaptive.search import SEARCH_VERSION
from fpdiag.benchmark.evaluation.attacks import replay as attack_replay
from fpdiag.benchmark.evaluation.attacks import rerun as attack_rerun
from fpdiag.benchmark.evaluation.attacks import tasks as attack_tasks
from fpdiag.benchmark.leaderboards.reproductions import read_reproductions
from fpdiag.benchmark.scoring.ground_truth import GroundTruth
from fpdiag.benchmark.scoring.predictions import read_predictions
from fpdiag.benchmark.submissions.attacks import attach_attacks, read_attack_results
from fpdiag.benchmark.submissions.rescoring import read_submission
from fpdiag.builder.execution import slurm as slurm_runner
from fpdiag.builder.quality.strict import StrictGate
from fpdiag.cli.main import app
from fpdiag.core import FpdiagError, open_dataset
from fpdiag.core.audio.band_change import BandChangeMeter
from fpdiag.core.runtime import device
from fpdiag.core.schemas.adaptive import ClipAttack
from support.attacked_models import FragileNet, compute_logits
from support.datasets import LABELS
from support.fake_attacks import add_fake_runs, make_fake_run
from support.imported_datasets import ORIGINAL_LABELS, make_imported_dataset
from support.modules import write_onnx_model
from support.submissions import copy_edited_dataset, edit_json, make_fake_submission

RUNTIME = {"device": "cpu", "workers": 1}
RANKED_SIZE = {"queries": 4, "clips": 12}


class BandGate:
    """The strict gate's cheapest check alone."""

    can_measure = True

    def __init__(self, clean, *_):
        self.meter = BandChangeMeter(clean)

    def passes(self, perturbed, tolerance=0):
        return self.meter.measure(perturbed).limit_ratio <= 1 + tolerance


def set_gate(monkeypatch, gate):
    for module in (attack_tasks, attack_replay):
        monkeypatch.setattr(module, "StrictGate", gate)


@pytest.fixture(autouse=True)
def band_gate(monkeypatch):
    set_gate(monkeypatch, BandGate)


@pytest.fixture(scope="module")
def dataset(toy_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("attacked") / "toy"
    return copy_edited_dataset(toy_dataset, directory, lambda manifest: manifest.update(recipe={"attack": RANKED_SIZE}))


@pytest.fixture(scope="module")
def ranked_directory(dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("ranked")
    with pytest.MonkeyPatch.context() as monkeypatch:
        set_gate(monkeypatch, BandGate)
        run_attack(FragileNet(), dataset, directory, name="fragile", augmentation=["none"], **RUNTIME)
    return directory


@pytest.fixture
def directory(ranked_directory, tmp_path):
    return shutil.copytree(ranked_directory, tmp_path / "results" / "fragile")


def forge_clips(directory, dataset, edit_clip):
    """Edit each clip's result, and update every score and hash to match."""
    (run,) = read_attack_results(directory).runs
    run = run.model_copy(update={"clips": [edit_clip(clip) for clip in run.clips]})
    ground_truth, predictions = GroundTruth(open_dataset(dataset)), read_predictions(directory, LABELS)
    attach_attacks(directory, read_submission(directory), ground_truth, predictions, [run]).write(
        directory / "result.json"
    )


def test_attack_creates_a_ranked_submission_that_is_reproduced_and_submitted(dataset, directory, tmp_path):
    submission = read_submission(directory)
    track = submission.tracks.adaptive
    assert (track.unranked_reason, track.clips, submission.tracks.transparent) == (None, 12, None)
    assert track.clean_accuracy >= track.accuracy_by_queries[1] > track.accuracy_by_queries[4]
    assert track.accuracy == pytest.approx(sum(track.accuracy_by_queries.values()) / 2)
    options = {"model": FragileNet(), "sample": 4, "attack_clips": 3, "seed": 0, **RUNTIME}
    result = mark_reproduced(directory.parent, directory, dataset, **options)
    assert (result.problems, result.rerun.attack.clips) == ([], 3)
    assert read_reproductions(directory.parent).find_rerun(submission)
    entry = tmp_path / submit(directory, tmp_path, dataset).path
    assert (entry / "attacks.json").read_bytes() == (directory / "attacks.json").read_bytes()


def test_verify_rejects_edited_scores_and_results(dataset, directory):
    edit_json(directory / "result.json", lambda result: result["tracks"]["adaptive"].update(accuracy=1.0))
    assert "tracks.adaptive.accuracy is 1 and should be" in verify_submission(directory, dataset).problems[0]
    edit_json(directory / "attacks.json", lambda results: results["runs"][0]["clips"].reverse())
    assert "is not the file that result.json was computed from" in verify_submission(directory, dataset).problems[0]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"seed": 0, "curves": {"equalization": [-12] * 4 + [12] * 4}}, "fail the strict gate"),
        ({"seed": 0}, "does not give the stored wrong answer"),
        ({"seed": -1}, "is not valid"),
    ],
)
def test_verify_rejects_forged_successes(dataset, directory, parameters, message):
    forge_clips(
        directory, dataset, lambda clip: clip.model_copy(update={"parameters": parameters}) if clip.lost_at else clip
    )
    result = verify_submission(directory, dataset, rerun=True, model=FragileNet(), sample=1, attack_clips=0, **RUNTIME)
    assert message in result.problems[0]


def test_verify_rejects_lost_clips_that_are_declared_unmeasurable(dataset, directory):
    first_id = read_attack_results(directory).runs[0].successes[0].id
    forge_clips(directory, dataset, lambda c: ClipAttack(id=c.id, measurable=False) if c.id == first_id else c)
    assert read_submission(directory).tracks.adaptive.unmeasurable_clips == 1
    assert f"can measure {first_id}" in verify_submission(directory, dataset).problems[0]


def test_verify_rejects_an_omitted_clean_error_and_a_later_search_version(dataset, tmp_path):
    ground_truth = GroundTruth(open_dataset(dataset))
    honest_run = make_fake_run(ground_truth, [0])
    make_fake_submission(tmp_path, ground_truth, misclassified_ids=[honest_run.clips[0].id])

    def list_problems(run):
        add_fake_runs(tmp_path, ground_truth, run)
        return " ".join(verify_submission(tmp_path, dataset).problems)

    assert list_problems(honest_run) == ""
    assert f"on the clean clips {honest_run.clips[0].id}." in list_problems(make_fake_run(ground_truth))
    assert "Upgrade fpdiag" in list_problems(make_fake_run(ground_truth, [0], search_version=SEARCH_VERSION + 1))


def test_rerun_rejects_omitted_successes_and_the_mark_covers_them(dataset, directory, monkeypatch):
    monkeypatch.setattr(attack_rerun, "RERUN_ALPHA", 0.1)  # 12 clips can hardly reach 0.001
    options = {"model": FragileNet(), "sample": 1, "seed": 0, **RUNTIME}
    assert mark_reproduced(directory.parent, directory, dataset, attack_clips=0, **options).ok
    forge_clips(
        directory, dataset, lambda clip: ClipAttack(id=clip.id, margins=clip.margins[:1]) if clip.lost_at else clip
    )
    assert verify_submission(directory, dataset).ok
    assert read_reproductions(directory.parent).find_rerun(read_submission(directory)) is None
    (problem,) = verify_submission(directory, dataset, rerun=True, **options).problems
    assert f"the submission claims {read_submission(directory).tracks.adaptive.clean_accuracy:.1%}" in problem


def test_other_attacks_and_evaluate_keep_the_ranked_result(dataset, directory):
    expected, model = read_submission(directory), FragileNet()
    for settings in ({"target": "Toy-High"}, {"strategy": "random"}, {"seed": 1}):
        run_attack(model, dataset, directory, queries=1, clips=2, **settings, **RUNTIME)
    submission = run_attack(model, dataset, directory, clips=13, **RUNTIME)
    assert (submission.tracks.adaptive, submission.model) == (expected.tracks.adaptive, expected.model)
    assert [track.clips for track in submission.other_attacks if track.unranked_reason] == [2, 2, 2, 13]
    assert "toy-high" not in submission.other_attacks[0].by_generator
    evaluated = evaluate(model, dataset, directory, name="fragile", only="channel", **RUNTIME)
    assert (evaluated.tracks.adaptive, evaluated.attacks_sha256) == (
        expected.tracks.adaptive,
        submission.attacks_sha256,
    )
    assert verify_submission(directory, dataset).ok


@pytest.mark.parametrize("change", ["weights", "attribute"])
def test_evaluate_drops_the_attack_on_a_changed_model(dataset, directory, change):
    model = FragileNet(5.01 if change == "weights" else 5.0)
    model.scale = 1 if change == "weights" else 3
    submission = evaluate(model, dataset, directory, name="fragile", only="default", **RUNTIME)
    assert (submission.tracks.adaptive, submission.attacks_sha256) == (None, None)
    assert not (directory / "attacks.json").exists()


def test_attack_repeats_the_search_and_evaluation_of_a_changed_module(dataset, directory):
    model = FragileNet()
    model.scale = 3
    before = read_attack_results(directory).runs[0].clips[0].margins[0]
    submission = run_attack(model, dataset, directory, clips=1, **RUNTIME)
    (run,) = read_attack_results(directory).runs
    assert run.clips[0].margins[0] == pytest.approx(3 * before, abs=1e-4)
    assert submission.tracks.adaptive.clips == 1


def test_interrupted_attack_resumes_to_the_same_result(dataset, directory):
    expected, model = (directory / "attacks.json").read_bytes(), FragileNet()
    for path in sorted(directory.glob(".attack/*/*.json"))[:4]:
        path.write_text("{")
    (directory / "attacks.json").unlink()
    model.max_clip_count = 12
    with pytest.raises(KeyboardInterrupt):
        run_attack(model, dataset, directory, **RUNTIME)
    model.clip_count, model.max_clip_count = 0, 4 * 16
    run_attack(model, dataset, directory, **RUNTIME)
    assert (directory / "attacks.json").read_bytes() == expected


def test_function_that_returns_names_is_unranked_on_an_imported_dataset(tmp_path):
    def predict_name(waveform):
        return ORIGINAL_LABELS[compute_logits(waveform, 0).argmax()]

    dataset = make_imported_dataset(tmp_path / "imported", real=False, unknown=False, sample=1, train=1, test=2)
    track = run_attack(predict_name, dataset, tmp_path / "result", queries=4, clips=3).tracks.adaptive
    assert "hides its scores" in track.unranked_reason
    edit_json(tmp_path / "result/result.json", lambda result: result["tracks"]["adaptive"].update(unranked_reason=None))
    result = verify_submission(tmp_path / "result", dataset)
    assert result.notes == [f"The adaptive track is not ranked: {track.unranked_reason}."]
    assert result.submission.tracks.adaptive == track


def test_command_gives_one_result_locally_and_on_slurm(dataset, tmp_path, monkeypatch):
    pool = SimpleNamespace(map=map, shutdown=lambda: None)
    monkeypatch.setattr(slurm_runner, "WorkerPool", lambda *_, **__: nullcontext(pool))
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(submitit, "SlurmExecutor", lambda directory, **_: submitit.DebugExecutor(directory))
    (tmp_path / "machine.toml").write_text("[slurm]\ncpus = 2\n")
    arguments = [
        "attack",
        write_onnx_model(tmp_path / "tones.onnx"),
        "--labels",
        ",".join(LABELS),
        "--dataset",
        dataset,
    ]
    arguments += ["--queries", 2, "--clips", 3, "--device", "cpu", "--workers", 1, "--out"]
    outputs = [
        CliRunner().invoke(app, list(map(str, arguments + extra)), catch_exceptions=False).stdout
        for extra in ([tmp_path / "local"], [tmp_path / "array", "--machine", tmp_path / "machine.toml", "--json"])
    ]
    assert "Not ranked: toy ranks attacks of 4 queries on 12 clips." in outputs[0]
    assert json.loads(outputs[1])["tracks"]["adaptive"]["accuracy_by_queries"] == {"1": 1, "2": 1}
    assert read_attack_results(tmp_path / "local") == read_attack_results(tmp_path / "array")

    monkeypatch.setattr(device, "_probe_gpus", dict)  # resuming on a login node without a GPU
    options = {"labels": LABELS, "device": "cuda", "machine": tmp_path / "machine.toml"}
    run_attack(tmp_path / "tones.onnx", dataset, tmp_path / "array", queries=2, clips=3, **options)
    assert read_attack_results(tmp_path / "local") == read_attack_results(tmp_path / "array")


def test_successes_pass_the_whole_strict_gate(dataset, tmp_path, monkeypatch):
    set_gate(monkeypatch, StrictGate)
    run_attack(FragileNet(), dataset, tmp_path, queries=8, clips=4, **RUNTIME)
    assert read_attack_results(tmp_path).runs[0].successes
    assert verify_submission(tmp_path, dataset).problems == []


@pytest.mark.parametrize(("workers", "expected"), [(None, 8), (3, 3)])
def test_workers_share_gpus(monkeypatch, workers, expected):
    monkeypatch.setattr(attack_tasks, "cpu_count", lambda: 32)
    source = SimpleNamespace(select_devices=lambda *_: ["cuda:0", "cuda:1"])
    model = SimpleNamespace(source=source, runtime=SimpleNamespace(device="auto", workers=workers))
    assert attack_tasks.select_attack_devices(model, 100) == (["cuda:0", "cuda:1"] * 4)[:expected]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"queries": 0}, "from 1 to 1,024"),
        ({"clips": 10**6}, "from 1 to 10,000"),
        ({"seed": -1}, "0 or more"),
        ({"target": "toy-hi"}, "toy-high"),
        ({"strategy": "randon"}, "random"),
    ],
)
def test_invalid_settings_are_refused_before_anything_is_written(dataset, tmp_path, settings, message):
    with pytest.raises(FpdiagError, match=message):
        run_attack("absent", dataset, tmp_path / "result", **settings)
    assert not (tmp_path / "result").exists()
