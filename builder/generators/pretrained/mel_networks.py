"""The log-mel front end and the inference networks of HiFi-GAN and MelGAN.

Attribute names and layer order match the state dicts of the published checkpoints.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.audio_utils import mel_filter_bank

SAMPLE_RATE, FFT_SIZE, HOP_LENGTH, MEL_COUNT = 22_050, 1024, 256, 80
_STRIDES = (8, 8, 2, 2)
# About 4.5 s. This bounds memory: heap fragmentation over many clip lengths grows with the largest activation.
_CHUNK_FRAMES = 384
_CONTEXT_FRAMES = 16  # on each side; covers both networks' receptive fields


class LogMel(nn.Module):
    """Map [batch, samples] to [batch, mel bands, 1, frames]."""

    filters: Tensor
    window: Tensor

    def __init__(self, max_frequency: float, power_offset: float, base_ten: bool) -> None:
        super().__init__()
        filters = mel_filter_bank(
            FFT_SIZE // 2 + 1, MEL_COUNT, 0, max_frequency, SAMPLE_RATE, norm="slaney", mel_scale="slaney"
        )
        self.register_buffer("filters", torch.from_numpy(filters.T).float())
        self.register_buffer("window", torch.hann_window(FFT_SIZE))
        self.power_offset = power_offset
        self.log = torch.log10 if base_ten else torch.log

    def forward(self, samples: Tensor) -> Tensor:
        padded = functional.pad(samples, ((FFT_SIZE - HOP_LENGTH) // 2,) * 2, mode="reflect")
        spectrum = torch.stft(padded, FFT_SIZE, HOP_LENGTH, window=self.window, center=False, return_complex=True)
        magnitude = (spectrum.real.square() + spectrum.imag.square() + self.power_offset).sqrt()
        return self.log((self.filters @ magnitude).clamp(min=1e-5)).unsqueeze(2)


class _ChunkedVocoder(nn.Module):
    """Map [batch, samples] to [batch, samples], equal to one pass of `network` up to rounding."""

    def __init__(self, log_mel: LogMel, network: nn.Module) -> None:
        super().__init__()
        self.log_mel, self.network = log_mel, network

    def forward(self, samples: Tensor) -> Tensor:
        mel, chunks = self.log_mel(samples), []
        for start in range(0, mel.shape[-1], _CHUNK_FRAMES):
            context = min(start, _CONTEXT_FRAMES)
            output = self.network(mel[..., start - context : start + _CHUNK_FRAMES + _CONTEXT_FRAMES]).flatten(1)
            chunks.append(output[:, context * HOP_LENGTH : (context + _CHUNK_FRAMES) * HOP_LENGTH])
        return torch.cat(chunks, dim=1)


class _HifiGanResidual(nn.Module):
    def __init__(self, width: int, kernel_size: int) -> None:
        super().__init__()
        self.convs1 = nn.ModuleList(_build_conv(width, width, kernel_size, dilation) for dilation in (1, 3, 5))
        self.convs2 = nn.ModuleList(_build_conv(width, width, kernel_size) for _ in range(3))

    def forward(self, hidden: Tensor) -> Tensor:
        for dilated, plain in zip(self.convs1, self.convs2, strict=True):
            hidden = plain(functional.leaky_relu_(dilated(functional.leaky_relu(hidden, 0.1)), 0.1)).add_(hidden)
        return hidden


class HifiGanNetwork(nn.Module):
    """The V1 (`width` 512) and V2 (`width` 128) generator of Kong et al. (2020)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv_pre = _build_conv(MEL_COUNT, width, 7)
        self.ups, self.resblocks = nn.ModuleList(), nn.ModuleList()
        for stride in _STRIDES:
            self.ups.append(_build_upsampler(width, stride))
            width //= 2
            self.resblocks.extend(_HifiGanResidual(width, kernel_size) for kernel_size in (3, 7, 11))
        self.conv_post = _build_conv(width, 1, 7)

    def forward(self, mel: Tensor) -> Tensor:
        hidden = self.conv_pre(mel)
        for index, upsample in enumerate(self.ups):
            hidden = upsample(functional.leaky_relu_(hidden, 0.1))
            first, second, third = self.resblocks[3 * index : 3 * index + 3]
            hidden = first(hidden).add_(second(hidden)).add_(third(hidden)).div_(3)
        return self.conv_post(functional.leaky_relu_(hidden, 0.01)).tanh_()


class _MelGanResidual(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        dilated = _build_reflected_conv(width, width, 3, dilation)
        self.block = nn.Sequential(nn.LeakyReLU(0.2), *dilated, nn.LeakyReLU(0.2, True), nn.Conv2d(width, width, 1))
        self.shortcut = nn.Conv2d(width, width, 1)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.shortcut(hidden).add_(self.block(hidden))


def build_melgan(width: int) -> nn.Sequential:
    """Build the generator of Kumar et al. (2019), with `width` channels in its first layer."""
    layers = _build_reflected_conv(MEL_COUNT, width, 7)
    for stride in _STRIDES:
        layers += [nn.LeakyReLU(0.2, True), _build_upsampler(width, stride)]
        width //= 2
        layers += [_MelGanResidual(width, dilation) for dilation in (1, 3, 9)]
    return nn.Sequential(*layers, nn.LeakyReLU(0.2, True), *_build_reflected_conv(width, 1, 7), nn.Tanh())


def load_melgan(checkpoint: dict[str, Tensor]) -> nn.Module:
    """Return the waveform-to-waveform network of a descriptinc/melgan-neurips checkpoint."""
    network = build_melgan(len(checkpoint["model.1.bias"]))
    _load_state(network, {key.removeprefix("model."): value for key, value in checkpoint.items()})
    return _ChunkedVocoder(LogMel(SAMPLE_RATE / 2, power_offset=0, base_ten=True), network)


def load_hifigan(checkpoint: dict[str, dict[str, Tensor]], width: int | None) -> nn.Module:
    """Return the waveform-to-waveform network of a jik876/hifi-gan checkpoint. A `width` of None accepts any."""
    network = HifiGanNetwork(width or len(checkpoint["generator"]["conv_pre.bias"]))
    _load_state(network, checkpoint["generator"])
    return _ChunkedVocoder(LogMel(8000, power_offset=1e-9, base_ten=False), network)


def _build_conv(in_channels: int, out_channels: int, kernel_size: int, dilation: int = 1) -> nn.Module:
    padding = dilation * (kernel_size // 2)
    return nn.Conv2d(in_channels, out_channels, (1, kernel_size), padding=(0, padding), dilation=(1, dilation))


def _build_reflected_conv(in_channels: int, out_channels: int, kernel_size: int, dilation: int = 1) -> list[nn.Module]:
    padding = dilation * (kernel_size // 2)
    conv = nn.Conv2d(in_channels, out_channels, (1, kernel_size), dilation=(1, dilation))
    return [nn.ReflectionPad2d((padding, padding, 0, 0)), conv]


def _build_upsampler(width: int, stride: int) -> nn.Module:
    return nn.ConvTranspose2d(width, width // 2, (1, 2 * stride), (1, stride), padding=(0, stride // 2))


def _load_state(network: nn.Module, stored: dict[str, Tensor]) -> None:
    """Fold weight norm, and load the 1-D kernels as channels-last 2-D ones, for which oneDNN reorders no activation."""
    state = {key: value for key, value in stored.items() if not key.endswith(("weight_g", "weight_v"))}
    for key, direction in stored.items():
        if key.endswith("weight_v"):
            name = key.removesuffix("_v")
            state[name] = direction * (stored[f"{name}_g"] / direction.norm(dim=(1, 2), keepdim=True))
    network.load_state_dict({key: value.unsqueeze(2) if value.ndim == 3 else value for key, value in state.items()})
    network.to(memory_format=torch.channels_last)
