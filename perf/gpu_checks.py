"""The checks of `perf.gpu`. Each returns a summary, or raises."""

import json
import runpy
import shutil
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from fpdiag.attribution import convert_model, load_attributor, train
from fpdiag.attribution.architectures import parse_options
from fpdiag.attribution.models.base import WINDOW_SAMPLES
from fpdiag.attribution.training.model_spec import resolve_model_spec
from fpdiag.attribution.training.train import run_on_single_gpu
from fpdiag.attribution.training.trainer import run_trainer
from fpdiag.benchmark import diagnose, evaluate, run_attack, verify_submission
from fpdiag.benchmark.scoring.predictions import get_probabilities, read_predictions
from fpdiag.builder.quality.asr import load_transcriber
from fpdiag.builder.quality.gate import measure_clean, measure_variants
from fpdiag.builder.quality.wer import compute_wer
from fpdiag.core import open_dataset
from fpdiag.core.runtime.device import select_devices
from fpdiag.core.runtime.pool import WorkerPool, get_worker_device
from perf.gpu_workspace import Workspace, run_python
from perf.stand_ins import NAMES

CONDITIONS = ["bd-10", "pp-0.4", "pn-0.3", "mp3-32", "phone"]
TOLERANCE = 1e-4
# By step: the architecture, its backbone's role, and options.
TRAINING_RUNS = {
    "shortcut": ("shortcut", None, {}),
    "residual": ("residual", None, {}),
    "w2vbert-mlp": ("w2vbert-mlp", "w2vbert", {"epochs": 5}),
    "robust": ("robust", "w2vbert", {"epochs": 5}),
    "rawnet2": ("rawnet2", None, {"epochs": 2}),
    "wavlm-aasist": ("wavlm-aasist", "wavlm", {"epochs": 2}),
    "wav2vec2-aasist": ("wav2vec2-aasist", "wav2vec2", {"epochs": 1, "fine_tune": True, "bf16": True}),
    "w2vbert-fine-tuned": ("w2vbert-mlp", "w2vbert", {"epochs": 1, "fine_tune": True, "bf16": True}),
}

_PLAIN_MODULE = """
import torch

def build():
    layers = [torch.nn.Unflatten(1, (1, -1)), torch.nn.Conv1d(1, 64, 400, 160), torch.nn.ReLU()]
    return torch.nn.Sequential(*layers, torch.nn.AdaptiveAvgPool1d(1), torch.nn.Flatten(), torch.nn.Linear(64, 10))
"""


def check_auto_device(workspace: Workspace) -> str:
    devices = select_devices("auto")
    assert devices == [f"cuda:{index}" for index in range(torch.cuda.device_count())], devices
    with WorkerPool(devices) as pool:
        (worker_device,) = pool.map(lambda _: str(torch.ones(1, device=get_worker_device()).device), [None])
    model_device = load_attributor(workspace.directory / "classifier").model.device
    assert worker_device in devices, worker_device
    assert model_device.type == "cuda", model_device
    return f"selects {', '.join(devices)}"


def check_build(workspace: Workspace) -> str:
    workspace.build_study("small", 50, CONDITIONS, workers_per_gpu=2)
    run_python("-m", "fpdiag.cli", "verify", workspace.get_dataset_path())
    return f"{len(CONDITIONS)} conditions gated by two workers per GPU; `verify` passes"


def check_gate(workspace: Workspace) -> str:
    """Measure stored variants again on the CPU, and compare transcripts, which a WER could hide."""
    dataset = open_dataset(workspace.get_dataset_path())
    gate = workspace.get_gate()
    rows = [dataset.table(name, "test").to_pylist()[::11] for name in ["default", *CONDITIONS]]
    differences, transcript_errors = [], []
    for clip_rows in zip(*rows, strict=True):
        clean, *variants = (
            next(iter(dataset.read_clips(name, "test", [row["id"]]))).decode()
            for name, row in zip(["default", *CONDITIONS], clip_rows, strict=True)
        )
        clean_scores = measure_clean(clean, None, gate, "cpu")
        results = measure_variants(clean, clean_scores, variants, None, gate, "cpu")
        for row, scores in zip(clip_rows[1:], results, strict=True):
            assert row["transparent"] == scores.transparent, row["id"]
            differences += [abs(row[name] - getattr(scores, name)) for name in ("stoi", "dnsmos", "delta_dnsmos")]
        transcripts = (load_transcriber(gate.recogniser, device, "en")(variants) for device in ("cpu", "cuda:0"))
        transcript_errors += [compute_wer(*pair) for pair in zip(*transcripts, strict=True)]
    assert max(differences) < 1e-3, max(differences)
    assert np.mean(transcript_errors) < 0.005, transcript_errors
    return (
        f"{len(transcript_errors)} variants have the CPU's verdicts, with STOI and DNSMOS within "
        f"{max(differences):.0e}; {np.count_nonzero(transcript_errors)} transcripts differ"
    )


def _train_model(workspace: Workspace, name: str) -> Path:
    architecture, role, options = TRAINING_RUNS[name]
    options = options | ({"backbone": workspace.get_model(role)} if role else {})
    return train(
        architecture, workspace.get_dataset_path(), workspace.directory / name / "model", options=options
    ).folder


def check_architecture(workspace: Workspace, name: str) -> str:
    """Train and evaluate on the GPU. Then rerun the submission on the CPU, and compare it with single clips."""
    dataset, submission = open_dataset(workspace.get_dataset_path()), workspace.directory / name / "submission"
    shutil.rmtree(workspace.directory / name, ignore_errors=True)
    model = _train_model(workspace, name)
    evaluate(model, dataset, submission)
    result = verify_submission(submission, dataset, rerun=True, model=model, sample=20, device="cpu", workers=2)
    assert result.ok, result.problems
    clips = [
        clip for config in ("default", "phone") for clip in islice(dataset.read_clips(config, "test"), 0, None, 11)
    ]
    actual = get_probabilities(read_predictions(submission, NAMES).loc[[clip.id for clip in clips]], NAMES)
    differences = {}
    for device in ("cuda:0", "cpu"):
        attributor = load_attributor(model, device=device)
        expected = np.concatenate([attributor.predict([clip.decode()], apply_conditioning=False) for clip in clips])
        differences[device] = np.abs(actual - expected).max()
    assert differences["cuda:0"] < TOLERANCE, differences  # processors round differently, which the rerun allows for
    return (
        f"trained, evaluated, and reproduced on the CPU; {len(clips)} single clips within "
        f"{differences['cuda:0']:.0e} on the GPU and {differences['cpu']:.0e} on the CPU"
    )


def check_plain_module(workspace: Workspace) -> str:
    """Evaluate a factory, the module in memory and its converted directory on the GPU, and rerun each on the CPU."""
    directory, dataset = workspace.directory / "plain", workspace.get_dataset_path()
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    (directory / "factory.py").write_text(_PLAIN_MODULE)
    module = runpy.run_path(str(directory / "factory.py"))["build"]()
    torch.save(module.state_dict(), directory / "weights.pth")
    factory, options = f"{directory}/factory.py:build", {"checkpoint": directory / "weights.pth", "labels": NAMES}
    convert_model(factory, directory / "converted", **options)
    forms = [(factory, options), (module, {"labels": NAMES}), (directory / "converted", {"trust_remote_code": True})]
    for index, (model, model_options) in enumerate(forms):
        evaluate(model, dataset, submission := directory / f"submission-{index}", **model_options)
        result = verify_submission(submission, dataset, rerun=True, model=factory, device="cpu", workers=1, **options)
        assert result.ok, result.problems
    assert next(module.parameters()).is_cpu
    return "a factory, its module in memory and its converted directory are reproduced on the CPU"


def check_attack(workspace: Workspace) -> str:
    """Search on the GPU, then replay the successes and search again on the CPU."""
    dataset, submission = workspace.get_dataset_path(), workspace.directory / "attack"
    shutil.rmtree(submission, ignore_errors=True)
    model = _train_model(workspace, "w2vbert-mlp")
    track = run_attack(model, dataset, submission, queries=16, clips=20).tracks.adaptive
    result = verify_submission(
        submission, dataset, rerun=True, model=model, sample=20, attack_clips=2, device="cpu", workers=2
    )
    assert result.ok, result.problems
    assert track.successes_by_kind, "the search has no success to replay"
    return f"accuracy of {track.clean_accuracy:.0%} when clean and {track.accuracy:.0%} searched; replayed on the CPU"


def _record_training_dtypes(directory: Path, bf16: bool) -> set[torch.dtype]:
    options = parse_options("rawnet2", {"epochs": 1, "batch_size": 2, "bf16": bf16})
    model = resolve_model_spec("rawnet2", options, NAMES).build()
    dtypes = set()
    for module in model.head.modules():
        if isinstance(module, torch.nn.Conv1d | torch.nn.Linear):
            module.register_forward_hook(lambda _, inputs, output: dtypes.add((output.device.type, output.dtype)))
    examples = [{"inputs": torch.randn(WINDOW_SAMPLES), "labels": label} for label in range(4)]
    shutil.rmtree(directory, ignore_errors=True)
    run_trainer(model, examples, examples, options, 0, directory, "cuda:0")
    return dtypes


def check_bfloat16(workspace: Workspace) -> str:
    for bf16, expected in ((True, torch.bfloat16), (False, torch.float32)):
        dtypes = run_on_single_gpu(partial(_record_training_dtypes, workspace.directory / "bf16", bf16), "cuda:0")
        assert dtypes == {("cuda", expected)}, dtypes
    return "every convolution and linear layer of rawnet2 returns bfloat16 with --bf16, and float32 without"


def check_torchrun(workspace: Workspace) -> str:
    process_count, model = torch.cuda.device_count(), workspace.directory / "torchrun"
    shutil.rmtree(model, ignore_errors=True)
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={process_count}", "-m", "fpdiag.cli"]
    options = ["--epochs=2", f"--batch-size={8 * process_count}", "--bf16", "--json"]
    output = run_python(
        *launcher, "train", "rawnet2", "--dataset", workspace.get_dataset_path(), "--out", model, *options
    )
    assert json.loads(output)["record"]["epochs_run"] == load_attributor(model).training.epochs_run == 2
    return f"rawnet2 trained by NCCL with a world size of {process_count}"


def check_memory_limit(workspace: Workspace) -> str:
    attributor = load_attributor(workspace.directory / "classifier")
    clips = list(np.random.default_rng(0).normal(0, 0.1, (64, 64_000)).astype(np.float32))
    expected = attributor.predict(clips)
    torch.cuda.empty_cache()
    failure_count = torch.cuda.memory_stats()["num_ooms"]
    limit = torch.cuda.memory_reserved() + 2**29
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.get_device_properties().total_memory)
    try:
        difference = np.abs(attributor.predict(clips) - expected).max()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    failure_count = torch.cuda.memory_stats()["num_ooms"] - failure_count
    assert failure_count > 0, "no batch exceeded the limit"
    assert difference < TOLERANCE, difference
    return f"with 512 MB free, {failure_count} failed allocations reduced the batch; results within {difference:.0e}"


def check_diagnose(workspace: Workspace) -> str:
    names = ("rawnet2", "robust", "wavlm-aasist")
    for name in names:
        directory = workspace.directory / name
        submission, baseline = directory / "submission", _train_model(workspace, "shortcut")
        model = _train_model(workspace, name)
        evaluate(model, workspace.get_dataset_path(), submission)
        diagnose(model, workspace.get_dataset_path(), directory / "report", submission=submission, baseline=baseline)
        assert list((directory / "report" / "figures").glob("saliency*")), f"{name} has no Grad-CAM figure"
    return f"reports with Grad-CAM for {', '.join(names)}"
