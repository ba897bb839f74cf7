"""An on-disk cache of backbone outputs."""

import os
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fpdiag.attribution.models.base import AttributorModel
from fpdiag.core.audio.waveform import hash_samples
from fpdiag.core.filesystem import save_array
from fpdiag.core.hashing import hash_values
from fpdiag.core.inference.fused_encoder import fuse_encoder

CACHE_VARIABLE = "FPDIAG_FEATURE_CACHE"


class CachedBackbone:
    """`model.extract` for a (batch, samples) tensor, with each clip's backbone output cached in $FPDIAG_FEATURE_CACHE.

    The key hashes the samples and the backbone's weights, so all heads on one frozen backbone share the entries.
    """

    def __init__(self, model: AttributorModel, fuse: bool = False) -> None:
        """`fuse` substitutes faster layers that do not support gradients."""
        self.model = model
        self.directory = None
        if model.config.backbone_settings:
            if root := os.environ.get(CACHE_VARIABLE):
                self.directory = Path(root).expanduser() / _get_backbone_key(model, fuse)
            if fuse:
                fuse_encoder(model.backbone)

    def __call__(self, waveforms: Tensor) -> Tensor:
        if self.directory is None:
            return self.model.extract(waveforms)
        waveforms = self.model.fit_length(waveforms)
        paths = [self.directory / key[:2] / f"{key}.npy" for key in map(hash_samples, waveforms.cpu().numpy())]
        outputs = [_load_entry(path) for path in paths]
        if missing := [index for index, output in enumerate(outputs) if output is None]:
            for index, output in zip(missing, self.model.encode(waveforms[missing]).cpu().split(1), strict=True):
                save_array(paths[index], output.numpy())
                outputs[index] = output
        encoded = torch.cat([output for output in outputs if output is not None])
        return self.model.features(waveforms, encoded.to(waveforms.device))


def _load_entry(path: Path) -> Tensor | None:
    try:
        return torch.from_numpy(np.load(path))
    except FileNotFoundError, EOFError, ValueError:  # missing, or truncated by a power failure
        return None


def _get_backbone_key(model: AttributorModel, fuse: bool) -> str:
    weights = sha256()
    for _, tensor in sorted(model.backbone.state_dict().items()):
        weights.update(tensor.cpu().contiguous().numpy().data)
    # Rounding differs between devices, kernels, thread counts and library versions.
    arithmetic = (model.device.type, fuse, torch.get_num_threads(), torch.__version__, version("transformers"))
    settings = (model.config.backbone_settings, getattr(model.config, "standardise_input", None))
    encoder = (model.encode.__qualname__, model.encode_version)
    return hash_values(encoder, weights.hexdigest(), settings, arithmetic)[:24]
