"""Averaging channels to mono, and detecting channels that cancel in the average."""

import numpy as np
from numpy.typing import NDArray

from fpdiag.core.audio.waveform import Waveform

# Relative to the energy of a sum of uncorrelated channels. For two channels of equal level: a correlation below -0.75.
_MIN_ENERGY_RATIO = 0.25
# Spaced microphones can be out of phase in a short passage, such as a hum in a pause.
_MAX_CANCELED_ENERGY_SHARE = 0.2
_MIN_WINDOW_SAMPLES = 8000


class Downmixer:
    """Accumulates the mean of the channels, block by block. `polarities` holds a factor of 1 or -1 for each channel."""

    def __init__(self, polarities: NDArray[np.float32] | None = None) -> None:
        self._polarities = polarities
        self.samples: Waveform = np.zeros(0, np.float32)
        self._buffer = bytearray()  # grows in place; concatenating blocks would double the peak memory
        self._covariance = np.zeros((0, 0))
        self._total_energy = self._canceled_energy = 0.0

    @property
    def channels_cancel(self) -> bool:
        return self._canceled_energy > _MAX_CANCELED_ENERGY_SHARE * self._total_energy

    def append_block(self, block: NDArray[np.float32], rate: int) -> None:
        """Append `block`, of shape (samples, channels). Cancellation is measured in windows of about one second."""
        channel_count = block.shape[1]
        if channel_count == 1:
            self._append_samples(block.ravel())
            return
        if self._polarities is not None and len(self._polarities) == channel_count:
            block = block * self._polarities
        with np.errstate(invalid="ignore", over="ignore"):  # `as_waveform` rejects non-finite samples afterwards
            for window in np.array_split(block, max(len(block) // max(rate, _MIN_WINDOW_SAMPLES), 1)):
                self._update_statistics(window)
            # For stereo, the same values as `mean`, which is slow along a short axis.
            mean = (block[:, 0] + block[:, 1] + 0) / np.float32(2) if channel_count == 2 else block.mean(axis=1)
        self._append_samples(mean.astype(np.float32, copy=False))

    def trim_padding(self, sample_count: int, max_padding: int) -> None:
        """Drop the samples after the first `sample_count`, unless there are more than `max_padding` of them."""
        if len(self.samples) - sample_count <= max_padding:
            self.samples = self.samples[:sample_count]

    def get_polarities(self) -> NDArray[np.float32]:
        """Return factors that put every channel in phase with the loudest one and leave the first unchanged."""
        signs = np.where(self._covariance[self._covariance.diagonal().argmax()] < 0, -1, 1)
        return (signs * signs[0]).astype(np.float32)

    def _append_samples(self, samples: Waveform) -> None:
        if not len(self.samples):  # most files are a single block, which needs no copy
            self.samples = samples
            return
        if not self._buffer:
            self._buffer += self.samples.data
        self.samples = samples  # releases the view of `_buffer`, which cannot be resized while a view exists
        self._buffer += samples.data
        self.samples = np.frombuffer(self._buffer, np.float32)

    def _update_statistics(self, block: NDArray[np.float32]) -> None:
        channels = np.ascontiguousarray(block.T, dtype=np.float64)
        channels -= channels.mean(axis=1, keepdims=True)
        covariance = channels @ channels.T
        self._covariance = covariance + (self._covariance if self._covariance.shape == covariance.shape else 0)
        energy = float(covariance.trace())
        self._total_energy += energy
        if covariance.sum() < _MIN_ENERGY_RATIO * energy:
            self._canceled_energy += energy
