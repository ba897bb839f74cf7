"""The first entry for given weights keeps its rank, name and baseline tag, and a bad entry affects no other."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fpdiag.benchmark.evaluation.evaluate import evaluate
from fpdiag.benchmark.evaluation.rerun import Rerun
from fpdiag.benchmark.leaderboards.reproductions import (
    REPRODUCTIONS_FILE,
    ReproductionIndex,
    ReproductionRecord,
    SubmissionIdentity,
    mark_reproduced,
    read_reproductions,
)
from fpdiag.benchmark.leaderboards.site import leaderboard
from fpdiag.benchmark.leaderboards.submit import submit
from fpdiag.core.errors import FpdiagError
from support.submissions import edit_json, make_fake_submission, save_model

RERUN = Rerun(seed=0, clips=1, disagreements=0, fresh_clips=0, fresh_accuracy=None, claimed_accuracy=None)


def test_first_marked_entry_keeps_rank_name_and_baseline_tag(ground_truth, toy_dataset, tmp_path):
    results = tmp_path / "results"
    shortcut = {"architecture": "shortcut", "weights_hash": "first"}
    marked = [
        make_fake_submission(results / "shortcut", ground_truth, ["s0_test0__toy-low"], **shortcut),
        make_fake_submission(results / "acme", ground_truth, ["s0_test0__toy-low"], name="Acme detector", **shortcut),
        make_fake_submission(
            results / "retrained", ground_truth, name="Shortcut", architecture="shortcut", weights_hash="second"
        ),
    ]
    ReproductionIndex(
        marks=[ReproductionRecord(claim=SubmissionIdentity.from_submission(item), rerun=RERUN) for item in marked]
    ).write(results / REPRODUCTIONS_FILE)
    make_fake_submission(results / "table", ground_truth, name="shortcut", weights_hash=None)
    board = leaderboard(results, toy_dataset, tmp_path / "site")
    assert {entry.primary_result.directory: (entry.name, entry.rank) for entry in board.entries} == {
        "shortcut": ("shortcut", 1),
        "retrained": ("Shortcut (second)", 1),
        "table": ("shortcut (not the baseline)", None),
    }
    assert board.baseline.primary_result.directory == "shortcut"
    assert [item.folder for item in board.excluded] == ["acme"]


def test_copied_weights_are_neither_submitted_nor_marked(fake_model, toy_dataset, tmp_path):
    results = tmp_path / "results"
    models = {name: save_model(tmp_path / name, weights=name) for name in ("first", "second")}

    def mark_entry(directory, model_name):
        return mark_reproduced(results, results / directory, toy_dataset, model=models[model_name], sample=4, seed=0)

    for name, model in models.items():
        evaluate(model, toy_dataset, results / name, only=["clean"])
        assert mark_entry(name, name).ok
    evaluate(models["first"], toy_dataset, tmp_path / "acme", name="Acme detector", only=["clean"])
    with pytest.raises(FpdiagError, match="under the name 'first'"):
        submit(tmp_path / "acme", results, toy_dataset)
    shutil.copytree(tmp_path / "acme", results / "acme")
    with pytest.raises(FpdiagError, match="under the name 'first'"):
        mark_entry("acme", "first")
    assert mark_entry("first", "first").ok
    assert [mark.claim.model.name for mark in read_reproductions(results).marks] == ["first", "second"]

    shutil.rmtree(results / "first")
    assert mark_entry("acme", "first").ok


def test_oversized_and_undecodable_submissions_are_excluded(ground_truth, toy_dataset, tmp_path):
    results = tmp_path / "results"
    for name in ("valid", "many-rows", "long-ids", "surrogate"):
        make_fake_submission(results / name, ground_truth)
    for name, row_count, id_length in (("many-rows", 1_900_000, 2_000), ("long-ids", 100, 500_000)):
        ids = pa.DictionaryArray.from_arrays(np.zeros(row_count, np.int32), ["x" * id_length])
        options = {"compression": "zstd", "store_schema": False, "write_statistics": False}
        pq.write_table(pa.table({"id": ids, "prediction": ids}), results / name / "predictions.parquet", **options)
    edit_json(results / "surrogate/result.json", lambda result: result["model"].update(name="caf\udce9"))
    board = leaderboard(results, toy_dataset, tmp_path / "site")
    reasons = {item.folder: item.reason for item in board.excluded}
    assert [entry.name for entry in board.entries] == ["valid"]
    assert "1,900,000 rows, over the limit" in reasons["many-rows"]
    assert "MB when decoded" in reasons["long-ids"]
    assert "not valid UTF-8" in reasons["surrogate"]
