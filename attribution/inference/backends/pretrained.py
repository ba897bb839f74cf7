"""The backend of transformers audio classifiers, which include the models that fpdiag trains."""

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Self

import numpy as np
import torch
from transformers import AutoFeatureExtractor, AutoModelForAudioClassification

from fpdiag.attribution.feature_cache import CachedBackbone
from fpdiag.attribution.inference.backends.base import Backend, BatchOutput, Inputs
from fpdiag.attribution.models import AttributorModel
from fpdiag.core.audio.waveform import Waveform
from fpdiag.core.inference.fused_encoder import fuse_encoder
from fpdiag.core.inference.loading import load_model, load_pretrained
from fpdiag.core.inference.model_files import ModelFiles
from fpdiag.core.inference.onednn import pack_linear_weights
from fpdiag.core.inference.precision import exact_inference
from fpdiag.core.inference.torch_threads import map_in_replicas


class PretrainedBackend(Backend):
    def __init__(self, files: ModelFiles, device: str, gradients: bool) -> None:
        self.device = device
        self.model = load_model(AutoModelForAudioClassification, files).to(device)
        self.feature_extractor = load_pretrained(AutoFeatureExtractor, files)
        self.sampling_rate = self.feature_extractor.sampling_rate
        self.input_samples = getattr(self.model, "window_samples", None)
        self._is_builtin = isinstance(self.model, AttributorModel)
        self._takes_waveforms = self._is_builtin and files.config.get("fpdiag") is not None
        self.supports_batches = self._is_builtin or None
        self._select_kernels(fuse=not gradients)
        if not gradients:
            pack_linear_weights(self.model)

    def _select_kernels(self, fuse: bool) -> None:
        self._backbone = CachedBackbone(self.model, fuse=fuse) if self._is_builtin else None
        if fuse and not self._is_builtin:
            fuse_encoder(self.model)

    def prepare_clip(self, samples: Waveform) -> Inputs:
        if self._takes_waveforms:  # its feature extractor only conditions
            return super().prepare_clip(samples)
        if self.input_samples:
            samples = np.resize(samples, self.input_samples)
        features = self.feature_extractor(samples, sampling_rate=self.sampling_rate, return_tensors="pt")
        return {name: tensor.numpy() for name, tensor in features.items()}

    def run_batch(self, inputs: Inputs) -> BatchOutput:
        tensors = self.move_inputs(inputs)
        with exact_inference():
            if self._backbone:
                waveforms = tensors["input_values"]
                output = self.model.classify([waveforms], self._backbone(waveforms))
            else:
                output = self.model(**tensors)
        optional = (getattr(output, name, None) for name in ("unknown_scores", "reference_scores", "embeddings"))
        arrays = (None if tensor is None else tensor.cpu().numpy() for tensor in optional)
        return BatchOutput(output.logits.cpu().numpy(), *arrays)

    def map_batches[T, R](self, function: Callable[[Self, T], R], batches: Iterable[T]) -> Iterator[R]:
        """On the CPU, run one replica with fused kernels per core, which is faster than intra-operator threads."""
        is_custom = type(self.model).__module__.startswith("transformers_modules.")  # may not survive a copy
        if self.device != "cpu" or torch.get_num_threads() == 1 or is_custom:
            return super().map_batches(function, batches)
        return map_in_replicas(partial(function, self), lambda: partial(function, self._create_replica()), batches)

    def _create_replica(self) -> Self:
        """Return a copy that shares the weights, and has its own module state."""
        replica = copy.copy(self)
        shared = {id(tensor): tensor for tensor in chain(self.model.parameters(), self.model.buffers())}
        replica.model = copy.deepcopy(self.model, shared)
        replica._select_kernels(fuse=True)
        return replica
