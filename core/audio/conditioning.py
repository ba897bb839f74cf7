"""The conditioning settings, and input validation around the algorithm in `waveform_conditioning`."""

from numpy.typing import ArrayLike
from pydantic import Field

from fpdiag.core.audio import waveform_conditioning
from fpdiag.core.audio.waveform import Waveform, as_waveform
from fpdiag.core.audio.waveform_conditioning import FRAME as FRAME
from fpdiag.core.audio.waveform_conditioning import SILENT_DB as SILENT_DB
from fpdiag.core.errors import FpdiagError
from fpdiag.core.schemas.base import Record


class Conditioning(Record):
    """Settings of the steps that `condition` applies after resampling to 16 kHz.

    Attributes:
        trim: Whether to remove leading and trailing silence.
        trim_db: A 20 ms frame is silence if its power is this many dB below that of the loudest frame.
        whole_frames: Whether to truncate to a multiple of 320 samples.
        normalise: Whether to scale to `level_db`.
        level_db: The target RMS level, in dBFS.
        prevent_clipping: Whether to reduce the gain so that the peak is at most 0.99.
        quantize: Whether to round to 16 bits instead of 24.
        crop_seconds: Keep only the loudest window of this length, rounded to 20 ms. A shorter clip keeps its length,
            and a dataset excludes it. None keeps the whole clip.
        bandwidth_hz: Remove all frequencies above this one. None keeps the full band.
    """

    trim: bool = True
    trim_db: float = Field(35.0, gt=0)
    whole_frames: bool = True
    normalise: bool = True
    level_db: float = Field(-26.0, lt=0, gt=-60)
    prevent_clipping: bool = True
    quantize: bool = True
    # Not serialized when None, so that they are part of a cache key only when they are set.
    crop_seconds: float | None = Field(None, ge=0.5, le=30, exclude_if=lambda value: value is None)
    bandwidth_hz: int | None = Field(None, ge=1000, le=7800, exclude_if=lambda value: value is None)

    @property
    def crop_length(self) -> int:
        """The length of a cropped clip in samples; 0 without `crop_seconds`."""
        return waveform_conditioning.get_crop_length(vars(self))

    @property
    def bits(self) -> int:
        """The bit depth of conditioned clips: 16 or 24."""
        return waveform_conditioning.get_bit_depth(vars(self))


def condition(
    waveform: ArrayLike, rate: int, settings: Conditioning | None = None, *, idempotent: bool = False
) -> Waveform:
    """Convert a waveform to the clip that a dataset would store.

    Args:
        waveform: Mono samples, as floats or integer PCM.
        rate: The sampling rate of `waveform`, in Hz.
        settings: The steps to apply; None selects the defaults.
        idempotent: Whether to return an already conditioned clip unchanged, as a model does with its input.

    Returns:
        Float32 samples at 16 kHz.

    Raises:
        FpdiagError: If `rate` is not positive, or the audio is not mono, silent, non-finite or shorter than 20 ms.
    """
    function = waveform_conditioning.ensure_conditioned if idempotent else waveform_conditioning.apply_conditioning
    try:
        return function(as_waveform(waveform), rate, vars(settings or Conditioning()))
    except waveform_conditioning.ConditioningError as error:
        raise FpdiagError(str(error)) from None
