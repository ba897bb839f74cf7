"""w2v-BERT's input features in PyTorch: those of `SeamlessM4TFeatureExtractor`, computed on the waveforms' device."""

import torch
from torch import Tensor
from transformers.audio_utils import mel_filter_bank, window_function

from .base import SAMPLE_RATE

_FRAME_LENGTH, _HOP_LENGTH, _FFT_SIZE = 400, 160, 512
_PREEMPHASIS = 0.97
_MEL_FLOOR = 2**-23
_WINDOW = 2**15 * window_function(_FRAME_LENGTH, "povey", periodic=False)  # Kaldi's samples are 16-bit integers
_MEL_FILTERS = mel_filter_bank(
    num_frequency_bins=_FFT_SIZE // 2 + 1,
    num_mel_filters=80,
    min_frequency=20,
    max_frequency=SAMPLE_RATE // 2,
    sampling_rate=SAMPLE_RATE,
    mel_scale="kaldi",
    triangularize_in_mel_space=True,
)


def compute_filterbank(waveforms: Tensor) -> Tensor:
    """Return (batch, time, 160) pairs of log-mel frames, with each band normalized over the clip.

    An odd last frame is dropped. Padding it, the extractor's default, is equivalent but needs a mask.
    """
    # In float32, the FFT's rounding would dominate the empty bands of a low-passed clip. Apple's GPUs have no float64.
    samples = (waveforms.cpu() if waveforms.is_mps else waveforms).double()
    window, filters = (torch.from_numpy(array).to(samples, non_blocking=True) for array in (_WINDOW, _MEL_FILTERS))
    frames = samples.unfold(1, _FRAME_LENGTH, _HOP_LENGTH)
    frames = frames - frames.mean(dim=-1, keepdim=True)
    frames = frames - _PREEMPHASIS * torch.cat([frames[..., :1], frames[..., :-1]], dim=-1)
    spectrum = torch.fft.rfft(frames * window, _FFT_SIZE)
    bands = ((spectrum.real.square() + spectrum.imag.square()) @ filters).clamp(min=_MEL_FLOOR).log()
    bands = bands - bands.mean(dim=1, keepdim=True)
    bands = bands / (bands.square().sum(dim=1, keepdim=True) / (bands.shape[1] - 1) + 1e-7).sqrt()
    pair_count = bands.shape[1] // 2
    return bands[:, : 2 * pair_count].reshape(len(bands), pair_count, -1).float().to(waveforms)
