"""Device selection for workers."""

import ctypes
import json
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

from loky import cpu_count

from fpdiag.core.errors import FpdiagError
from fpdiag.core.progress import log_step
from fpdiag.core.runtime.pool import get_worker_device

# `device_count` asks NVML, which also lists GPUs whose driver or architecture this PyTorch build does not support.
# Only launching a kernel distinguishes them.
_PROBE_SCRIPT = """
import json, sys, torch
errors = []
for index in range(int(sys.argv[1]) if sys.argv[1:] else torch.cuda.device_count()):
    try:
        torch.ones(1, device=f"cuda:{index}").add(1).item()
        errors.append(None)
    except Exception as error:
        errors.append(str(error).strip().partition("\\n")[0] or repr(error))
print(json.dumps(errors))
"""


def select_devices(device: str = "auto", workers: int | None = None, workers_per_gpu: int = 1) -> list[str]:
    """Return one device per worker: each usable GPU `workers_per_gpu` times, or "cpu" per core.

    `device` is auto, cpu, cuda or cuda:N. `workers` is the number of CPU workers, or the maximum on GPUs.
    """
    if workers is not None and workers < 1:
        raise FpdiagError(f"The number of workers must be 1 or more, not {workers}.")
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise FpdiagError(f"There is no device {device!r}. Use auto, cpu, cuda or cuda:N.")
    if device == "cpu":
        gpus = []
    elif device == get_worker_device():  # the parent process has probed it
        gpus = [device]
    else:
        gpus = _find_usable_gpus() if device == "auto" else _require_gpus(device)
    return (gpus * workers_per_gpu)[:workers] or ["cpu"] * (workers or cpu_count())


def _require_gpus(device: str) -> list[str]:
    errors = _probe_gpus()
    requested = [gpu for gpu in errors if device in ("cuda", gpu)]
    if not requested:
        raise FpdiagError(f"{device} was requested, but PyTorch sees {len(errors)} GPUs. Use the device cpu or auto.")
    if all(errors[gpu] for gpu in requested):
        raise FpdiagError(
            f"PyTorch cannot initialize {requested[0]} ({errors[requested[0]]}). Install a PyTorch build that supports "
            "this GPU and its driver, or use the device cpu or auto."
        )
    return _find_usable_gpus() if device == "cuda" else requested


@cache
def _find_usable_gpus() -> list[str]:
    """Return the GPUs that initialize, and log the others. The cache prevents repeated messages."""
    errors = _probe_gpus()
    usable_gpus = [gpu for gpu, error in errors.items() if error is None]
    for gpu, error in errors.items():
        if error:
            log_step(f"PyTorch cannot initialize {gpu} ({error}). Using {', '.join(usable_gpus) or 'the CPU'}.")
    return usable_gpus


@cache
def _probe_gpus() -> dict[str, str | None]:
    """Return each visible GPU's initialization error, or None.

    Runs in a subprocess, so that a process that only dispatches work holds neither torch (300 MB) nor CUDA contexts.
    """
    command = [sys.executable, "-W", "ignore", "-Pc", _PROBE_SCRIPT]
    if torch := sys.modules.get("torch"):
        gpu_count = torch.cuda.device_count()
        # In exclusive compute mode, a subprocess cannot open a GPU that this process holds.
        if gpu_count == 0 or (torch.cuda.is_initialized() and any(map(torch.cuda.memory_reserved, range(gpu_count)))):
            return {f"cuda:{index}": None for index in range(gpu_count)}
        command.append(str(gpu_count))
    elif not _may_have_gpu_driver():
        return {}
    errors = json.loads(subprocess.check_output(command).splitlines()[-1])
    return {f"cuda:{index}": error for index, error in enumerate(errors)}


def _may_have_gpu_driver() -> bool:
    """Return False if Linux has neither CUDA's driver nor ROCm's device file. That saves importing torch to ask."""
    if sys.platform != "linux" or any(Path(name).exists() for name in ("/dev/kfd", "/dev/dxg")):  # dxg is WSL's
        return True
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
