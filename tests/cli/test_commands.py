import json
import subprocess
import sys

import pytest

from fpdiag.core import open_dataset
from support.corpora import make_vctk, write_recipe
from support.models import save_classifier

REPORT_IMPORTS_SCRIPT = """
import sys
from fpdiag.cli.main import main
try:
    main()
finally:
    print(*(name for name in ("numpy", "torch") if name in sys.modules), file=sys.stderr)
"""


def list_heavy_imports(*arguments):
    command = [sys.executable, "-c", REPORT_IMPORTS_SCRIPT, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stderr.split("\n")[-2].split()


@pytest.fixture(scope="module")
def completed_run(fpdiag, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("run")
    recognizer = save_classifier(output_directory / "emotions", ["neu", "hap", "sad", "ang"])
    tables = f"[emotion]\nrepeats = 2\nrecogniser = '{recognizer}'\n[architectures]\nresidual = {{}}"
    corpus = make_vctk(output_directory / "corpus", utterances_per_speaker=10, seconds=1.2)
    report = fpdiag(
        "run", write_recipe(output_directory, tables=tables), "--corpus", corpus, "--out", output_directory, "--json"
    ).stdout
    return output_directory, json.loads(report)


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_global_options_import_neither_numpy_nor_torch(option):
    assert list_heavy_imports(option) == []


def test_run_builds_trains_and_ranks(completed_run):
    output_directory, report = completed_run
    assert list(report["submissions"]) == ["shortcut", "residual"]
    assert report["submissions"]["residual"]["tracks"]["clean"]["accuracy"] == 1
    assert report["site"] == str(output_directory / "runs/hums/site/index.html")
    assert "Self-reported" not in (output_directory / "runs/hums/site/leaderboard.md").read_text()
    assert (output_directory / "runs/hums/reports/residual/report.html").is_file()


def test_emotion_recognizer_labels_every_row_and_its_local_path_is_not_stored(completed_run):
    dataset = open_dataset(completed_run[0] / "fpdiag/hums")
    emotions = dataset.table("emotion", "test_ood")["recognised_emotion"].to_pylist()
    assert emotions
    assert set(emotions) <= {"neutral", "happy", "sad", "angry"}
    assert dataset.manifest.emotion_recogniser == "emotions"


def test_submit_to_a_directory_requires_verification(completed_run, fpdiag, tmp_path):
    output_directory, _ = completed_run
    submit = [
        "submit",
        output_directory / "runs/hums/results/residual",
        "--dataset",
        output_directory / "fpdiag/hums",
        "--to",
        tmp_path,
    ]
    entry = tmp_path / json.loads(fpdiag(*submit, "--json").stdout)["path"]
    assert sorted(path.name for path in entry.glob("[!.]*")) == ["predictions.parquet", "result.json"]
    result = json.loads((entry / "result.json").read_text())
    result["tracks"]["clean"]["accuracy"] = 0.5
    (entry / "result.json").write_text(json.dumps(result))
    assert "does not verify" in fpdiag("submit", entry, *submit[2:], status=2).stderr


def test_commands_that_run_no_model_do_not_import_torch(completed_run, tmp_path):
    output_directory, _ = completed_run
    dataset, results = output_directory / "fpdiag/hums", output_directory / "runs/hums/results"
    for arguments in (
        ["generators"],
        [
            "build",
            output_directory / "hums.toml",
            "--corpus",
            output_directory / "corpus",
            "--out",
            output_directory,
            "--plan",
        ],
        ["build", output_directory / "hums.toml", "--corpus", output_directory / "corpus", "--out", output_directory],
        ["verify", dataset],
        ["verify", results / "residual", "--dataset", dataset],
        ["submit", results / "residual", "--dataset", dataset, "--to", tmp_path],
        ["listen", "make", "--dataset", dataset, "--out", tmp_path / "listening"],
        [
            "perturb",
            next((output_directory / "corpus").rglob("*.flac")),
            "-c",
            "bd-10",
            "--out",
            tmp_path / "perturbed",
        ],
        ["score", results / "residual/predictions.parquet", "--dataset", dataset, "--out", tmp_path / "scored"],
        ["leaderboard", results, "--dataset", dataset, "--out", tmp_path / "site"],
    ):
        assert list_heavy_imports(*arguments) == ["numpy"], arguments
