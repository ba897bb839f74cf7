"""Coordination of the processes that `torchrun` starts. Without `torchrun` there is one process, of rank 0."""

import atexit
import os
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from typing import Any

from fpdiag.core.errors import FpdiagError
from fpdiag.core.runtime.device import select_devices

# The other ranks wait while rank 0 prepares a whole dataset. If it dies, `torchrun` stops them.
_CONTROL_TIMEOUT = timedelta(days=7)


def is_distributed() -> bool:
    return all(name in os.environ for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"))


def get_rank() -> int:
    return int(os.environ["RANK"]) if is_distributed() else 0


def get_world_size() -> int:
    return int(os.environ["WORLD_SIZE"]) if is_distributed() else 1


def join_process_group(device: str, workers: int | None) -> list[str]:
    """Connect to the other ranks. Return this rank's GPU, or "cpu" for each core of its share of the node."""
    import torch

    devices = select_devices(device)
    local_rank, local_size = int(os.environ["LOCAL_RANK"]), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if devices[0] == "cpu":
        devices = ["cpu"] * max((workers or len(devices)) // local_size, 1)
    elif missing := [f"cuda:{index}" for index in range(local_size) if f"cuda:{index}" not in devices]:
        raise FpdiagError(
            f"Under torchrun, local rank N uses cuda:N, but the device {device!r} does not include {missing[0]}. "
            "Start one process per GPU, and choose GPUs with CUDA_VISIBLE_DEVICES."
        )
    else:
        devices = [f"cuda:{local_rank}"]
        torch.cuda.set_device(local_rank)
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("gloo" if devices[0] == "cpu" else "nccl")
        atexit.register(torch.distributed.destroy_process_group)
    wait_for_all_ranks()
    return devices


def wait_for_all_ranks() -> None:
    if is_distributed():
        import torch

        torch.distributed.barrier(_get_control_group())


def call_on_rank_zero[T](function: Callable[[], T]) -> T:
    """Call `function` on rank 0 alone. Every rank returns its result, or raises its `FpdiagError`."""
    if not is_distributed():
        return function()
    import torch

    outcome: list[Any] = [None]
    if get_rank() == 0:
        try:
            outcome[0] = function()
        except FpdiagError as error:
            outcome[0] = error
    torch.distributed.broadcast_object_list(outcome, src=0, group=_get_control_group())
    if isinstance(outcome[0], FpdiagError):
        raise outcome[0]
    return outcome[0]


@cache
def _get_control_group() -> Any:
    """Return a group that waits on the CPU. NCCL would occupy the GPUs that rank 0's workers are using."""
    import torch

    return torch.distributed.new_group(backend="gloo", timeout=_CONTROL_TIMEOUT)
