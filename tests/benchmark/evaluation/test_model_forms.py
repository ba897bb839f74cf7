import csv
import json
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import submitit
import torch
from typer.testing import CliRunner

from fpdiag.attribution import load_attributor
from fpdiag.benchmark import evaluate, mark_reproduced
from fpdiag.benchmark.diagnosis.probes.grad_cam import GradCam
from fpdiag.benchmark.evaluation import slurm
from fpdiag.benchmark.scoring.predictions import get_probabilities, read_predictions
from fpdiag.builder.execution import slurm as slurm_runner
from fpdiag.cli.main import app
from fpdiag.core.errors import FpdiagError
from fpdiag.core.runtime import device
from support.datasets import CUE_HERTZ, LABELS, make_voiced_signal
from support.modules import create_module, write_onnx_model, write_repository

OPTIONS = {"labels": LABELS, "device": "cpu", "workers": 1}


def run_command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def read_probabilities(directory):
    return get_probabilities(read_predictions(directory, LABELS), LABELS)


def record_batch_sizes(module):
    sizes = []
    module.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    return sizes


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the default exporter needs onnxscript
def test_a_module_and_its_onnx_export_become_reproduced_ranked_entries(toy_dataset, tmp_path):
    factory, checkpoint = write_repository(tmp_path / "repository")
    onnx_path, results = tmp_path / "tones.onnx", tmp_path / "results"
    module = load_attributor(factory, checkpoint=checkpoint, labels=LABELS, device="cpu").model
    axes = {"waveforms": {0: "batch", 1: "samples"}}
    torch.onnx.export(module, torch.zeros(1, 8000), onnx_path, input_names=list(axes), dynamic_axes=axes, dynamo=False)
    flags = ["--dataset", toy_dataset, "--labels", ",".join(LABELS), "--device", "cpu", "--workers", 1]
    for name, model in {"module": [factory, "--checkpoint", checkpoint], "export": [onnx_path]}.items():
        run_command("evaluate", *model, *flags, "--out", results / name, "--name", name, "--augmentation", "none")
        report = run_command("verify", results / name, "--model", *model, *flags, "--mark", results, "--sample", 20)
        assert report["rerun"]["disagreements"] == 0
    first, second = (read_predictions(results / name, LABELS) for name in ("module", "export"))
    assert first["prediction"].equals(second["prediction"])
    np.testing.assert_allclose(get_probabilities(first, LABELS), get_probabilities(second, LABELS), atol=1e-4)
    run_command("leaderboard", results, "--dataset", toy_dataset, "--out", tmp_path / "board")
    with (tmp_path / "board/leaderboard.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {(row["model"], row["rank"]) for row in rows} == {("module", "1"), ("export", "1")}, rows[0]


def test_a_module_in_memory_is_batched_resumed_and_rerun_from_its_checkpoint(toy_dataset, tmp_path):
    module, out = create_module(), tmp_path / "results/tones"
    sizes = record_batch_sizes(module)
    submission = evaluate(module, toy_dataset, out, **OPTIONS)
    assert (submission.tracks.clean.accuracy, max(sizes) > 3) == (1, True)
    sizes.clear()
    assert evaluate(module, toy_dataset, out, **OPTIONS) == submission
    assert sum(sizes) < 25  # of 177 rows
    factory, checkpoint = write_repository(tmp_path / "repository")
    assert mark_reproduced(out.parent, out, toy_dataset, model=factory, checkpoint=checkpoint, sample=10, **OPTIONS).ok


def test_predictions_are_not_reused_after_an_attribute_changes(toy_dataset, tmp_path):
    module = create_module()
    evaluate(module, toy_dataset, tmp_path, only=["default"], **OPTIONS)
    module.gain.zero_()
    evaluate(module, toy_dataset, tmp_path, only=["default"], **OPTIONS)
    np.testing.assert_allclose(read_probabilities(tmp_path), 1 / 3)


def test_a_permuted_label_order_is_reported(toy_dataset, tmp_path, capsys):
    evaluate(create_module(), toy_dataset, tmp_path, only=["default"], **OPTIONS | {"labels": LABELS[::-1]})
    assert "would be 100.0% after relabeling" in capsys.readouterr().err


@pytest.fixture
def in_process_slurm(monkeypatch):
    pool = SimpleNamespace(map=map, shutdown=lambda: None)
    monkeypatch.setattr(slurm_runner, "WorkerPool", lambda *_, **__: nullcontext(pool))
    monkeypatch.setattr(slurm, "list_slurm_problems", list)
    monkeypatch.setattr(submitit, "SlurmExecutor", lambda directory, **_: submitit.DebugExecutor(directory))


@pytest.mark.usefixtures("in_process_slurm")
def test_a_module_resumes_on_a_login_node_without_a_gpu(toy_dataset, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(device, "_probe_gpus", dict)
    factory, checkpoint = write_repository(tmp_path / "repository")
    (machine := tmp_path / "machine.toml").write_text('device = "cuda"\n[slurm]\ncpus = 1\n')
    options = {"checkpoint": checkpoint, "labels": LABELS, "machine": machine}
    evaluate(factory, toy_dataset, tmp_path / "result", only=["default"], **options)
    assert evaluate(factory, toy_dataset, tmp_path / "result", **options).tracks.transparent
    assert "predicted again" not in capsys.readouterr().err


@pytest.mark.usefixtures("in_process_slurm")
def test_a_slurm_array_resumes_into_the_same_cache(toy_dataset, tmp_path, monkeypatch):
    machine, model = tmp_path / "machine.toml", write_onnx_model(tmp_path / "tones.onnx")
    machine.write_text("[slurm]\ncpus = 2\nclips_per_job = 60\n")
    score_in_worker, scored_ids = slurm.score_in_worker, []

    def score_until_preempted(loader, clips):
        for row in score_in_worker(loader, clips):
            scored_ids.append(row[0])
            yield row
            if len(scored_ids) == 70:
                raise FpdiagError("preempted")

    monkeypatch.setattr(slurm, "score_in_worker", score_until_preempted)
    with pytest.raises(FpdiagError, match="preempted"):
        evaluate(model, toy_dataset, tmp_path / "array", machine=machine, **OPTIONS)
    evaluate(model, toy_dataset, tmp_path / "array", machine=machine, **OPTIONS)
    assert len(scored_ids) == len(set(scored_ids)) == 177
    evaluate(model, toy_dataset, tmp_path / "local", **OPTIONS)
    np.testing.assert_allclose(*(read_probabilities(tmp_path / name) for name in ("array", "local")), atol=1e-5)
    assert (
        len({frozenset(path.name for path in tmp_path.glob(f"{name}/.journal/*")) for name in ("array", "local")}) == 1
    )
    with pytest.raises(FpdiagError, match="Slurm jobs cannot load"):
        evaluate(create_module(), toy_dataset, tmp_path / "memory", machine=machine, **OPTIONS)


def test_grad_cam_on_a_named_layer_marks_the_tone():
    module = create_module()
    attributor = load_attributor(module, labels=LABELS, input_samples=16000, device="cpu")
    clip = make_voiced_signal(0, 1) / 10
    clip[9600:12800] += 0.3 * np.sin(np.arange(3200) * 2 * np.pi * CUE_HERTZ[LABELS[0]] / 16000)
    grad_cam = GradCam.from_attributor(attributor, "filters")
    assert 58 <= grad_cam(clip, [0]).argmax() <= 82
    assert module.training
    assert module.filters.weight.requires_grad
    for name, message in {"head": "no axis that follows time", "filter": "Did you mean 'filters'"}.items():
        with pytest.raises(FpdiagError, match=message):
            GradCam.from_attributor(attributor, name)
