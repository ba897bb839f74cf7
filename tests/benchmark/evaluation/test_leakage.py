import json
import shutil

import pytest

from fpdiag.attribution import train
from fpdiag.benchmark import evaluate, verify_submission
from fpdiag.benchmark.evaluation import evaluate as evaluation
from fpdiag.builder import build
from fpdiag.core import FpdiagError, open_dataset
from fpdiag.core.training_rows import find_leaked_rows, record_training_rows
from support.corpora import make_vctk, write_recipe

CPU = {"device": "cpu", "workers": 1}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return make_vctk(tmp_path_factory.mktemp("corpus"), utterances_per_speaker=12)


def build_with_seed(directory, corpus, seed):
    return open_dataset(
        build(write_recipe(directory, top_level_toml=f"seed = {seed}"), corpus, directory, workers=1).path
    )


@pytest.fixture(scope="module")
def original(tmp_path_factory, corpus):
    return build_with_seed(tmp_path_factory.mktemp("original"), corpus, 0)


@pytest.fixture(scope="module")
def reseeded(tmp_path_factory, corpus):
    return build_with_seed(tmp_path_factory.mktemp("reseeded"), corpus, 1)


@pytest.fixture(scope="module")
def model(tmp_path_factory, original):
    return train("shortcut", original, tmp_path_factory.mktemp("model"), **CPU).folder


def test_leaked_rows_are_the_test_rows_of_training_utterances(original, reseeded):
    training_rows = record_training_rows(original)
    utterances = set(original.table("default", "train")["utterance"].to_pylist())
    tables = [reseeded.table(config, split) for config in ("default", "reference") for split in ("test", "test_ood")]
    expected = {row["id"] for table in tables for row in table.to_pylist() if row["utterance"] in utterances}
    assert expected
    assert set(find_leaked_rows(training_rows, reseeded)) == expected
    assert find_leaked_rows(training_rows, original) == []


def test_renamed_recordings_are_found_by_their_samples(original, corpus, tmp_path):
    renamed = shutil.copytree(corpus, tmp_path / "corpus")
    for path in [path for path in renamed.rglob("*_0*") if path.is_file()]:
        path.rename(path.with_name(path.name.replace("_0", "_1")))
    leaked_ids = find_leaked_rows(record_training_rows(original), build_with_seed(tmp_path, renamed, 1))
    assert leaked_ids
    assert all(row_id.endswith("__real") for row_id in leaked_ids)


def test_evaluate_refuses_a_rebuild_that_moved_training_rows_to_test(model, reseeded, tmp_path, fpdiag):
    with pytest.raises(FpdiagError, match=r"trained on the utterance or the audio of \d+ test rows"):
        evaluate(model, reseeded, tmp_path / "out", **CPU)
    completed = fpdiag("evaluate", model, "--dataset", reseeded.location.name, "--out", tmp_path / "out", status=2)
    assert "test rows of hums" in completed.stderr
    assert not (tmp_path / "out").exists()


def test_rerun_fails_a_submission_that_skipped_the_check(model, reseeded, tmp_path, monkeypatch, fake_model):
    fake_model.classify = lambda waveform: [0.9, 0.1]
    monkeypatch.setattr(evaluation, "list_leakage_problems", lambda *_: [])
    evaluate(model, reseeded, tmp_path, **CPU)
    (problem,) = verify_submission(tmp_path, reseeded, rerun=True, model=model, **CPU).problems
    assert "test rows of hums" in problem


def test_format_1_model_is_refused_on_another_build_of_its_dataset(model, reseeded, tmp_path):
    config_path = shutil.copytree(model, tmp_path / "model") / "config.json"
    config = json.loads(config_path.read_text())
    del config["fpdiag"]["training_rows"]
    config_path.write_text(json.dumps(config))
    with pytest.raises(FpdiagError, match="another build of hums"):
        evaluate(config_path.parent, reseeded, tmp_path / "out", **CPU)
