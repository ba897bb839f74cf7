"""Microsoft's DNSMOS P.835 network, with rows that several windows share computed once.

A layer's output row depends only on two or three input rows. So each distinct row has an index, a window is a list of
row indices, and a layer runs on the distinct tuples of indices. Overlapping windows and the repeats in a tiled clip
add no computation, and the result equals that of the full network on each window.

Clips of equal length have the same indices, so a batch is one image with the clips side by side.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import starmap

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fpdiag.builder.quality.dnsmos.winograd import Convolution, PatchExtractor, WinogradConvolution, get_padded_width
from fpdiag.core.audio.waveform import Waveform
from fpdiag.core.inference.precision import disable_tf32
from fpdiag.core.inference.torch_threads import map_in_replicas

Indices = NDArray[np.int64]

_HOP_LENGTH = 160
_FRAME_LENGTH = 2 * _HOP_LENGTH
_WINDOW_FRAMES = 900
_POWER_FLOOR = 1e-12
_CONV_LAYERS = ("conv2d", *(f"conv2d_{index}" for index in range(1, 7)))
_POOLED_LAYERS = ("conv2d_3", "conv2d_4", "conv2d_5")
_DENSE_LAYERS = ("dense", "dense_1", "dense_3")
_ROWS_PER_BATCH = {"cpu": 64, "cuda": 4096}  # over all clips; sized to fit the CPU cache
_ALIGNMENT = 64  # bytes, as in PyTorch's allocator; MKL's rounding may depend on alignment


@dataclass(frozen=True)
class _Features:
    rows: Tensor  # row, clip, bin, channel; zero in the last row and beyond `bins`
    bins: int
    windows: Indices  # the row indices of each window


@torch.inference_mode()
@disable_tf32()
def compute_raw_scores(waveforms: Sequence[Waveform], starts: Indices, device: str) -> NDArray[np.float32]:
    """Return uncalibrated SIG, BAK and OVRL by clip and window. The equal-length clips are extended periodically."""
    features = _compute_log_spectrum(waveforms, starts, device)
    for name, convolution in zip(_CONV_LAYERS, _load_convolutions(device), strict=True):
        features = _apply_convolution(features, convolution)
        if name in _POOLED_LAYERS:
            features = _apply_max_pool(features)
    values = features.rows.amax(dim=2)[features.windows].amax(dim=1).flatten(0, 1)
    weights = _load_weights(device)
    for name in _DENSE_LAYERS:
        kernel, bias = (weights[f"{name}/{op}/ReadVariableOp/resource:0"] for op in ("MatMul", "BiasAdd"))
        values = values.relu() @ kernel + bias
    return values.unflatten(0, (len(starts), -1)).transpose(0, 1).cpu().numpy()


def _compute_log_spectrum(waveforms: Sequence[Waveform], starts: Indices, device: str) -> _Features:
    length = len(waveforms[0])
    positions = (starts[:, None] + _HOP_LENGTH * np.arange(_WINDOW_FRAMES)) % length
    frame_starts, windows = np.unique(positions, return_inverse=True)
    sample_indices = (frame_starts[:, None] + np.arange(_FRAME_LENGTH)) % length
    samples = torch.from_numpy(np.stack(waveforms)).to(device)
    frames = samples[:, sample_indices].flatten(0, 1)
    weights = _load_weights(device)
    real, imaginary = (frames @ weights[f"time2freq/stft-{op}/kernel:0"][..., 0].T for op in ("real", "imag"))
    spectrum = (real**2 + imaginary**2).clamp(min=_POWER_FLOOR).log10()
    return _pad_features(spectrum.unflatten(0, (len(waveforms), -1)).transpose(0, 1)[..., None], windows)


def _apply_convolution(features: _Features, convolution: Convolution) -> _Features:
    """Apply `convolution` to a row sequence that has each distinct triple of rows at its first occurrence."""
    rows = features.rows
    padded = np.pad(features.windows, ((0, 0), (1, 1)), constant_values=len(rows) - 1)
    triples = np.ravel_multi_index((padded[:, :-2], padded[:, 1:-1], padded[:, 2:]), (len(rows),) * 3)
    _, first_indices, windows = np.unique(triples, return_index=True, return_inverse=True)
    top_indices = np.ravel_multi_index(np.unravel_index(first_indices, triples.shape), padded.shape)
    retained = np.unique(top_indices[:, None] + np.arange(3))
    row_indices = torch.from_numpy(padded.ravel()[retained]).to(rows.device)

    output = _allocate_tensor((len(row_indices) - 1, *rows.shape[1:3], convolution.channels), rows.device)
    output[-1] = 0
    batch_size = max(_ROWS_PER_BATCH[rows.device.type] // rows.shape[1], 1)

    @torch.inference_mode()  # the mode is per thread
    def convolve_rows(start: int) -> None:
        batch = output[:-1][start : start + batch_size]
        convolution(rows.flatten(1, 2), row_indices[start : start + batch_size + 2], out=batch)
        batch[:, :, features.bins :] = 0

    starts = range(0, len(output) - 1, batch_size)
    list(map_in_replicas(convolve_rows, lambda: convolve_rows, starts) if rows.is_cpu else map(convolve_rows, starts))
    return _Features(output, features.bins, np.searchsorted(retained, top_indices)[windows])


def _apply_max_pool(features: _Features) -> _Features:
    """Apply 2 by 2 max pooling; an odd last row or bin is dropped."""
    rows, shape = features.rows[:, :, : features.bins], (len(features.rows),) * 2
    pairs = np.ravel_multi_index((features.windows[:, :-1:2], features.windows[:, 1::2]), shape)
    unique_pairs, windows = np.unique(pairs, return_inverse=True)
    upper, lower = np.unravel_index(unique_pairs, shape)
    pooled_bins = torch.maximum(rows[:, :, :-1:2], rows[:, :, 1::2])
    return _pad_features(torch.maximum(pooled_bins[upper], pooled_bins[lower]), windows)


def _allocate_tensor(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Allocate with NumPy, which requests huge pages. With PyTorch, page faults took a third of a long clip's time."""
    if device.type != "cpu":
        return torch.empty(shape, device=device)
    byte_count = 4 * math.prod(shape)
    buffer = np.empty(byte_count + _ALIGNMENT, np.uint8)
    return torch.from_numpy(buffer[-buffer.ctypes.data % _ALIGNMENT :][:byte_count].view(np.float32)).view(shape)


def _pad_features(rows: Tensor, windows: Indices) -> _Features:
    bins = rows.shape[2]
    return _Features(functional.pad(rows, (0, 0, 0, get_padded_width(bins) - bins, 0, 0, 0, 1)), bins, windows)


@cache
def _load_convolutions(device: str) -> list[Convolution]:
    weights = _load_weights(device)
    first, second, *others = ((weights[f"{name}/kernel:0"], weights[f"{name}/bias:0"]) for name in _CONV_LAYERS)
    extractor = PatchExtractor(*first)
    return [extractor, WinogradConvolution(*second, extractor.kernel), *starmap(WinogradConvolution, others)]


@cache
def _load_weights(device: str) -> dict[str, Tensor]:
    model = onnx.load_from_string((files("speechmos") / "dnsmos_models" / "sig_bak_ovr.onnx").read_bytes())
    arrays = {initializer.name: onnx.numpy_helper.to_array(initializer) for initializer in model.graph.initializer}
    return {key.removeprefix("mos_estimator_logpow/"): torch.tensor(array).to(device) for key, array in arrays.items()}
