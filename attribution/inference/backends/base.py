"""The interface between the predictor and a loaded model. This module does not import torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fpdiag.core.audio.waveform import SAMPLE_RATE, Waveform

Inputs = dict[str, NDArray[Any]]  # by argument name; the first axis is the batch


@dataclass(frozen=True)
class BatchOutput:
    logits: NDArray[Any]
    unknown_scores: NDArray[Any] | None = None
    reference_scores: NDArray[Any] | None = None
    embeddings: NDArray[Any] | None = None


class Backend(ABC):
    model: Any = None  # the torch module, if there is one
    feature_extractor: Any = None
    device = "cpu"
    sampling_rate = SAMPLE_RATE
    input_samples: int | None = None  # at `sampling_rate`; clips are tiled or truncated to this length
    supports_batches: bool | None = None  # whether a clip's output is independent of its batch; None until tested

    def prepare_clip(self, samples: Waveform) -> Inputs:
        """Convert samples at `sampling_rate` to a batch of one, on the CPU. Must be thread-safe."""
        return {"input_values": (np.resize(samples, self.input_samples) if self.input_samples else samples)[None]}

    @abstractmethod
    def run_batch(self, inputs: Inputs) -> BatchOutput:
        """Run the model in inference mode. Must not modify `inputs`."""

    def map_batches[T, R](self, function: Callable[[Self, T], R], batches: Iterable[T]) -> Iterator[R]:
        """Yield `function(backend, batch)` in order. A subclass may pass replicas of itself, in several threads."""
        return (function(self, batch) for batch in batches)

    def move_inputs(self, inputs: Inputs) -> dict[str, Any]:
        """Copy `inputs` to tensors on `device`."""
        import torch

        return {name: torch.tensor(array, device=self.device) for name, array in inputs.items()}
