"""Mel-power spectrograms, and a clip's residual energy against the real recording of its utterance."""

from dataclasses import dataclass
from functools import cache

import librosa  # loads its submodules, and numba, only on first attribute access
import numpy as np
from sklearn.metrics import euclidean_distances

from fpdiag.benchmark.scoring.statistics import Floats
from fpdiag.core.audio.waveform import SAMPLE_RATE, Waveform

BAND_COUNT = 64
FFT_SIZE = 512
HOP_LENGTH = 160
FRAME_SECONDS = HOP_LENGTH / SAMPLE_RATE
_POWER_FLOOR = 1e-10  # near the noise of 16-bit samples, so that digital silence is no outlier


@dataclass(frozen=True)
class Residual:
    """Generated minus real, in dB."""

    by_band: Floats  # of the means over time, which need no alignment
    by_frame: Floats  # on the real recording's frames


def get_band_frequencies() -> Floats:
    """Return the center frequency of each mel band, in Hz."""
    return librosa.mel_frequencies(BAND_COUNT + 2, fmax=SAMPLE_RATE / 2)[1:-1]


def compute_log_mel(waveform: Waveform) -> Floats:
    """Return the mel power in dB, frames x bands. Frame `i` is centered on sample `i * HOP_LENGTH`."""
    stft = librosa.stft(waveform.astype(float), n_fft=FFT_SIZE, hop_length=HOP_LENGTH).T
    return 10 * np.log10((stft.real**2 + stft.imag**2) @ _get_mel_filters() + _POWER_FLOOR)


@cache
def _get_mel_filters() -> Floats:
    """`librosa.feature.melspectrogram` would compute them for every clip."""
    return librosa.filters.mel(sr=SAMPLE_RATE, n_fft=FFT_SIZE, n_mels=BAND_COUNT, dtype=float).T


def compute_frame_distances(first: Floats, second: Floats) -> Floats:
    """Return the Euclidean distance of each pair of frames, after subtracting each clip's mean spectrum."""
    return euclidean_distances(first - first.mean(axis=0), second - second.mean(axis=0))


def compute_residual(clip: Floats, real: Floats) -> Residual:
    """Return the log-mel spectrogram `clip` minus `real`, with frames aligned by dynamic time warping."""
    real_frames, clip_frames = librosa.sequence.dtw(C=compute_frame_distances(real, clip))[1][::-1].T
    differences = clip.mean(axis=1)[clip_frames] - real.mean(axis=1)[real_frames]
    by_frame = np.bincount(real_frames, differences) / np.bincount(real_frames)
    return Residual(clip.mean(axis=0) - real.mean(axis=0), by_frame)


def resize_curve(curve: Floats, point_count: int) -> Floats:
    """Interpolate `curve` linearly to `point_count` evenly spaced points."""
    return np.interp((np.arange(point_count) + 0.5) / point_count, (np.arange(len(curve)) + 0.5) / len(curve), curve)
