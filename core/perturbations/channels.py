"""Transmission channels: MP3, Opus and telephone codecs, through libsndfile."""

import io
from typing import ClassVar, Literal

import numpy as np
import scipy
import soundfile
from numpy.random import Generator
from pydantic import Field, field_validator

from fpdiag.core.audio.waveform import SAMPLE_RATE, resample
from fpdiag.core.perturbations.operators import Perturbation, Samples, apply_zero_phase_filter

_MP3_KBPS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)  # every MPEG-2 Layer III bitrate
_MP3_DELAY = 576 + 529  # samples: LAME's and the decoder's
_OPUS_KBPS = (6, 256)
_PHONE_RATE = 8000
_PHONE_BAND_HZ = (300, 3400)


class Mp3(Perturbation):
    """LAME at a constant `kbps`."""

    operator: Literal["mp3"] = "mp3"
    kbps: int
    channel: ClassVar[bool] = True

    @field_validator("kbps")
    @classmethod
    def _validate_bitrate(cls, kbps: int) -> int:
        if kbps not in _MP3_KBPS:
            raise ValueError(f"MP3 at 16 kHz supports these bitrates: {', '.join(map(str, _MP3_KBPS))}")
        return kbps

    @property
    def description(self) -> str:
        return f"MP3 coding at {self.kbps} kbit/s"

    def encode(self, samples: Samples) -> bytes:
        # libsndfile rejects level 1 and rounds the bitrate down, so request slightly more than `kbps`.
        level = _get_compression_level(self.kbps + 0.5, _MP3_KBPS)
        return _encode(samples, SAMPLE_RATE, format="MP3", bitrate_mode="CONSTANT", compression_level=level)

    def apply(self, samples: Samples, rng: Generator) -> Samples:
        decoded = _decode(self.encode(samples))
        # Below 40 kbit/s a frame is too small for the tag that tells the decoder to drop the delay and the padding.
        return decoded if len(decoded) == len(samples) else decoded[_MP3_DELAY : _MP3_DELAY + len(samples)]


class Opus(Perturbation):
    """Opus at a variable bitrate with a target of `kbps`."""

    operator: Literal["opus"] = "opus"
    kbps: int = Field(ge=_OPUS_KBPS[0], le=_OPUS_KBPS[1])
    channel: ClassVar[bool] = True

    @property
    def description(self) -> str:
        return f"Opus coding at {self.kbps} kbit/s"

    def encode(self, samples: Samples) -> bytes:
        level = _get_compression_level(self.kbps, _OPUS_KBPS)
        return _encode(samples, SAMPLE_RATE, format="OGG", subtype="OPUS", compression_level=level)

    def apply(self, samples: Samples, rng: Generator) -> Samples:
        return _decode(self.encode(samples))


class Telephone(Perturbation):
    """A 300 to 3,400 Hz band-pass filter, followed by G.711 µ-law at 8 kHz."""

    operator: Literal["phone"] = "phone"
    channel: ClassVar[bool] = True

    @property
    def description(self) -> str:
        return "a telephone line: 300 to 3,400 Hz, G.711 µ-law at 8 kHz"

    def apply(self, samples: Samples, rng: Generator) -> Samples:
        sections = scipy.signal.butter(4, _PHONE_BAND_HZ, "bandpass", fs=SAMPLE_RATE, output="sos")
        filtered = np.pad(apply_zero_phase_filter(sections, samples), (0, len(samples) % 2)).astype(np.float32)
        narrowband = resample(filtered, SAMPLE_RATE, _PHONE_RATE).astype(np.float64)
        decoded = _decode(_encode(narrowband, _PHONE_RATE, format="WAV", subtype="ULAW")).astype(np.float32)
        return resample(decoded, _PHONE_RATE)[: len(samples)].astype(np.float64)


def _get_compression_level(kbps: float, bitrates: tuple[int, ...]) -> float:
    """Convert `kbps` to libsndfile's level, which is linear from the highest of `bitrates` (0) to the lowest (1)."""
    return float(np.interp(kbps, (bitrates[0], bitrates[-1]), (1, 0)))


def _encode(samples: Samples, rate: int, **options: str | float) -> bytes:
    buffer = io.BytesIO()
    soundfile.write(buffer, np.clip(samples, -1, 1), rate, **options)
    return buffer.getvalue()


def _decode(data: bytes) -> Samples:
    return soundfile.read(io.BytesIO(data))[0]
