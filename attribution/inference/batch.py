"""Scoring many clips: one single-threaded worker for each core, or one for each GPU."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, zip_longest

import numpy as np
from numpy.typing import NDArray

from fpdiag.attribution.inference.attributor import Attributor
from fpdiag.attribution.inference.scorer import PendingClip
from fpdiag.attribution.sources.resolution import resolve_model
from fpdiag.attribution.sources.source import ModelSource
from fpdiag.core.audio.waveform import SAMPLE_RATE
from fpdiag.core.dataset import Clip
from fpdiag.core.inference.model_files import ModelFiles
from fpdiag.core.runtime.batching import get_max_batch_samples, group_by_length
from fpdiag.core.runtime.options import RuntimeOptions
from fpdiag.core.runtime.pool import WorkerPool, get_worker_device

# The id, probabilities and unknown score; then, for a `TrialClip` only, the embedding or None.
ModelOutputRow = tuple[str, NDArray[np.float64], float | None, *tuple[NDArray[np.float32] | None, ...]]
MAX_EMBEDDING_WIDTH = 16_384  # a wider output is not returned, which bounds the prediction cache

# A CPU task amortizes inter-process communication. A GPU task holds many batches, because the device is idle while
# the worker receives a task and prepares its first batch.
_CPU_TASK_SAMPLES = 2**19
_GPU_TASK_SAMPLES = 2**25


class TrialClip(Clip):
    """A clip whose embedding is requested. Other clips' embeddings are neither transferred nor stored."""


def score_clips(
    model: ModelSource | ModelFiles, clips: Iterable[Clip], runtime: RuntimeOptions
) -> Iterator[ModelOutputRow]:
    """Yield the scores of `clips` in any order, without conditioning them. Memory does not grow with their number."""
    source = resolve_model(model)
    devices, loader = source.select_devices(runtime.device, runtime.workers), source.get_loader()
    if loader is None or (source.is_loaded and len(devices) == 1):
        yield from score_encoded_clips(Attributor(source, devices[0]), clips, prefetch=True)
        return
    with WorkerPool(devices, preload=not source.is_loaded) as pool:
        # While this process opens the dataset, the fork server imports torch, or empty tasks load the model on GPUs.
        tasks = chain([[]] * (0 if devices[0] == "cpu" else pool.size), _create_tasks(clips, devices))
        yield from chain.from_iterable(pool.map(partial(_score_task, loader), tasks))


def score_in_worker(loader: Callable[[], ModelSource], clips: Iterable[Clip]) -> Iterator[ModelOutputRow]:
    """Like `score_clips`, in a pool worker, which loads the model once."""
    return score_encoded_clips(get_worker_attributor(loader), clips, prefetch=get_worker_device() != "cpu")


def score_encoded_clips(attributor: Attributor, clips: Iterable[Clip], prefetch: bool) -> Iterator[ModelOutputRow]:
    """Like `score_clips`, in this process. With `prefetch`, threads decode while the model runs."""
    trial_ids: set[str | int] = set()

    def create_pending_clip(clip: Clip) -> PendingClip:
        if isinstance(clip, TrialClip):
            trial_ids.add(clip.id)
        return PendingClip(clip.id, _read_length(clip), SAMPLE_RATE, clip.decode)

    for row_id, scores in attributor.scorer.score_clips(map(create_pending_clip, clips), prefetch):
        row, embedding = (str(row_id), scores.probabilities, scores.unknown_score), scores.embedding
        is_usable = embedding is not None and embedding.ndim == 1 and embedding.size <= MAX_EMBEDDING_WIDTH
        yield (*row, embedding if is_usable else None) if row_id in trial_ids else row


def interleave_clips(splits: Iterable[Iterable[Clip]]) -> Iterator[Clip]:
    """Yield one clip of each split in turn. A clip's variants, which have its length, then arrive together."""
    return (clip for clips in zip_longest(*splits) for clip in clips if clip is not None)


def _read_length(clip: Clip) -> int:
    """Return the 36-bit sample count in FLAC's STREAMINFO block, where 0 means that it is not recorded."""
    return int.from_bytes(clip.flac[21:26]) % 2**36 or len(clip.decode())


def _create_tasks(clips: Iterable[Clip], devices: Sequence[str]) -> Iterator[list[Clip]]:
    """Yield lists of whole batches. The last ones are single batches, so that the workers finish together."""
    task_samples = _CPU_TASK_SAMPLES if devices[0] == "cpu" else _GPU_TASK_SAMPLES
    pending: deque[tuple[list[Clip], int]] = deque()  # batches and their sample counts
    pending_samples = 0
    for batch in group_by_length(clips, _read_length, get_max_batch_samples(devices[0])):
        pending.append((batch, len(batch) * _read_length(batch[0])))
        pending_samples += pending[-1][1]
        if pending_samples >= task_samples * len(devices):
            task, remaining_samples = [], pending_samples - task_samples
            while pending_samples > remaining_samples:
                oldest_batch, sample_count = pending.popleft()
                task += oldest_batch
                pending_samples -= sample_count
            yield task
    yield from (batch for batch, _ in pending)


@cache
def get_worker_attributor(loader: Callable[[], ModelSource]) -> Attributor:
    """Return the model on this worker's device. It is loaded once per process."""
    return Attributor(loader(), get_worker_device(), gradients=False)


def _score_task(loader: Callable[[], ModelSource], clips: Iterable[Clip]) -> list[ModelOutputRow]:
    return list(score_in_worker(loader, clips))
