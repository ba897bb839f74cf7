import sys
from unittest.mock import Mock

import pytest
import torch

from fpdiag.core import FpdiagError
from fpdiag.core.runtime import device
from fpdiag.core.runtime.device import select_devices


@pytest.fixture(autouse=True)
def clear_probe_caches():
    cached_functions = (device._probe_gpus, device._find_usable_gpus)
    for function in cached_functions:
        function.cache_clear()
    yield
    for function in cached_functions:
        function.cache_clear()


def test_one_worker_per_gpu(monkeypatch, capsys):
    monkeypatch.setattr(device, "_probe_gpus", lambda: {"cuda:0": None, "cuda:1": None})
    assert select_devices() == select_devices("cuda") == ["cuda:0", "cuda:1"]
    assert select_devices("cuda:1") == ["cuda:1"]
    assert select_devices("auto", 3, workers_per_gpu=2) == ["cuda:0", "cuda:1", "cuda:0"]
    assert select_devices("cpu", 3) == ["cpu"] * 3
    assert not capsys.readouterr().err
    with pytest.raises(FpdiagError, match="sees 2 GPUs"):
        select_devices("cuda:2")


def test_unusable_gpu_is_skipped(monkeypatch):
    monkeypatch.setattr(device, "_probe_gpus", lambda: {"cuda:0": "no kernel image", "cuda:1": None})
    assert select_devices() == select_devices("cuda") == ["cuda:1"]
    with pytest.raises(FpdiagError, match="no kernel image"):
        select_devices("cuda:0")


def test_auto_falls_back_to_cpu_when_cuda_cannot_initialize(monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    assert select_devices("auto", 2) == select_devices("auto", 2) == ["cpu", "cpu"]
    (notice,) = capsys.readouterr().err.splitlines()
    assert notice.startswith("PyTorch cannot initialize cuda:0")
    assert notice.endswith("Using the CPU.")
    with pytest.raises(FpdiagError, match="cannot initialize cuda:0"):
        select_devices("cuda")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems are always probed")
@pytest.mark.parametrize(("load_error", "expected"), [(OSError, "cpu"), (None, "cuda:0")])
def test_torch_is_probed_only_if_the_driver_loads(monkeypatch, load_error, expected):
    monkeypatch.delitem(sys.modules, "torch")
    monkeypatch.setattr(device.Path, "exists", lambda _: False)
    monkeypatch.setattr(device.ctypes, "CDLL", Mock(side_effect=load_error))
    monkeypatch.setattr(device.subprocess, "check_output", lambda _: b"[null]")
    assert select_devices("auto", 1) == [expected]
