"""Running a torch module or an ONNX graph on a (batch, samples) array. Importing this module does not import torch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .output_layout import flatten_output

ONNX_GRAPH_KEY = "graph"  # in model.safetensors, which stores an ONNX model's files as bytes
ONNX_DATA_PREFIX = "data/"
MODULE_PREFIX = "module."
_ONNX_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}


@contextmanager
def use_eval_mode(module: Any) -> Iterator[None]:
    """Put `module` in eval mode, and restore the mode of each submodule afterward."""
    modes = [(submodule, submodule.training) for submodule in module.modules()]
    try:
        if any(is_training for _, is_training in modes):
            module.eval()
        yield
    finally:
        for submodule, is_training in modes:
            if submodule.training != is_training:
                submodule.training = is_training


def unwrap_module(module: Any) -> Any:
    """Remove the wrappers of `DataParallel`, `DistributedDataParallel` and `torch.compile`."""
    if type(module).__name__ in ("DataParallel", "DistributedDataParallel"):
        return unwrap_module(module.module)
    return unwrap_module(module._orig_mod) if hasattr(module, "_orig_mod") else module


def call_module(module: Any, waveforms: Any) -> Any:
    """Call `module` in eval mode on the tensor `waveforms`, cast to the dtype that all of its parameters have."""
    dtypes = {parameter.dtype for parameter in module.parameters() if parameter.is_floating_point()}
    with use_eval_mode(module):
        return module(waveforms.to(dtypes.pop()) if len(dtypes) == 1 else waveforms)


class OnnxRunner:
    """Adapts a batch to the input of an ONNX Runtime `session`: (samples), (batch, samples) or (batch, 1, samples).

    Attributes:
        output_names: The names of the graph's outputs, in order.
        batch_size: The graph's fixed batch size, or None.
        input_samples: The graph's fixed input length, or None.
    """

    def __init__(self, session: Any) -> None:
        self._session = session
        inputs = session.get_inputs()
        shape = [size if isinstance(size, int) and size > 0 else None for size in inputs[0].shape] if inputs else []
        has_channels = any(size not in (1, None) for size in shape[1:-1])
        if len(inputs) != 1 or inputs[0].type not in _ONNX_DTYPES or not 1 <= len(shape) <= 3 or has_channels:
            listing = ", ".join(f"{item.name} {item.type} {item.shape}" for item in inputs)
            raise ValueError(f"it must have one floating-point input of shape (batch, samples), and has: {listing}.")
        self.output_names = [item.name for item in session.get_outputs()]
        self._input, self._rank = inputs[0], len(shape)
        self.batch_size = 1 if self._rank == 1 else shape[0]
        self.input_samples = shape[-1]

    def __call__(self, waveforms: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Return the flattened output."""
        size = self.batch_size
        if size is None or size == len(waveforms):
            return self._run_graph(waveforms)
        # The last batch is filled with repeated clips, whose rows are then dropped.
        filled = np.resize(waveforms, (-(-len(waveforms) // size) * size, waveforms.shape[1]))
        outputs = [self._run_graph(batch) for batch in np.split(filled, len(filled) // size)]
        keys = [key for key, array in outputs[0].items() if size == 1 or array.shape[:1] == (size,)]
        rows = {key: [output[key][None] if size == 1 else output[key] for output in outputs] for key in keys}
        return {key: np.concatenate(arrays)[: len(waveforms)] for key, arrays in rows.items()}

    def _run_graph(self, waveforms: NDArray[Any]) -> dict[str, NDArray[Any]]:
        batch = {1: waveforms[0], 2: waveforms, 3: waveforms[:, None]}[self._rank]
        values = self._session.run(None, {self._input.name: batch.astype(_ONNX_DTYPES[self._input.type])})
        return flatten_output(dict(zip(self.output_names, values, strict=True)))
