"""RawNet2 at the size of the ASVspoof 2021 baseline (Tak et al., 2021): 17,629,610 parameters for ten classes."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .base import SAMPLE_RATE, WINDOW_SAMPLES, AttributorConfig, AttributorModel, NearestClass

FILTER_COUNT, TAP_COUNT = 20, 1025
CHANNELS = (FILTER_COUNT, 20, 20, 128, 128, 128, 128)
FFT_SIZE = 65_536  # the next power of two above the window


class RawNet2Config(AttributorConfig):
    model_type = "fpdiag-rawnet2"
    gru_width: int = 1024
    gru_layers: int = 3


class SincFilters(nn.Module):
    """Fixed band-pass filters whose edges are evenly spaced in mel."""

    def __init__(self) -> None:
        super().__init__()
        edges = 700 * (np.geomspace(1, 1 + SAMPLE_RATE / 2 / 700, FILTER_COUNT + 1)[:, None] - 1) / (SAMPLE_RATE / 2)
        low_passes = edges * np.sinc(edges * (np.arange(TAP_COUNT) - TAP_COUNT // 2))
        self.taps = nn.Buffer(torch.tensor(np.diff(low_passes, axis=0) * np.hamming(TAP_COUNT), dtype=torch.float32))

    def forward(self, waveforms: Tensor) -> Tensor:
        # The taps are symmetric, so this equals `conv1d` without padding, with far fewer operations.
        responses = torch.fft.rfft(self.taps, FFT_SIZE)
        bands = (torch.fft.irfft(spectrum * responses) for spectrum in torch.fft.rfft(waveforms, FFT_SIZE))
        valid = slice(TAP_COUNT - 1, waveforms.shape[1])
        return torch.stack([functional.max_pool1d(band[:, valid].abs(), 3) for band in bands])


class GatedBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, is_first: bool) -> None:
        super().__init__()
        # The published network computes this norm and discards the result. It is retained so that the weights match.
        self.unused_norm = None if is_first else nn.BatchNorm1d(inputs).requires_grad_(False)
        self.body = nn.Sequential(
            nn.Conv1d(inputs, outputs, 3, padding=1),
            nn.BatchNorm1d(outputs),
            nn.LeakyReLU(0.3, inplace=True),
            nn.Conv1d(outputs, outputs, 3, padding=1),
        )
        self.skip = nn.Identity() if inputs == outputs else nn.Conv1d(inputs, outputs, 1)
        self.gate = nn.Linear(outputs, outputs)

    def forward(self, maps: Tensor) -> Tensor:
        maps = functional.max_pool1d(self.body(maps) + self.skip(maps), 3)
        scale = self.gate(maps.mean(dim=-1)).sigmoid()[..., None]
        return maps * scale + scale


class RawNet2(nn.Module):
    def __init__(self, config: RawNet2Config) -> None:
        super().__init__()
        self.filters = SincFilters()
        self.first_norm = nn.BatchNorm1d(FILTER_COUNT)
        self.blocks = nn.Sequential(*(GatedBlock(*pair, is_first=i == 0) for i, pair in enumerate(pairwise(CHANNELS))))
        self.last_norm = nn.BatchNorm1d(CHANNELS[-1])
        self.gru = nn.GRU(CHANNELS[-1], config.gru_width, config.gru_layers, batch_first=True)
        self.embedding = nn.Linear(config.gru_width, config.gru_width)
        self.output = nn.Linear(config.gru_width, config.class_count)

    def forward(self, waveforms: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.blocks(functional.selu(self.first_norm(self.filters(waveforms))))
        self.gru.flatten_parameters()  # cuDNN needs contiguous weights
        states, _ = self.gru(functional.selu(self.last_norm(maps)).transpose(1, 2))
        embeddings = self.embedding(states[:, -1])
        return self.output(embeddings), embeddings


class RawNet2Model(AttributorModel):
    config_class = RawNet2Config
    window_samples = WINDOW_SAMPLES
    explained_layer = "head.blocks.5"
    explained_axes = ("batch", "channel", "time")

    def __init__(self, config: RawNet2Config) -> None:
        super().__init__(config)
        self.head = RawNet2(config)
        self.novelty = NearestClass(config.class_count, config.gru_width)
        self.post_init()
