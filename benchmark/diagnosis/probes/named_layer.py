"""Preparing Grad-CAM on a layer that the user names: finding the layer, and the time axis of its output."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fpdiag.attribution.hosted.output_layout import OutputLayout, get_output_fields
from fpdiag.attribution.hosted.runners import call_module
from fpdiag.attribution.inference.attributor import Attributor
from fpdiag.attribution.inference.backends.plain import copy_module, create_probe_clips
from fpdiag.core.audio.waveform import SAMPLE_RATE, Waveform
from fpdiag.core.errors import FpdiagError, make_unknown_name_error

# Moving a change from the second to the fourth fifth of a clip moves it by 0.4 of a time axis that spans the clip.
_MIN_CENTROID_SHIFT = 0.1
_MAX_PROBE_SAMPLES = 30 * SAMPLE_RATE


class _LogitsAdapter(nn.Module):
    """Gives a plain module the call signature of a transformers classifier."""

    def __init__(self, module: nn.Module, layout: OutputLayout) -> None:
        super().__init__()
        self.module, self.layout = module, layout

    def forward(self, input_values: Tensor, **_: Any) -> SimpleNamespace:
        scores = get_output_fields(call_module(self.module, input_values))[self.layout.logits].reshape(1, -1)
        return SimpleNamespace(logits=scores.clamp(min=1e-30).log() if self.layout.is_probabilities else scores)


def get_differentiable_model(attributor: Attributor, layer_name: str) -> tuple[nn.Module, str]:
    """Return a model whose output has `logits`, and the layer's name in it. A plain module is copied."""
    module, layout = attributor.model, getattr(attributor.backend, "layout", None)
    if layout is None and hasattr(module, "source_directory"):  # a converted model
        module, layout = getattr(module, "module", None), getattr(module, "layout", None)
    if module is None:
        raise FpdiagError("Grad-CAM needs gradients, which an ONNX model or a function does not provide. Omit --layer.")
    names = sorted((name for name, _ in module.named_modules() if name), key=lambda name: name.count("."))
    if layer_name not in names:
        raise make_unknown_name_error("layer", layer_name, names)
    return (
        (_LogitsAdapter(copy_module(module), layout).eval(), f"module.{layer_name}") if layout else (module, layer_name)
    )


def find_time_axis(model: nn.Module, name: str, attributor: Attributor) -> int:
    """Return the axis of the layer's output along which a change to the input moves when it is made later."""
    sample_count = attributor.window_samples or getattr(attributor.feature_extractor, "n_samples", 4 * SAMPLE_RATE)
    noise, tone = (np.resize(clip, min(sample_count, _MAX_PROBE_SAMPLES)) for clip in create_probe_clips(SAMPLE_RATE))
    fifths = np.arange(len(noise)) * 5 // len(noise)
    clips = (noise, np.where(fifths == 1, tone, noise), np.where(fifths == 3, tone, noise))
    base, early, late = (_capture_output(model, name, attributor, clip) for clip in clips)
    shifts = [_compute_centroid(late - base, axis) - _compute_centroid(early - base, axis) for axis in range(base.ndim)]
    if base.ndim < 3 or max(shifts) < _MIN_CENTROID_SHIFT:
        raise FpdiagError(
            f"The output of the layer {name.removeprefix('module.')!r}, of shape {tuple(base.shape)}, has no axis that "
            "follows time. Name an earlier layer, such as the last convolution."
        )
    return int(np.argmax(shifts))


def arrange_axes(time_axis: int, output: Tensor) -> Tensor:
    """Return `output` as channels x other positions x time. Channels are the first axis besides batch and time."""
    moved = output.movedim(time_axis, -1)
    if 1 in moved.shape[:-1]:
        moved = moved.squeeze(moved.shape.index(1))
    return moved.reshape(len(moved), -1, moved.shape[-1])


def _capture_output(model: nn.Module, name: str, attributor: Attributor, clip: Waveform) -> Tensor:
    outputs = []

    def record_output(_module: nn.Module, _inputs: Any, output: Any) -> None:
        if torch.is_tensor(tensor := output[0] if isinstance(output, tuple) else output):
            outputs.append(tensor.clone())  # the next layer may modify it in place

    with model.get_submodule(name).register_forward_hook(record_output), torch.no_grad():
        model(**attributor.prepare_inputs(clip))
    if not outputs:
        raise FpdiagError(f"The layer {name.removeprefix('module.')!r} is never called, or returns no tensor.")
    return outputs[-1]


def _compute_centroid(change: Tensor, axis: int) -> float:
    """Return the center of the energy of `change` along `axis`, from 0 to 1."""
    energy = change.movedim(axis, 0).reshape(change.shape[axis], -1).double().square().sum(dim=1).cpu().numpy()
    return float(np.average((np.arange(len(energy)) + 0.5) / len(energy), weights=energy + 1e-30))
