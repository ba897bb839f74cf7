"""Requires a Slurm cluster that accepts your jobs and whose nodes can access pytest's temporary directory."""

import json
import shutil
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fpdiag.benchmark.scoring.predictions import get_probabilities, read_predictions
from fpdiag.benchmark.submissions.attacks import read_attack_results
from fpdiag.builder import build
from fpdiag.builder.machine import Machine
from fpdiag.core import FpdiagError
from support.corpora import format_hum_generator, make_vctk, write_audio, write_recipe
from support.datasets import LABELS
from support.modules import write_repository

pytestmark = [pytest.mark.upstream, pytest.mark.skipif(not shutil.which("sbatch"), reason="needs Slurm")]

SLURM = Machine(slurm={"gpus": 0, "cpus": 1, "memory_gb": 0, "minutes": 10, "clips_per_job": 9})


def test_a_preempted_array_gives_the_local_builds_shards(tmp_path, monkeypatch):
    corpus = make_vctk(tmp_path / "corpus")
    recipe = write_recipe(
        tmp_path, [format_hum_generator("low", 1500, ", seconds = 0.5"), format_hum_generator("high", 5000)]
    )
    local = build(recipe, corpus, tmp_path / "local")

    calls = tmp_path / "calls"
    calls.touch()
    monkeypatch.setenv("CALLS", str(calls))
    with ThreadPoolExecutor() as executor:
        future = executor.submit(build, recipe, corpus, tmp_path / "cluster", machine=SLURM)
        while calls.read_text().count("\n") < 3 and not future.done():
            time.sleep(0.05)
        log_directory = tmp_path / "cluster" / ".fpdiag-cache" / "slurm"
        task_id = next(path for path in log_directory.glob("*_log.out") if path.stat().st_size).name.removesuffix(
            "_0_log.out"
        )
        subprocess.run(
            ["scancel", "--signal=USR2", task_id], check=True
        )  # the signal that Slurm sends before preemption
        cluster = future.result()
    assert "Requeued job" in (log_directory / f"{task_id}_0_log.out").read_text()
    assert cluster.manifest == local.manifest
    assert sum(count - 1 for count in Counter(calls.read_text().splitlines()).values()) <= 1


@pytest.fixture
def machine_file(tmp_path):
    """`device` names a GPU, which neither the login node nor a task with `gpus = 0` may require."""
    path = tmp_path / "machine.toml"
    path.write_text(
        'device = "cuda"\n[slurm]\ngpus = 0\ncpus = 1\nmemory_gb = 0\nminutes = 10\nclips_per_job = 15\n'
        'jobs_at_once = 2\nsetup = ["echo setup has run"]\n'
    )
    return path


def count_tasks(log_directory):
    return sum("setup has run" in path.read_text() for path in log_directory.glob("*_log.out"))


def test_import_equals_the_local_import(fpdiag, machine_file, tmp_path):
    for index in range(20):
        write_audio(tmp_path / "source" / f"generator{index % 2}" / f"clip{index}.wav")
    arguments = ["import", tmp_path / "source", "--name", "mine", "--condition", "bd-10", "--out"]
    fpdiag(*arguments, tmp_path / "local", "--workers", 1)
    fpdiag(*arguments, tmp_path / "cluster", "--machine", machine_file)
    local, cluster = (
        json.loads((tmp_path / name / "fpdiag/mine/manifest.json").read_text()) for name in ("local", "cluster")
    )
    assert cluster == local
    assert count_tasks(tmp_path / "cluster" / ".fpdiag-cache" / "slurm") == 4  # 2 condition the clips, 2 measure them


def test_evaluate_and_attack_equal_the_local_results(fpdiag, machine_file, toy_dataset, tmp_path):
    factory, checkpoint = write_repository(tmp_path / "repository")
    model = [factory, "--checkpoint", checkpoint, "--labels", ",".join(LABELS), "--dataset", toy_dataset]
    local, cluster = tmp_path / "local", tmp_path / "cluster"
    local_options = [*model, "--out", local, "--device", "cpu", "--workers", 1]
    cluster_options = [*model, "--out", cluster, "--machine", machine_file]

    fpdiag("evaluate", *local_options)
    fpdiag("evaluate", *cluster_options, "--only", "default")
    assert "predicted again" not in fpdiag("evaluate", *cluster_options).stderr
    assert count_tasks(cluster / ".slurm") == 4
    expected, actual = (read_predictions(directory, LABELS) for directory in (local, cluster))
    assert actual["prediction"].equals(expected["prediction"])
    np.testing.assert_allclose(get_probabilities(actual, LABELS), get_probabilities(expected, LABELS), atol=1e-6)

    for options in (local_options, cluster_options):
        fpdiag("attack", *options, "--queries", 4, "--clips", 2)
    assert count_tasks(cluster / ".slurm") == 6
    assert read_attack_results(cluster) == read_attack_results(local)


def test_a_rejected_job_raises_an_error_with_the_cause(tmp_path):
    machine = Machine(slurm=SLURM.slurm.model_copy(update={"partition": "no-such-partition"}))
    with pytest.raises(FpdiagError, match=r"Slurm: .*partition"):
        build(write_recipe(tmp_path), make_vctk(tmp_path / "corpus"), tmp_path, machine=machine)
