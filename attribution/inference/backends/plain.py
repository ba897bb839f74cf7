"""The backends of models that map waveforms to scores: a torch module, an ONNX graph or a function."""

import copy
import os
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
from loky import cpu_count
from numpy.typing import NDArray

from fpdiag.attribution.hosted.output_layout import OutputLayout, are_probabilities, flatten_output, infer_layout
from fpdiag.attribution.hosted.runners import OnnxRunner, call_module
from fpdiag.attribution.inference.backends.base import Backend, BatchOutput, Inputs
from fpdiag.core.audio.waveform import Waveform
from fpdiag.core.errors import format_sample
from fpdiag.core.inference.onnx_runtime import import_onnxruntime


def create_probe_clips(rate: int) -> list[Waveform]:
    """Return noise and a noisy tone, which differ in length and level."""
    noise = np.random.default_rng(0).normal(size=4 * rate).astype(np.float32)
    tone = np.sin(np.arange(3 * rate, dtype=np.float32) * (2 * np.pi * 220 / rate))
    return [0.02 * noise, 0.2 * tone + 0.01 * noise[: len(tone)]]


class PlainBackend(Backend):
    layout: OutputLayout

    @abstractmethod
    def run_model(self, waveforms: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
        """Return the flattened output for a (batch, samples) array."""

    def run_batch(self, inputs: Inputs) -> BatchOutput:
        waveforms = inputs["input_values"]
        return BatchOutput(**self.layout.select_outputs(self.run_model(waveforms), len(waveforms)))

    def configure_outputs(self, labels: Sequence[str], logits_output: str | None) -> None:
        """Set `layout` from the model's output for two synthetic clips."""
        outputs = []
        for clip in create_probe_clips(self.sampling_rate):
            waveforms = self.prepare_clip(clip)["input_values"]
            try:
                outputs.append(self.run_model(waveforms))
            except Exception as error:  # the model's own code may raise any type
                remedy = "" if self.input_samples else " If it needs a fixed length, pass --input-samples N."
                cause = str(error).strip().partition("\n")[0]
                raise ValueError(
                    f"it fails on an input of shape {waveforms.shape} ({type(error).__name__}: {cause}).{remedy}"
                ) from error
        self.layout = infer_layout(outputs, len(labels), logits_output)

    def select_device(self, device: str) -> Self:
        """Return a backend on `device`."""
        return self


class ModuleBackend(PlainBackend):
    """Unless `owns_module`, the module's weights, device and training flags stay as the caller set them."""

    def __init__(self, module: Any, owns_module: bool) -> None:
        self.model, self._owns_module = module, owns_module
        self.device = next((str(tensor.device) for tensor in chain(module.parameters(), module.buffers())), "cpu")

    def run_model(self, waveforms: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
        from fpdiag.core.inference.precision import exact_inference

        with exact_inference():
            return flatten_output(call_module(self.model, self.move_inputs({"values": waveforms})["values"]))

    def select_device(self, device: str) -> Self:
        if device == self.device:
            return self
        backend = self if self._owns_module else copy.copy(self)
        backend.model = (self.model if self._owns_module else copy_module(self.model)).to(device)
        backend.device = device
        return backend


def copy_module(module: Any) -> Any:
    """Return a deep copy. Cached tensors with a gradient history, as `weight_norm` leaves, are detached."""
    import torch

    attributes = (value for submodule in module.modules() for value in vars(submodule).values())
    memo = {id(value): value.detach().clone() for value in attributes if torch.is_tensor(value) and not value.is_leaf}
    return copy.deepcopy(module, memo)


class OnnxBackend(PlainBackend):
    def __init__(self, path: Path) -> None:
        self._path = path
        self.runner = self._create_runner("CPUExecutionProvider")

    def _create_runner(self, provider: Any) -> OnnxRunner:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1 if os.environ.get("OMP_NUM_THREADS") == "1" else cpu_count()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the decoding threads need the cores
        return OnnxRunner(onnxruntime.InferenceSession(self._path, options, [provider]))

    def run_model(self, waveforms: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
        return self.runner(waveforms)

    def select_device(self, device: str) -> Self:
        if device == "cpu":
            return self
        backend = copy.copy(self)
        options = {"device_id": device.partition(":")[2], "use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}
        backend.runner, backend.device = self._create_runner(("CUDAExecutionProvider", options)), device
        return backend


class FunctionBackend(PlainBackend):
    """Calls a function from one waveform to a label, to probabilities by label, or to scores in label order."""

    supports_batches = False

    def __init__(self, function: Callable[[Waveform], Any]) -> None:
        self._function = function
        self._labels: Sequence[str] = ()
        self._logits_output: str | None = None

    def configure_outputs(self, labels: Sequence[str], logits_output: str | None) -> None:
        """Defer the synthetic clips until the function returns unlabeled scores."""
        self._labels, self._logits_output = labels, logits_output

    def run_model(self, waveforms: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
        return _flatten_scores(self._function(waveforms[0].copy()))

    def run_batch(self, inputs: Inputs) -> BatchOutput:
        result = self._function(inputs["input_values"][0].copy())
        if isinstance(result, str):
            result = {result: 1.0}
        if isinstance(result, Mapping) and all(np.ndim(value) == 0 for value in result.values()):
            return self._convert_probabilities(dict(result))
        if not hasattr(self, "layout"):
            super().configure_outputs(self._labels, self._logits_output)
        return BatchOutput(**self.layout.select_outputs(_flatten_scores(result), 1))

    def _convert_probabilities(self, by_label: dict[str, float]) -> BatchOutput:
        score = by_label.pop("unknown_score", None)
        if unknown_labels := by_label.keys() - set(self._labels):
            raise ValueError(f"it returned {format_sample(unknown_labels)}, which the labels do not include.")
        probabilities = np.array([[float(by_label.get(label, 0)) for label in self._labels]])
        if not are_probabilities(probabilities):
            raise ValueError("the probabilities that it returned must be from 0 to 1, and sum to 1.")
        with np.errstate(divide="ignore"):
            return BatchOutput(np.log(probabilities), None if score is None else np.array([float(score)]))


def _flatten_scores(result: Any) -> dict[str, NDArray[Any]]:
    is_number_list = isinstance(result, list | tuple) and all(map(np.isscalar, result))
    return flatten_output(np.array(result, np.float32) if is_number_list else result)
