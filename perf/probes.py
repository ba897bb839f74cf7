"""One whole `fpdiag diagnose`, imports included, given a submission."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from perf.ratio import Ratio, time_call

ARCHITECTURE = "w2vbert-mlp"


def measure(dataset: Path, corpus: Path) -> list[Ratio]:
    """Uses the models and the submission that `fpdiag run` left beside the dataset."""
    run = dataset.resolve().parents[1] / "runs" / dataset.resolve().name
    submission = run / "results" / ARCHITECTURE
    tracks = json.loads((submission / "result.json").read_text())["tracks"]
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "fpdiag.cli", "diagnose", run / "models" / ARCHITECTURE, "--json"]
        command += ["--dataset", dataset, "--out", out, "--submission", submission]
        command += ["--baseline", run / "models" / "shortcut"]
        elapsed, stdout = time_call(lambda: subprocess.check_output(command))
    report = json.loads(stdout)
    test = report["existence"]["accuracy"]["test"]["model"]
    if abs(test["accuracy"] - tracks["clean"]["accuracy"]) > 1e-9:
        raise AssertionError("The report's accuracy is not the submission's.")
    conditions = len(report["imperceptible"].get("conditions", []))
    note = f"{test['clips']} test clips, {conditions} conditions; the target is 180 s"
    return [Ratio(f"diagnose {ARCHITECTURE}, given a submission", None, elapsed, note=note)]
