"""Context managers for full-precision, deterministic float32 arithmetic."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from fpdiag.core.inference.onednn import OneDnnLinear


@contextmanager
def exact_inference() -> Iterator[None]:
    """Run models without gradients or TensorFloat-32, and with oneDNN's linear layers on the CPU."""
    with torch.no_grad(), OneDnnLinear(), disable_tf32():
        yield


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Disable TensorFloat-32, cuDNN's default. With its three significant digits, scores depend on the device."""
    cudnn: Any = torch.backends.cudnn
    operators = (cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul)

    def set_flags(precisions: list[str], deterministic: bool) -> None:
        # `cudnn.flags` raises where this legacy flag disagrees with `fp32_precision`, and models call it.
        cudnn.allow_tf32 = precisions[0] == "tf32"
        cudnn.deterministic = deterministic
        for operator, precision in zip(operators, precisions, strict=True):
            operator.fp32_precision = precision

    previous_flags = [operator.fp32_precision for operator in operators], cudnn.deterministic
    set_flags(["ieee"] * len(operators), deterministic=True)
    try:
        yield
    finally:
        set_flags(*previous_flags)
