import sys

import pandas as pd
import pytest

from fpdiag.benchmark.evaluation.import_predictions import read_prediction_table, score
from fpdiag.benchmark.leaderboards.ranking import are_operators_unseen
from fpdiag.benchmark.scoring.ground_truth import CLEAN_SPLIT
from fpdiag.benchmark.submissions.storage import apply_declared_metadata
from fpdiag.core.errors import FpdiagError
from fpdiag.core.schemas.manifest import SplitId
from fpdiag.core.schemas.submission import ModelRecord
from support.datasets import LABELS
from support.submissions import make_fake_predictions


@pytest.fixture
def table(ground_truth):
    return make_fake_predictions(ground_truth, ["s0_test0__toy-low"], [CLEAN_SPLIT]).reset_index()


def write_nested_json(table, path):
    probabilities = table.iloc[:, 2:].set_axis(LABELS, axis="columns").to_dict("records")
    table[["id", "prediction"]].assign(probabilities=probabilities).to_json(path, orient="records", lines=True)


WRITERS = {
    "csv with an index": lambda table, path: table.to_csv(path),
    "shuffled tsv": lambda table, path: table.sample(frac=1, random_state=0).to_csv(path, sep="\t", index=False),
    "european": lambda table, path: table.rename(columns=str.upper).to_csv(
        path, sep=";", decimal=",", encoding="utf-16"
    ),
    "bare labels": lambda table, path: table.rename(columns=lambda name: name.removeprefix("p_")).to_csv(path),
    "spaces": lambda table, path: table.to_csv(path, sep=" ", index=False),
    "aligned columns": lambda table, path: path.write_text(table.to_string(index=False)),
    "probabilities only": lambda table, path: table.drop(columns="prediction").to_csv(path),
    "probabilities only, with spaces": lambda table, path: table.drop(columns="prediction").to_csv(
        path, sep=" ", index=False
    ),
    "nested json": write_nested_json,
    "parquet with an index": lambda table, path: table.set_index("id").to_parquet(path),
}


@pytest.mark.parametrize("file_format", WRITERS)
def test_every_format_gives_the_same_scores(table, toy_dataset, tmp_path, file_format):
    WRITERS[file_format](table, tmp_path / "external.txt")
    submission = score(tmp_path / "external.txt", toy_dataset, tmp_path / "out")
    clean = submission.tracks.clean
    assert (clean.accuracy, clean.target_probability) == pytest.approx((17 / 18, (17 * 0.8 + 0.1) / 18))
    assert (submission.model.name, submission.not_run["ood"]) == ("external", "not predicted: default/test_ood")


def edit_first_row(**values):
    return lambda table: pd.concat([table[:1].assign(**values), table[1:]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table[1:], "lacks 1 of the 18 ids of default/test: s0_test0__toy-low"),
        (lambda table: pd.concat([table, table[:1]]), "repeated ids: s0_test0__toy-low"),
        (lambda table: pd.concat([table, table[:1].assign(id="x")]), "ids that are not in toy: 'x'"),
        (lambda table: table.assign(id=table["id"] + ".flac"), "ids that are not in toy"),
        (lambda table: table.drop(columns="p_toy-mid"), "no label for toy-mid"),
        (lambda table: table.set_axis(["id", "prediction", "p_0", "p_1", "p_2"], axis=1), "No generator is called '0'"),
        (lambda table: table[["id", "prediction"]].rename(columns={"prediction": "guess"}), "no column prediction"),
        (edit_first_row(prediction="melgan"), "No generator is called 'melgan'"),
        (edit_first_row(prediction=""), "no prediction on line 2"),
        (edit_first_row(prediction="toy-high"), "not the most probable generator"),
        (edit_first_row(**{"p_toy-low": -0.1}), "outside 0 to 1"),
        (edit_first_row(**{"p_toy-low": 0.5}), "do not add up to 1"),
        (edit_first_row(**{"p_toy-low": None}), "missing probabilities"),
        (edit_first_row(**{"p_toy-low": "high"}), "line 2: 'high' in the column p_toy-low is not a number"),
        (edit_first_row(unknown_score=1.0), "no finite unknown_score"),
    ],
)
def test_invalid_tables_are_rejected_with_examples(table, toy_dataset, tmp_path, change, message):
    change(table).to_csv(tmp_path / "external.csv", index=False)
    with pytest.raises(FpdiagError, match=message):
        score(tmp_path / "external.csv", toy_dataset, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_label_map_covers_predictions_and_columns(table, toy_dataset, tmp_path):
    table.replace({"toy-low": "A01"}).rename(columns={"p_toy-low": "prob_A01"}).to_csv(tmp_path / "external.csv")
    clean = score(tmp_path / "external.csv", toy_dataset, tmp_path / "out", label_map={"A01": "toy-low"}).tracks.clean
    assert (clean.accuracy, clean.by_generator["toy-low"].target_probability) == pytest.approx((17 / 18, 4.1 / 6))


def test_command_ignores_train_rows_and_does_not_import_torch(fpdiag, ground_truth, toy_dataset, tmp_path, monkeypatch):
    split_ids = [CLEAN_SPLIT, SplitId(config="default", split="train")]
    make_fake_predictions(ground_truth, (), split_ids)[["prediction"]].to_csv(tmp_path / "external.csv")
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    completed = fpdiag("score", tmp_path / "external.csv", "--dataset", toy_dataset, "--out", tmp_path / "out")
    assert all(text in completed.stdout for text in ("the directory", "100.0", "transparent: not run"))
    imported = {line.rpartition("|")[2].strip() for line in completed.stderr.splitlines()}
    assert ("pandas" in imported, "torch" in imported) == (True, False)
    assert len(pd.read_parquet(tmp_path / "out/predictions.parquet")) == 18


def test_table_without_a_header_is_refused(table, toy_dataset, tmp_path):
    table.to_csv(tmp_path / "external.csv", index=False, header=False)
    with pytest.raises(FpdiagError, match=r"has no header .* such as 'id,prediction'"):
        score(tmp_path / "external.csv", toy_dataset, tmp_path / "out")


@pytest.mark.parametrize(
    ("extra_generator", "prediction", "probabilities", "expected"),
    [
        (None, "toy-high", [0.6, 0.2, 0.1, 0.1], None),
        (None, "extra", [0.6, 0.2, 0.1, 0.1], None),
        (None, "toy-mid", [0.2, 0.1, 0.1, 0.6], None),
        (None, "extra", [0.1, 0.2, 0.1, 0.6], "toy-mid"),
        (None, "toy-mid", [0.1, 0.2, 0.1, 0.6], "toy-mid"),
        (None, "toy-mid", [0.4, 0.4, 0.1, 0.1], "toy-mid"),
        ("toy-mid", "toy-high", [0.4, 0.25, 0.1, 0.25], None),
        ("toy-mid", "toy-low", [0.4, 0.25, 0.1, 0.25], "toy-mid"),
        ("toy-mid", "toy-mid", [0.4, 0.25, 0.1, 0.25], "toy-mid"),
    ],
)
def test_predictions_must_agree_with_merged_or_dropped_labels(
    tmp_path, extra_generator, prediction, probabilities, expected
):
    path = tmp_path / "external.csv"
    row = ",".join(map(str, probabilities))
    path.write_text(f"id,prediction,p_toy-low,p_toy-mid,p_toy-high,p_extra\na,{prediction},{row}\n")
    if expected is None:
        with pytest.raises(FpdiagError, match="not the most probable generator, for: a"):
            read_prediction_table(path, LABELS, {"extra": extra_generator})
    else:
        assert read_prediction_table(path, LABELS, {"extra": extra_generator})["prediction"].tolist() == [expected]


@pytest.mark.parametrize(
    ("augmentation", "expected", "is_unseen"),
    [
        (["hf-30 bd-10"], ["hf-30", "bd-10"], False),
        (["hf-30;bd-10"], ["hf-30", "bd-10"], False),
        ("NF-30 + bd", ["nf-30", "bd"], False),
        (["nf-30 pn-0.3", "es"], ["nf-30", "pn-0.3", "es"], True),
        (["nf-30 and noise"], ["nf-30 and noise"], False),
        ([""], None, False),
        (" , ", None, False),
        (["None"], [], True),
        ([], [], True),
    ],
)
def test_declared_augmentation(ground_truth, augmentation, expected, is_unseen):
    model = apply_declared_metadata(ModelRecord(name="mine"), None, None, augmentation)
    assert (model.augmentation, are_operators_unseen(model, [ground_truth.manifest])) == (expected, is_unseen)


def test_stored_list_of_conditions_in_one_item_is_split(ground_truth):
    assert not are_operators_unseen(ModelRecord(name="mine", augmentation=["nf-30 bd-10"]), [ground_truth.manifest])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "shortcut"}, "reserved for models from `fpdiag train shortcut`"),
        ({"name": " Short\u200bcut!"}, "reserved"),
        ({"name": "WavLM_AASIST"}, "reserved"),
        ({"name": "caf\udce9"}, "name .* is not valid UTF-8"),
        ({"training_data": ["caf\udce9"]}, "training_data .* is not valid UTF-8"),
        ({"label_map": "caf\udce9=none"}, "label map entry .* is not valid UTF-8"),
    ],
)
def test_invalid_metadata_is_refused(table, toy_dataset, tmp_path, options, message):
    table.to_csv(tmp_path / "external.csv")
    with pytest.raises(FpdiagError, match=message):
        score(tmp_path / "external.csv", toy_dataset, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_default_name_is_distinguished_from_a_baseline(table, toy_dataset, tmp_path):
    table.to_csv(tmp_path / "rawnet2.csv")
    assert score(tmp_path / "rawnet2.csv", toy_dataset, tmp_path / "out").model.name == "rawnet2 (not the baseline)"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems require file names to be valid Unicode")
def test_paths_need_not_be_utf8_when_a_name_is_given(table, toy_dataset, tmp_path):
    path, output_directory = tmp_path / "caf\udce9.parquet", tmp_path / "caf\udce9"
    path.write_bytes(table.to_parquet())
    with pytest.raises(FpdiagError, match="not valid UTF-8"):
        score(path, toy_dataset, output_directory)
    assert score(path, toy_dataset, output_directory, name="mine").tracks.clean.accuracy == pytest.approx(17 / 18)
