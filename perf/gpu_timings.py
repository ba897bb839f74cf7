"""The timings of `perf.gpu`. Every model computes in float32, without TensorFloat-32."""

import shutil
import time
from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np
import torch
from transformers import AutoFeatureExtractor, AutoModelForAudioClassification, Pipeline, pipeline

from fpdiag.benchmark import evaluate
from fpdiag.builder.quality.gate import CleanScores, measure_variants
from fpdiag.core import open_dataset
from fpdiag.core.audio.waveform import SAMPLE_RATE, Waveform
from fpdiag.core.dataset import Clip
from fpdiag.core.inference.precision import disable_tf32
from fpdiag.core.perturbations.registry import CHANNEL_CONDITIONS, PAPER_CONDITIONS, perturb
from fpdiag.core.runtime.batching import group_by_length
from fpdiag.core.runtime.pool import WorkerPool
from fpdiag.core.schemas.manifest import GateRecord
from perf.gpu_workspace import Workspace, run_python
from perf.ratio import time_call

PIPELINE_SETTINGS = list(product((8, 32, 128), (2, 8)))  # batch size, workers
SWEEP_CLIPS, SAMPLE_CLIPS = 768, 3000
FORWARD_BATCH_SAMPLES = (2**22, 2**23)
_START_PIPELINE = "import sys, transformers; transformers.pipeline('audio-classification', sys.argv[1], device=0)"


def _gate_clip(gate: GateRecord, is_batched: bool, clean: Waveform) -> int:
    variants = [perturb(clean, name) for name in PAPER_CONDITIONS + CHANNEL_CONDITIONS]
    for batch in [variants] if is_batched else [[variant] for variant in variants]:
        measure_variants(clean, CleanScores(dnsmos=3, wer=0), batch, "Some words.", gate, "cuda:0")
    return len(variants)


def time_gate(workspace: Workspace) -> str:
    dataset = open_dataset(workspace.get_dataset_path())
    clips, rates = [clip.decode() for clip in dataset.read_clips("default", "train")][::10], []
    for worker_count, settings in ((1, (False, True)), (4, (True,))):
        with WorkerPool(["cuda:0"] * worker_count) as pool:
            list(pool.map(partial(_gate_clip, workspace.get_gate(), True), clips[:1] * 3 * worker_count))
            for is_batched in settings:
                counts = pool.map(partial(_gate_clip, workspace.get_gate(), is_batched), clips[: 9 * worker_count])
                seconds, variant_count = time_call(partial(sum, counts))
                rates.append(variant_count / seconds)
    return "variants/s: {:.0f} one at a time, {:.0f} in batches, {:.0f} in batches with 4 workers".format(*rates)


def build_large_dataset(workspace: Workspace) -> str:
    workspace.build_study("large", workspace.timed_clip_count // 9, [], test_percent=80)
    return f"about {workspace.timed_clip_count:,} test clips"


class _DecodedClips(torch.utils.data.Dataset):
    """Decodes in the pipeline's workers."""

    def __init__(self, clips: Sequence[Clip]) -> None:
        self.clips = clips

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> Waveform:
        return self.clips[index].decode()


def _count_samples(clips: Sequence[Clip]) -> int:
    return sum(len(clip.decode()) for clip in clips)


def _time_pipeline(classifier: Pipeline, clips: Sequence[Clip], batch_size: int, worker_count: int) -> float:
    """Return the seconds per sample after the first batch, which includes starting the workers."""
    with disable_tf32():
        torch.backends.cudnn.deterministic = False
        outputs = iter(classifier(_DecodedClips(clips), batch_size=batch_size, num_workers=worker_count, top_k=None))
        next(outputs)
        start_time = time.perf_counter()
        for _ in range(len(clips) - 1):
            next(outputs)
        return (time.perf_counter() - start_time) / _count_samples(clips[batch_size:])


@torch.no_grad()
@disable_tf32()
def _time_forward_pass(model: torch.nn.Module, batches: Sequence[torch.Tensor]) -> float:
    """Return the seconds per sample, on batches that are on the GPU and whose shapes cuDNN has seen."""
    torch.backends.cudnn.deterministic = False
    for _ in range(2):
        torch.cuda.synchronize()
        start_time = time.perf_counter()
        for batch in batches:
            model(batch)
        torch.cuda.synchronize()
    return (time.perf_counter() - start_time) / sum(batch.numel() for batch in batches)


def time_evaluate(workspace: Workspace) -> str:
    """Time whole `evaluate` calls. The other sides run on a sample, and their times are scaled by length of audio."""
    model_path, submission = workspace.directory / "classifier", workspace.directory / "timed-submission"
    seconds, sample_counts = {}, {}
    for study in ("small", "large"):
        dataset = open_dataset(workspace.get_dataset_path(study))
        shutil.rmtree(submission, ignore_errors=True)
        seconds[study], _ = time_call(
            partial(evaluate, model_path, dataset, submission, only=["default"], device="cuda:0")
        )
        clips = [clip for split in ("test", "test_ood") for clip in dataset.read_clips("default", split)]
        sample_counts[study] = _count_samples(clips)
    total_samples = sample_counts["large"]
    steady_seconds = (seconds["large"] - seconds["small"]) / (1 - sample_counts["small"] / total_samples)

    start_seconds, _ = time_call(lambda: run_python("-c", _START_PIPELINE, model_path))
    classifier = pipeline("audio-classification", str(model_path), device=0)
    best = min(PIPELINE_SETTINGS, key=lambda settings: _time_pipeline(classifier, clips[:SWEEP_CLIPS], *settings))
    pipeline_seconds = total_samples * _time_pipeline(classifier, clips[:SAMPLE_CLIPS], *best)

    model = AutoModelForAudioClassification.from_pretrained(model_path).cuda()
    extract = partial(AutoFeatureExtractor.from_pretrained(model_path), sampling_rate=SAMPLE_RATE, return_tensors="pt")
    waveforms, forward_seconds = [clip.decode() for clip in clips], np.inf
    for limit in FORWARD_BATCH_SAMPLES:
        batches = list(group_by_length(waveforms, len, limit, total_samples))[:: max(len(clips) // 1500, 1)]
        tensors = [extract(batch)["input_values"].cuda() for batch in batches]
        forward_seconds = min(forward_seconds, total_samples * _time_forward_pass(model, tensors))
    return (
        f"{len(clips):,} clips, {total_samples / SAMPLE_RATE / 3600:.1f} h. `evaluate`: {seconds['large']:.1f} s, or "
        f"{steady_seconds:.1f} s without start-up. `pipeline` at batch size {best[0]} with {best[1]} workers: "
        f"{pipeline_seconds:.1f} s and {start_seconds:.1f} s to start. Forward pass: {forward_seconds:.1f} s. "
        f"Against `pipeline`: {(start_seconds + pipeline_seconds) / seconds['large']:.2f}x, or "
        f"{pipeline_seconds / steady_seconds:.2f}x without start-up. Share of the forward pass: "
        f"{forward_seconds / seconds['large']:.0%}, or {forward_seconds / steady_seconds:.0%} without start-up."
    )
