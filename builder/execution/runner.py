"""Job execution on local CPU cores or GPUs, or on Slurm."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import Any, Literal, Self

from fpdiag.builder.execution.cache import CacheEntry, ClipCache
from fpdiag.builder.execution.slurm import run_on_slurm
from fpdiag.builder.machine import Machine
from fpdiag.core.errors import FpdiagError
from fpdiag.core.progress import show_progress
from fpdiag.core.runtime.device import select_devices
from fpdiag.core.runtime.pool import SMALL_KERNEL_CACHE, WorkerPool

# "local" uses this machine's CPU cores even with Slurm. "exclusive-gpu" uses a pool that exits after its jobs, which
# frees a large generator's memory for the next one.
ExecutionTarget = Literal["local", "cpu", "gpu", "exclusive-gpu"]
Job = Callable[[], Any]

_MAX_JOBS_PER_TASK = 16
_MAX_LARGE_MODELS_ON_CPU = 4  # without a GPU, one model copy per core would exhaust the memory


@dataclass(frozen=True)
class CachedJob:
    """A picklable job whose subclass writes one result to `cache`, under `key`."""

    cache: ClipCache
    key: str

    @property
    def batch_key(self) -> str:
        """Jobs with equal values are passed to `write_entries` together."""
        return self.key

    def prefetch_inputs(self) -> None:
        """Start reading the job's files. Called in the parent process, a few tasks before a local worker runs it."""

    def write_entry(self) -> None:
        raise NotImplementedError

    @classmethod
    def write_entries(cls, jobs: Sequence[Self]) -> None:
        for job in jobs:
            job.write_entry()


class _JobBatch(list[CachedJob]):
    """Jobs with one `batch_key`. A requeued Slurm task skips those that it has completed."""

    def __call__(self) -> None:
        if pending_jobs := [job for job in self if job.cache.get(job.key) is None]:
            pending_jobs[0].write_entries(pending_jobs)


class Runner(ExitStack):
    """A context manager that starts worker pools on first use and shuts them down on exit."""

    def __init__(self, machine: Machine, cache: ClipCache) -> None:
        super().__init__()
        self.machine, self.cache = machine, cache
        self._pools: dict[tuple[tuple[str, ...], bool], WorkerPool] = {}

    @cached_property
    def _preferred_devices(self) -> list[str]:
        return select_devices(self.machine.device, self.machine.workers, self.machine.workers_per_gpu)

    def run_jobs(self, jobs: Sequence[Job], description: str, target: ExecutionTarget) -> Iterator:
        """Return the result of each job, in order. Slurm receives the jobs now; local workers, on iteration."""
        if not jobs:
            return iter(())
        if self.machine.slurm and target != "local":
            results = run_on_slurm(jobs, self.machine.slurm, self.cache.directory / "slurm", needs_gpu=target != "cpu")
            return iter_with_progress(self.enter_context(closing(results)), description, len(jobs))
        return iter_with_progress(self._run_locally(jobs, target), description, len(jobs))

    def release_gpus(self) -> list[str]:
        """Shut down the pools that hold GPU memory, and return the preferred devices."""
        for settings in [settings for settings in self._pools if settings[0][0] != "cpu"]:
            self._pools.pop(settings).shutdown()
        return self._preferred_devices

    def fill_cache(self, jobs: Sequence[CachedJob], description: str, target: ExecutionTarget) -> list[CacheEntry]:
        """Run the jobs whose keys are not cached, and return the entry of every job."""
        entries = {job.key: self.cache.get(job.key) for job in jobs}
        batches: dict[str, _JobBatch] = defaultdict(_JobBatch)
        for job in {job.key: job for job in jobs if entries[job.key] is None}.values():
            batches[job.batch_key].append(job)
        for batch, _ in zip(batches.values(), self.run_jobs([*batches.values()], description, target), strict=True):
            entries |= {job.key: self.cache.get(job.key) for job in batch}
        results = [entry for job in jobs if (entry := entries[job.key])]
        if len(results) < len(jobs):
            raise FpdiagError(f"Results are missing from {self.cache.directory}. All workers must share the directory.")
        return results

    def _run_locally(self, jobs: Sequence[Job], target: ExecutionTarget) -> Iterator:
        if target == "exclusive-gpu":
            limit_workers = self._preferred_devices[0] == "cpu" and not self.machine.workers
            devices = self._preferred_devices[: _MAX_LARGE_MODELS_ON_CPU if limit_workers else None]
            with WorkerPool(devices, preload=True, kernel_cache_capacity=SMALL_KERNEL_CACHE) as pool:
                yield from _run_on_pool(pool, jobs)
                pool.shutdown()
        else:
            devices = self._preferred_devices if target == "gpu" else select_devices("cpu", self.machine.workers)
            if (settings := (tuple(devices), target == "gpu")) not in self._pools:
                self._pools[settings] = self.enter_context(WorkerPool(*settings))
            yield from _run_on_pool(self._pools[settings], jobs)


def iter_with_progress[T](results: Iterable[T], description: str, total: int) -> Iterator[T]:
    """Like `show_progress`, but the bar appears only once iteration starts."""
    yield from show_progress(results, description, total)


def _run_on_pool(pool: WorkerPool, jobs: Sequence[Job]) -> Iterator:
    batch_size = len(jobs[0]) if isinstance(jobs[0], _JobBatch) else 1
    jobs_per_task = max(1, min(_MAX_JOBS_PER_TASK // batch_size, len(jobs) // (pool.size * 8)))
    for results in pool.map(_run_task, batched(map(_prefetch_inputs, jobs), jobs_per_task, strict=False)):
        yield from results


def _prefetch_inputs(job: Job) -> Job:
    for cached_job in job if isinstance(job, _JobBatch) else ():
        cached_job.prefetch_inputs()
    return job


def _run_task(jobs: Sequence[Job]) -> list[Any]:
    return [job() for job in jobs]
