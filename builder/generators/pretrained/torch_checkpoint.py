"""Reading PyTorch checkpoints, including the legacy format, without executing code."""

import io
import pickle
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from fpdiag.builder.generators.pretrained.weights import is_legacy_checkpoint

# `torch.load` resolves the storage types itself.
_ALLOWED_GLOBALS = {("collections", "OrderedDict"), ("torch._utils", "_rebuild_tensor_v2")}


class _TensorUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"{module}.{name} is not allowed")
        return super().find_class(module, name)


_restricted_pickle = ModuleType("restricted_pickle")
vars(_restricted_pickle).update(
    Unpickler=_TensorUnpickler, load=lambda file, **options: _TensorUnpickler(file, **options).load()
)


def read_checkpoint(path: Path, allow_pickle: bool) -> Any:
    """Return the contents of `path`. `allow_pickle` applies only to a legacy file that holds more than tensors."""
    if not is_legacy_checkpoint(path):
        return torch.load(path, map_location="cpu", weights_only=True)
    # `weights_only=True` rejects the legacy format. From a buffer, `torch.load` also skips its tar extraction.
    buffer = io.BytesIO(path.read_bytes())
    try:
        return torch.load(buffer, map_location="cpu", pickle_module=_restricted_pickle, weights_only=False)
    except pickle.UnpicklingError:
        if not allow_pickle:
            raise
    return torch.load(path, map_location="cpu", weights_only=False)
