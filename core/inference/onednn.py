"""oneDNN kernels for CPU inference, and their cache limits. Only this module calls PyTorch's private operators."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fpdiag.core.runtime.pool import get_kernel_cache_variables

HAS_ONEDNN = torch.backends.mkldnn.is_available()
_HAS_AVX = HAS_ONEDNN and torch.backends.cpu.get_cpu_capability().startswith("AVX")
# Post-operations, which oneDNN applies as it writes each result: name, scalars, algorithm ("none" is the exact GELU).
_IDENTITY, _GELU = ("none", (), ""), ("gelu", (), "none")
_MIN_PACKED_ELEMENTS, _MAX_PACKED_BYTES = 2**18, 400_000_000  # of one weight; of a model, which covers base sizes
_TYPICAL_ROW_COUNT = 256  # selects the packed layout, which serves any number of rows
_environment_lock = threading.Lock()
_thread_state = threading.local()


def limit_kernel_caches() -> None:
    """Bound the kernel caches of a process that is not a pool worker, and leave `os.environ` as it was.

    Their capacities have no API: each cache reads an environment variable once, on first use. oneDNN has one cache per
    process, and PyTorch one per operator and thread. So the variables are set only while each operator runs once.
    A cache that the caller's own code has already used keeps its capacity.
    """
    if getattr(_thread_state, "is_limited", False) or not HAS_ONEDNN:
        return
    with _environment_lock, torch.no_grad():
        variables = get_kernel_cache_variables()
        os.environ.update(variables)
        try:
            image = torch.zeros(1, 2, 1, 1, dtype=torch.float32, device="cpu")
            torch.mkldnn_convolution(image, image, None, [0, 0], [1, 1], [1, 1], 1)
            apply_linear(image.flatten(1), image.flatten(1), None)
        finally:
            for name in variables:
                del os.environ[name]
    _thread_state.is_limited = True


def pack_linear_weights(model: nn.Module) -> None:
    """Attach to each large weight a copy in oneDNN's layout, which `OneDnnLinear` would otherwise make in every call.

    The weights must not change afterwards. Workers do not share the copies, so a large model gets none.
    """
    layers = (layer for layer in model.modules() if type(layer) in (nn.Linear, nn.Conv1d))
    weights: list[Any] = [layer.weight for layer in layers if getattr(layer, "kernel_size", (1,)) == (1,)]
    with torch.no_grad():
        weights = [weight for weight in weights if weight.numel() >= _MIN_PACKED_ELEMENTS and _is_supported(weight)]
        if sum(weight.nbytes for weight in weights) <= _MAX_PACKED_BYTES:
            for weight in weights:
                weight.packed = torch.ops.mkldnn._reorder_linear_weight(weight.flatten(1), _TYPICAL_ROW_COUNT)


class OneDnnLinear(TorchFunctionMode):
    """Dispatch float32 linear layers to oneDNN. PyTorch uses MKL, which is about half as fast on AMD processors.

    The replacement operator is the one that `torch.compile` emits. It has no gradient.
    """

    def __enter__(self) -> Self:
        limit_kernel_caches()
        return super().__enter__()

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if function in (functional.linear, functional.conv1d) and len(args) > 2 and _is_supported(*args[:2]):
            inputs, weight, bias, *geometry = args
            if function is functional.linear:
                return apply_linear(inputs, getattr(weight, "packed", weight), bias)
            # With one thread, a pointwise convolution goes to MKL too. These are its stride, padding, dilation, groups.
            if weight.shape[2] == 1 and geometry == [(1,), (0,), (1,), 1]:
                return apply_linear(inputs.mT, getattr(weight, "packed", weight[:, :, 0]), bias).mT.contiguous()
        return function(*args, **(kwargs or {}))


def _is_supported(*tensors: Tensor) -> bool:
    are_cpu_matrices = all(tensor.is_cpu and tensor.dtype == torch.float32 and tensor.ndim > 1 for tensor in tensors)
    return are_cpu_matrices and _HAS_AVX and not torch.is_grad_enabled()


def apply_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None, *, gelu: bool = False) -> Tensor:
    """Return `functional.linear` of the arguments, followed by a fused GELU if `gelu` is set."""
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, *(_GELU if gelu else _IDENTITY))


def apply_conv_gelu(inputs: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """Return an unpadded 2-D convolution with `stride` along the last axis, followed by a fused GELU."""
    return torch.ops.mkldnn._convolution_pointwise(inputs, weight, bias, [0, 0], [1, stride], [1, 1], 1, *_GELU)
