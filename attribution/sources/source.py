"""A resolved model of any form. This module does not import torch."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any, TypedDict

from fpdiag.attribution.inference.backends.base import Backend
from fpdiag.attribution.metadata import ModelMetadata, create_model_record, read_model_metadata
from fpdiag.core.filesystem import hash_file
from fpdiag.core.hashing import hash_values
from fpdiag.core.hub import Location
from fpdiag.core.inference.model_files import ModelFiles
from fpdiag.core.runtime.device import select_devices
from fpdiag.core.schemas.submission import ModelRecord

# A directory, a Hub id, `FILE.py:FACTORY`, `FILE.onnx`, a `torch.nn.Module` or a function.
ModelReference = str | os.PathLike[str] | Callable[..., Any]


class ModelOptions(TypedDict, total=False):
    """The description of a model that is not a transformers classifier.

    Attributes:
        checkpoint: The file with a torch module's weights.
        labels: The name of each logit, in order, as a sequence or as `a,b,c`.
        sampling_rate: The model's input rate in hertz. The default is 16,000.
        input_samples: A fixed input length at that rate. Shorter clips are repeated, and longer ones truncated.
        logits_output: The index or name of the logits, where several outputs have their shape.
    """

    checkpoint: str | os.PathLike[str] | None
    labels: Sequence[str] | str | None
    sampling_rate: int | None
    input_samples: int | None
    logits_output: int | str | None


class ModelSource(ABC):
    location: Location
    metadata: ModelMetadata
    record: ModelRecord
    is_loaded = False  # whether this process holds the weights

    @abstractmethod
    def load_backend(self, device: str, gradients: bool) -> Backend:
        """Return the backend on `device`, an entry of `select_devices`."""

    @abstractmethod
    def compute_cache_key(self) -> str:
        """Hash what determines the model's output: its weights, settings and code, and fpdiag's version."""

    @abstractmethod
    def get_loader(self) -> Callable[[], ModelSource] | None:
        """Return a small, hashable, picklable function that resolves this model in another process, if there is one."""

    def supports_gpu(self) -> bool:
        return True

    def select_devices(self, device: str, workers: int | None = None) -> list[str]:
        """Return one device per worker, among those that this model can use."""
        return select_devices(device, workers)


class PretrainedSource(ModelSource):
    """A transformers classifier. Resolving it loads neither its weights nor torch."""

    def __init__(self, files: ModelFiles) -> None:
        self.files, self.location, self.metadata = files, files.location, read_model_metadata(files)

    @cached_property
    def record(self) -> ModelRecord:  # type: ignore[override]  # lazy, because it hashes the weights
        return create_model_record(self.files, self.metadata)

    def load_backend(self, device: str, gradients: bool) -> Backend:
        from fpdiag.attribution.inference.backends.pretrained import PretrainedBackend

        return PretrainedBackend(self.files, device, gradients)

    def compute_cache_key(self) -> str:
        paths = [path for pattern in ("*config.json", "*.py") for path in self.files.directory.glob(pattern)]
        return hash_values(self.record.weights_hash, {path.name: hash_file(path) for path in paths}, version("fpdiag"))

    def get_loader(self) -> Callable[[], ModelSource]:
        # `replace` drops the cached config, which would otherwise be pickled with every task.
        return _PretrainedLoader(replace(self.files))


@dataclass(frozen=True)
class _PretrainedLoader:
    files: ModelFiles

    def __call__(self) -> ModelSource:
        return PretrainedSource(self.files)
