"""Grad-CAM (Selvaraju et al., 2017) over time, for fpdiag's networks, transformers' classifiers or a named layer."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from fpdiag.attribution.inference.attributor import Attributor
from fpdiag.attribution.inference.backends.plain import create_probe_clips
from fpdiag.benchmark.diagnosis.probes.named_layer import arrange_axes, find_time_axis, get_differentiable_model
from fpdiag.benchmark.diagnosis.probes.spectra import HOP_LENGTH, resize_curve
from fpdiag.benchmark.scoring.statistics import Floats
from fpdiag.core.audio.waveform import SAMPLE_RATE, Waveform
from fpdiag.core.errors import FpdiagError

MAX_SAMPLES = 10 * SAMPLE_RATE


@dataclass(frozen=True)
class Layer:
    name: str
    arrange_output: Callable[[Tensor], Tensor]  # its output for one clip, as channels x other positions x time
    window: int | None = None  # the samples that its time axis spans, where that is not the clip's length
    tiled: bool = False  # whether a short clip is repeated to fill the window, or padded

    def map_to_frames(self, by_step: Floats, sample_count: int) -> Floats:
        """Map `by_step` from the layer's time axis to a clip's frames, averaging repeats and dropping padding."""
        starts = np.arange(0, (self.window or sample_count) + 1, HOP_LENGTH)
        frame_count = sample_count // HOP_LENGTH + 1
        values = resize_curve(by_step, len(starts))
        if not self.tiled or len(starts) == frame_count:
            return values[:frame_count]
        frame_indices = starts % sample_count // HOP_LENGTH
        return resize_curve(np.bincount(frame_indices, values) / np.bincount(frame_indices), frame_count)


def find_layer(model: Any, feature_extractor: Any) -> Layer | None:
    """Return the last layer of `model` that has a time axis, or None for an unsupported model."""
    if name := getattr(model, "explained_layer", None):
        return Layer(name, _make_arranger(model.explained_axes), getattr(model, "window_samples", None), tiled=True)
    if model.config.model_type == "audio-spectrogram-transformer":
        # Its head reads only the two class tokens, so patches have gradients only before the last attention.
        name = f"audio_spectrogram_transformer.layers.{model.config.num_hidden_layers - 1}.layernorm_before"
        grid = model.audio_spectrogram_transformer.embeddings.get_shape(model.config)
        return Layer(
            name, lambda tokens: tokens[0, 2:].T.unflatten(1, grid), model.config.max_length * SAMPLE_RATE // 100
        )
    if isinstance(getattr(model, "projector", None), nn.Linear):  # wav2vec 2.0 and related models, and Whisper
        return Layer("projector", lambda output: output.permute(2, 0, 1), getattr(feature_extractor, "n_samples", None))
    return None


def _get_padded_length(model: Any, feature_extractor: Any) -> int | None:
    """Return the length that the feature extractor pads every clip to, if there is one."""
    layer = find_layer(model, feature_extractor) if hasattr(model, "config") else None
    return layer.window if layer else None


def _make_arranger(axes: Sequence[str]) -> Callable[[Tensor], Tensor]:
    def arrange_output(output: Tensor) -> Tensor:
        moved = output.movedim((axes.index("channel"), axes.index("time")), (0, -1))
        return moved.reshape(len(moved), -1, moved.shape[-1])

    return arrange_output


@dataclass(frozen=True)
class GradCam:
    model: nn.Module
    prepare_inputs: Callable[[Waveform], dict[str, Any]]
    layer: Layer

    @classmethod
    def from_attributor(cls, attributor: Attributor, layer_name: str | None = None) -> Self | None:
        """Return the Grad-CAM of the layer `layer_name`, or else of the model's known layer, if it has one."""
        if layer_name is None:
            model = attributor.model
            layer = find_layer(model, attributor.feature_extractor) if attributor.feature_extractor else None
        else:
            model, name = get_differentiable_model(attributor, layer_name)
            time_axis = find_time_axis(model, name, attributor)
            window = attributor.window_samples or _get_padded_length(model, attributor.feature_extractor)
            layer = Layer(name, partial(arrange_axes, time_axis), window, tiled=bool(attributor.window_samples))
        # With the weights frozen, only what follows the layer is recorded for the gradient.
        grad_cam = cls(model.requires_grad_(False), attributor.prepare_inputs, layer) if layer else None
        if grad_cam and layer_name:
            try:
                grad_cam(create_probe_clips(SAMPLE_RATE)[0], [0])
            except RuntimeError as error:
                raise FpdiagError(f"The logits have no gradient at the layer {layer_name!r}: {error}") from error
        return grad_cam

    def crop_to_window(self, waveform: Waveform) -> Waveform:
        """Return the prefix of `waveform` that is explained."""
        return waveform[: min(self.layer.window or MAX_SAMPLES, MAX_SAMPLES)]

    def __call__(self, waveform: Waveform, labels: Sequence[int]) -> Floats:
        """Return the saliency of `labels` together for each mel frame of the cropped `waveform`, with a peak of 1."""
        waveform = self.crop_to_window(waveform)
        activations, gradients = map(self.layer.arrange_output, self.compute_gradients(waveform, labels))
        weights = gradients.mean(dim=(1, 2), keepdim=True)
        by_step = (weights * activations).sum(dim=0).relu().mean(dim=0).double().cpu().numpy()
        saliency = self.layer.map_to_frames(by_step, len(waveform))
        return saliency / saliency.max() if saliency.any() else saliency

    def compute_gradients(self, waveform: Waveform, labels: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Return the layer's output and the gradient of the score of `labels` with respect to it."""
        leaves = []

        def make_leaf(_module: nn.Module, _inputs: Any, output: Any) -> Any:
            is_tuple = isinstance(output, tuple)
            leaves.append((output[0] if is_tuple else output).detach().requires_grad_())
            downstream = leaves[-1].clone()  # the next layer may modify its input in place
            return (downstream, *output[1:]) if is_tuple else downstream

        # First among the hooks, because transformers collects hidden states with hooks of its own.
        hook = self.model.get_submodule(self.layer.name).register_forward_hook(make_leaf, prepend=True)
        # cuDNN has no backward pass for a recurrent layer outside training.
        with hook, torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):
            logits = self.model(**self.prepare_inputs(waveform)).logits[0]
            # An offset common to all logits does not affect the prediction.
            score = logits[list(labels)].logsumexp(dim=0) - logits.mean()
            return leaves[-1].detach(), torch.autograd.grad(score, leaves[-1])[0]

    def copy_with_random_weights(self) -> Self:
        """Return a copy whose weight matrices are noise of equal scale: the sanity check of Adebayo et al. (2018)."""
        model, generator = copy.deepcopy(self.model), torch.Generator().manual_seed(0)
        for weights in model.parameters():
            if weights.ndim > 1:
                weights.copy_(torch.randn(weights.shape, generator=generator) * weights.square().mean().sqrt().item())
        return type(self)(model, self.prepare_inputs, self.layer)
