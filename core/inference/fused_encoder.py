"""wav2vec2-base's feature encoder for CPU inference: equal up to rounding, with fewer passes over memory."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from transformers import PreTrainedModel
from transformers.models.wav2vec2.modeling_wav2vec2 import Wav2Vec2FeatureEncoder

from fpdiag.core.inference.onednn import HAS_ONEDNN, apply_conv_gelu, apply_linear


class _FusedEncoder(nn.Module):
    """Tensors stay channels-last, which is oneDNN's native layout."""

    def __init__(self, encoder: Wav2Vec2FeatureEncoder) -> None:
        super().__init__()
        first_layer, *other_layers = encoder.conv_layers
        self.first_conv, self.norm = first_layer.conv, first_layer.layer_norm
        self.strided_convs = [
            (conv.weight[:, :, None].contiguous(memory_format=torch.channels_last), conv.bias, conv.stride[0])
            for conv in (layer.conv for layer in other_layers)
        ]

    def forward(self, clips: Tensor) -> Tensor:
        # Each clip has its own first kernel, and one clip's activations already exceed the CPU cache.
        return torch.stack([self._encode_clip(clip) for clip in clips]).mT

    def _encode_clip(self, clip: Tensor) -> Tensor:
        """Return (time, channel) features."""
        frames = clip.unfold(0, self.first_conv.kernel_size[0], self.first_conv.stride[0])
        # The norm is over time, so the few samples of a frame give its statistics, and it folds into the weights.
        kernel = self.first_conv.weight.flatten(1)
        variance = (kernel.double() @ frames.T.double().cov(correction=0) * kernel).sum(dim=1)
        scale = self.norm.weight / (variance + self.norm.eps).sqrt().float()
        hidden = apply_linear(frames - frames.mean(dim=0), kernel * scale[:, None], self.norm.bias, gelu=True)
        hidden = hidden[None, None].permute(0, 3, 1, 2)
        for kernel, bias, stride in self.strided_convs:
            hidden = apply_conv_gelu(hidden, kernel, bias, stride)
        return hidden[0, :, 0].T


def _freeze_parametrizations(module: Any) -> None:
    """Like `remove_parametrizations`, which would modify the class that `module` shares with its deep copies."""
    tensors = {name: getattr(module, name).detach() for name in module.parametrizations}
    module.__class__ = parametrize.type_before_parametrizations(module)
    del module.parametrizations
    for name, tensor in tensors.items():
        setattr(module, name, nn.Parameter(tensor, requires_grad=False))


def fuse_encoder(model: PreTrainedModel) -> None:
    """Replace the feature encoder of `model` with the fused one, if it is on the CPU and uses group norm and GELU.

    Also compute weight-normalized kernels once, and not in every call. The model is then for inference only.
    """
    for module in list(filter(parametrize.is_parametrized, model.modules())):
        _freeze_parametrizations(module)
    encoder = getattr(model.base_model, "feature_extractor", None)
    if (
        type(encoder) is Wav2Vec2FeatureEncoder
        and (model.config.feat_extract_norm, model.config.feat_extract_activation) == ("group", "gelu")
        and model.device.type == "cpu"
        and HAS_ONEDNN
    ):
        model.base_model.feature_extractor = _FusedEncoder(encoder)
