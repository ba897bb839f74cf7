"""The conditioning algorithm. It removes cues that need no fingerprint: rate, edge silence, length, level, bandwidth.

Every trained model includes a copy of this file, so it keeps Python 3.10 syntax and imports nothing from fpdiag.
`attribution/models/waveform_conditioning.py` is a symbolic link to it. `settings` has the fields of `Conditioning`;
`crop_seconds` and `bandwidth_hz` may be absent.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Waveform = NDArray[np.float32]

SAMPLE_RATE = 16_000
FRAME = 320  # 20 ms
SILENT_DB = -80.0
_HIGH_PASS_HZ = 100
_PEAK_LIMIT = 0.99
_EDGE_MARGIN_DB = 10  # trimming resets the high-pass filter's state, which changes the first frame's power
_LOW_PASS_TAPS, _LOW_PASS_BETA = 1281, 12  # a Kaiser window: 115 dB of attenuation after `_TRANSITION_HZ`
_TRANSITION_HZ = 100
_ANALYSIS_BETA, _ANALYSIS_LOBE_BINS = 14, 5  # a Kaiser window with side lobes at -106 dB, and its main lobe's radius

# A fourth-order Butterworth high-pass as two sections, each gain * (1 - 1/z)² / (1 + a1/z + a2/z²).
_WARPED = np.tan(np.pi * _HIGH_PASS_HZ / SAMPLE_RATE)
_DAMPING = 2 * np.cos(np.pi * np.array([1, 3]) / 8) * _WARPED
_GAIN = 1 / (1 + _DAMPING + _WARPED**2)
_A1, _A2 = 2 * (_WARPED**2 - 1) * _GAIN, (1 - _DAMPING + _WARPED**2) * _GAIN


class ConditioningError(ValueError):
    """The audio or its sampling rate cannot be conditioned."""


def apply_conditioning(samples: Waveform, rate: int, settings: Mapping[str, Any]) -> Waveform:
    """Convert finite mono `samples` at `rate` to the clip that a dataset would store."""
    if rate <= 0:
        raise ConditioningError(f"The sampling rate must be positive, not {rate}.")
    clip = resample(samples, rate)
    if len(clip) < FRAME:
        raise ConditioningError("The audio is shorter than 20 ms.")
    if bandwidth_hz := settings.get("bandwidth_hz"):
        clip = limit_bandwidth(clip, bandwidth_hz)
    power = measure_speech_power(clip)
    if power.max() < 10 ** (SILENT_DB / 10):
        raise ConditioningError("The audio is silent.")
    if settings["trim"]:
        start, stop = find_active_range(power, settings["trim_db"])
        clip, power = clip[start * FRAME : stop * FRAME if stop < len(power) else None], power[start:stop]
    # A shorter clip is not padded or tiled: either would reveal its length. A dataset excludes it.
    if (crop_length := get_crop_length(settings)) and len(clip) > crop_length:
        clip = clip[find_loudest_window(power, crop_length // FRAME) * FRAME :][:crop_length]
    if settings["whole_frames"]:
        clip = clip[: len(clip) // FRAME * FRAME]
    gain = compute_level_gain(clip, settings["level_db"]) if settings["normalise"] else 1.0
    if settings["prevent_clipping"]:
        gain = limit_gain(gain, clip)
    return quantize(clip * np.float32(gain), get_bit_depth(settings))


def ensure_conditioned(samples: Waveform, rate: int, settings: Mapping[str, Any]) -> Waveform:
    """Like `apply_conditioning`, but return a clip that is already conditioned, such as a dataset's, unchanged.

    A second trim or low-pass filter changes the clip again, so `apply_conditioning` alone is not idempotent.
    """
    if rate == SAMPLE_RATE and _is_conditioned(samples, settings):
        return samples
    return apply_conditioning(samples, rate, settings)


def _is_conditioned(clip: Waveform, settings: Mapping[str, Any]) -> bool:
    overrides = {
        "trim": settings["trim"] and len(clip) != get_crop_length(settings),  # a crop may start or end in a pause
        "trim_db": settings["trim_db"] + _EDGE_MARGIN_DB,
        "bandwidth_hz": None,
    }
    reconditioned = apply_conditioning(clip, SAMPLE_RATE, {**settings, **overrides})
    # A quarter of a 16-bit step allows for the rounding of the gain at 24 bits.
    if len(reconditioned) != len(clip) or np.abs(reconditioned - clip).max() > 2**-17:
        return False
    bandwidth_hz = settings.get("bandwidth_hz")
    return not bandwidth_hz or _is_band_limited(clip, bandwidth_hz, get_bit_depth(settings))


def _is_band_limited(clip: Waveform, bandwidth_hz: int, bits: int) -> bool:
    """Return whether rounding to `bits` and spectral leakage explain all of the power above `bandwidth_hz`."""
    window = np.kaiser(len(clip), _ANALYSIS_BETA)
    power = np.abs(np.fft.rfft(clip * window)) ** 2 * 2 / (len(clip) * np.sum(window**2))
    first_bin = bandwidth_hz * len(clip) // SAMPLE_RATE + 1 + _ANALYSIS_LOBE_BINS
    return bool(power[first_bin:].sum() <= 4.0**-bits + 1e-9 * power.sum())


def limit_bandwidth(clip: Waveform, bandwidth_hz: int) -> Waveform:
    """Apply a zero-phase low-pass filter whose stop band starts at `bandwidth_hz`."""
    cutoff, delay = (2 * bandwidth_hz - _TRANSITION_HZ) / SAMPLE_RATE, _LOW_PASS_TAPS // 2
    taps = cutoff * np.sinc(cutoff * np.arange(-delay, delay + 1)) * np.kaiser(_LOW_PASS_TAPS, _LOW_PASS_BETA)
    size = 1 << (len(clip) + _LOW_PASS_TAPS).bit_length()
    filtered = np.fft.irfft(np.fft.rfft(clip.astype(np.float64), size) * np.fft.rfft(taps, size), size)
    return filtered[delay : delay + len(clip)].astype(np.float32)


def get_crop_length(settings: Mapping[str, Any]) -> int:
    """Return `crop_seconds` in samples, rounded to whole frames; 0 if it is unset."""
    return round((settings.get("crop_seconds") or 0) * SAMPLE_RATE / FRAME) * FRAME


def find_loudest_window(power: NDArray[np.float64], frame_count: int) -> int:
    """Return the start index of the `frame_count` frames with the highest mean level in dB, which avoids pauses."""
    totals = np.cumsum(np.r_[0, np.log(power / power.max() + 1e-10)])
    return int(np.argmax(totals[frame_count:] - totals[:-frame_count]))


def find_active_range(power: NDArray[np.float64], trim_db: float) -> tuple[int, int]:
    """Return the start and exclusive stop index of the frames whose `power` is within `trim_db` of the maximum."""
    indices = np.flatnonzero(power > power.max() * 10 ** (-trim_db / 10))
    return int(indices[0]), int(indices[-1]) + 1


def compute_level_gain(samples: Waveform, level_db: float) -> float:
    """Return the factor that scales `samples` to an RMS level of `level_db` dBFS."""
    return 10 ** ((level_db - compute_rms_db(samples)) / 20)


def limit_gain(gain: float, samples: Waveform) -> float:
    """Return `gain`, reduced if necessary so that the scaled `samples` do not clip."""
    return min(gain, _PEAK_LIMIT / float(np.abs(samples).max()))


def get_bit_depth(settings: Mapping[str, Any]) -> int:
    """Return 16, or without `quantize` 24: FLAC stores integers, and that is its maximum depth."""
    return 16 if settings["quantize"] else 24


def scale_samples(samples: NDArray[Any]) -> Waveform:
    """Convert PCM samples of any shape to float32. An integer dtype's range maps to [-1, 1), as in libsndfile."""
    scaled = samples.astype(np.float32, copy=False)
    if samples.dtype.kind != "f":
        scaled *= np.float32(2 ** (1 - 8 * samples.itemsize))
    if samples.dtype.kind == "u":
        scaled -= 1
    return scaled


def resample(samples: Waveform, rate: int, target_rate: int = SAMPLE_RATE) -> Waveform:
    """Resample from `rate` to `target_rate` with soxr. All resampling in fpdiag uses this function."""
    if rate == target_rate:
        return samples
    try:  # transformers requires every import outside a `try` block, even where the audio is at 16 kHz
        import soxr
    except ImportError as error:
        raise ImportError(f"Resampling from {rate} Hz to {target_rate} Hz needs soxr: pip install soxr") from error
    return soxr.resample(samples, rate, target_rate, quality="HQ")


def quantize(waveform: Waveform, bits: int = 16) -> Waveform:
    """Return the samples exactly as FLAC with a depth of `bits` stores them."""
    # Adding zero turns -0.0 into 0.0, so that equal samples have equal bytes.
    return round_to_steps(waveform, bits) * np.float32(2 ** (1 - bits)) + np.float32(0)


def round_to_steps(waveform: Waveform, bits: int) -> Waveform:
    """Return the integer PCM values of `waveform` at a depth of `bits`, as floats."""
    scale = np.float32(2 ** (bits - 1))
    steps = waveform * scale
    return np.rint(steps, out=steps).clip(-scale, scale - 1, out=steps)


def compute_rms_db(samples: Waveform) -> float:
    """Return the RMS level in dBFS; minus infinity for digital silence."""
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(np.einsum("i,i", samples, samples, dtype=np.float64) / len(samples)))


def measure_speech_power(clip: Waveform) -> NDArray[np.float64]:
    """Return each frame's power above 100 Hz. Low-frequency noise in VCTK's pauses would be detected as speech."""
    return _compile_filter()(clip)


@cache
def _compile_filter() -> Callable[[Waveform], NDArray[np.float64]]:
    """`scipy.signal.sosfilt` takes three times as long. Without numba, the interpreter computes the same values."""
    try:
        import numba  # slow to import, so not at module level
    except ImportError:
        return _filter_frames
    return numba.njit(cache=True, nogil=True)(_filter_frames)


def _filter_frames(clip: Waveform) -> NDArray[np.float64]:
    power = np.zeros(len(clip) // FRAME)
    in1 = in2 = mid1 = mid2 = out1 = out2 = 0.0  # the last two samples into, between and out of the sections
    for index in range(len(power)):
        energy = 0.0
        for raw in clip[index * FRAME : (index + 1) * FRAME]:
            sample = np.float64(raw - clip[0])
            mid = _GAIN[0] * (sample - 2 * in1 + in2) - _A2[0] * mid2 - _A1[0] * mid1
            out = _GAIN[1] * (mid - 2 * mid1 + mid2) - _A2[1] * out2 - _A1[1] * out1
            in1, in2, mid1, mid2, out1, out2 = sample, in1, mid, mid1, out, out1
            energy += out * out
        power[index] = energy / FRAME
    return power
