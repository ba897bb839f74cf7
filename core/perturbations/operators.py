"""The `Perturbation` base class, the paper's five operators (pp, hd, es, bd, bn) and fpdiag's own three."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, Literal

import numpy as np
import scipy  # loads `scipy.signal` on first use, so parsing a condition name stays fast
from numpy.random import Generator
from numpy.typing import NDArray
from pydantic import Field

from fpdiag.core.audio.waveform import SAMPLE_RATE
from fpdiag.core.schemas.base import Record

Samples = NDArray[np.float64]
Spectrum = NDArray[np.complex128]  # bins by frames

_FFT_SIZE = 512
_STFT_HOP = 128
_HIGH_BAND_HZ = 6000
_NOTCHES_HZ = (2000, 4000, 6000)
_NOTCH_CENTER_RANGE_HZ = (500, 7500)


class Perturbation(Record):
    """An operator and its strength. A subclass fixes `operator` and adds at most one numeric field, the strength.

    Attributes:
        operator: The operator's name: a lowercase letter, then lowercase letters and digits.
        channel: True for a transmission channel, False for a change that is designed to be inaudible.
    """

    operator: str
    channel: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """The condition's name, such as "bd-10"."""
        strengths = self.model_dump(exclude={"operator"}).values()
        return "-".join([self.operator, *(np.format_float_positional(value, trim="-") for value in strengths)])

    @property
    def description(self) -> str:
        """What the condition does and at what strength, as a lowercase phrase for pages and cards."""
        strengths = self.model_dump(exclude={"operator"})
        return " with ".join([f"the {self.operator} operator", *(f"{key} {value}" for key, value in strengths.items())])

    @abstractmethod
    def apply(self, samples: Samples, rng: Generator) -> Samples:
        """Perturb one clip.

        Args:
            samples: Mono float64 samples at 16 kHz, with a full scale of 1.
            rng: The source of all randomness.

        Returns:
            Finite samples with the length and alignment of `samples`.
        """


class PhasePerturbation(Perturbation):
    """Noise drawn uniformly from (-`sigma`, `sigma`) radians on the phase of every STFT bin."""

    operator: Literal["pp"] = "pp"
    sigma: float = Field(gt=0, le=np.pi)

    @property
    def description(self) -> str:
        return f"uniform phase noise of up to ±{self.sigma:g} radians in every STFT bin"

    def apply(self, samples: Samples, rng: Generator) -> Samples:
        def perturb_phase(spectrum: Spectrum) -> Spectrum:
            return spectrum * np.exp(1j * rng.uniform(-self.sigma, self.sigma, spectrum.shape))

        return _transform_spectrum(samples, perturb_phase)


class HighFrequencyDither(Perturbation):
    """Complex Gaussian noise on the STFT bins at and above 6 kHz, `snr_db` below each frame's mean power there."""

    operator: Literal["hd"] = "hd"
    snr_db: float = Field(ge=0, le=120)

    @property
    def description(self) -> str:
        return f"noise from 6 kHz up, {self.snr_db:g} dB below each frame's power in that band"

    def apply(self, samples: Samples, rng: Generator) -> Samples:
        def add_noise(spectrum: Spectrum) -> Spectrum:
            low, high = np.split(spectrum, [_HIGH_BAND_HZ * _FFT_SIZE // SAMPLE_RATE])
            noise_power = np.mean(np.abs(high) ** 2, axis=0) / 10 ** (self.snr_db / 10)
            real, imaginary = rng.standard_normal((2, *high.shape)) * np.sqrt(noise_power / 2)
            return np.concatenate([low, high + real + 1j * imaginary])

        return _transform_spectrum(samples, add_noise)


class BandNotch(Perturbation):
    """One causal second-order IIR notch of quality factor `q`, centered uniformly between 500 and 7,500 Hz."""

    operator: Literal["bn"] = "bn"
    q: float = Field(ge=1, le=1000)

    @property
    def description(self) -> str:
        return f"one notch filter with a Q of {self.q:g}, at a random frequency"

    def apply(self, samples: Samples, rng: Generator) -> Samples:
        numerator, denominator = scipy.signal.iirnotch(rng.uniform(*_NOTCH_CENTER_RANGE_HZ), self.q, SAMPLE_RATE)
        return scipy.signal.lfilter(numerator, denominator, samples)


class PhaseNoise(Perturbation):
    """Gaussian noise of `sigma` radians on the phase of every STFT bin."""

    operator: Literal["pn"] = "pn"
    sigma: float = Field(gt=0, le=10)

    @property
    def description(self) -> str:
        return f"Gaussian phase noise with a standard deviation of {self.sigma:g} radians in every STFT bin"

    def apply(self, samples: Samples, rng: Generator) -> Samples:
        return _transform_spectrum(samples, lambda bins: bins * np.exp(1j * rng.normal(0, self.sigma, bins.shape)))


class HighFrequencyNoise(Perturbation):
    """White noise above 6 kHz, `snr_db` below the clip's power."""

    operator: Literal["hf"] = "hf"
    snr_db: float = Field(ge=0, le=120)

    @property
    def description(self) -> str:
        return f"white noise above 6 kHz, {self.snr_db:g} dB below the clip's power"

    def apply(self, samples: Samples, rng: Generator) -> Samples:
        length = max(len(samples), _FFT_SIZE)  # a few samples have no bin above 6 kHz
        in_band = np.fft.rfftfreq(length, 1 / SAMPLE_RATE) > _HIGH_BAND_HZ
        noise = np.fft.irfft(np.fft.rfft(rng.standard_normal(length)) * in_band, length)[: len(samples)]
        return samples + noise * np.sqrt(np.mean(samples**2) / np.mean(noise**2) / 10 ** (self.snr_db / 10))


class EnvelopeSmoothing(Perturbation):
    """Each STFT magnitude becomes the mean of `bins` neighbors along frequency; phase is kept."""

    operator: Literal["es"] = "es"
    bins: int = Field(ge=2, le=_FFT_SIZE // 2)

    @property
    def description(self) -> str:
        return f"smoothing of the magnitude spectrum over {self.bins} frequency bins"

    def apply(self, samples: Samples, rng: Generator) -> Samples:
        def smooth_magnitude(spectrum: Spectrum) -> Spectrum:
            magnitude = scipy.ndimage.uniform_filter1d(np.abs(spectrum), self.bins, axis=0, mode="nearest")
            return magnitude * np.exp(1j * np.angle(spectrum))

        return _transform_spectrum(samples, smooth_magnitude)


class BitDepth(Perturbation):
    """Rounding to `bits` bits, with triangular dither."""

    operator: Literal["bd"] = "bd"
    bits: int = Field(ge=2, le=16)

    @property
    def description(self) -> str:
        return f"quantization to {self.bits} bits, with triangular dither"

    def apply(self, samples: Samples, rng: Generator) -> Samples:
        step = 2.0 ** (1 - self.bits)
        return np.clip(np.rint(samples / step + rng.triangular(-1, 0, 1, len(samples))) * step, -1, 1 - step)


class NotchFilter(Perturbation):
    """Zero-phase notches at 2, 4 and 6 kHz, of quality factor `q`."""

    operator: Literal["nf"] = "nf"
    q: float = Field(ge=1, le=1000)

    @property
    def description(self) -> str:
        return f"notch filters at 2, 4 and 6 kHz, with a Q of {self.q:g}"

    def apply(self, samples: Samples, rng: Generator) -> Samples:
        notches = [np.concatenate(scipy.signal.iirnotch(hertz, self.q, SAMPLE_RATE)) for hertz in _NOTCHES_HZ]
        return apply_zero_phase_filter(np.array(notches), samples)


def apply_zero_phase_filter(sections: Samples, samples: Samples) -> Samples:
    """Apply the second-order `sections` forward and backward, which introduces no delay."""
    return scipy.signal.sosfiltfilt(sections, samples, padlen=min(len(samples) - 1, _FFT_SIZE))


def _transform_spectrum(samples: Samples, transform: Callable[[Spectrum], Spectrum]) -> Samples:
    stft_options = {"window": "hann", "nperseg": _FFT_SIZE, "noverlap": _FFT_SIZE - _STFT_HOP}
    spectrum = scipy.signal.stft(np.pad(samples, (0, max(0, _FFT_SIZE - len(samples)))), **stft_options)[2]
    return scipy.signal.istft(transform(spectrum), **stft_options)[1][: len(samples)]
