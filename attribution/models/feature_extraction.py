"""The feature extractor of a trained model: it applies the conditioning of the model's training clips."""

from typing import Any

import numpy as np
from transformers import BatchFeature, Wav2Vec2FeatureExtractor

from .waveform_conditioning import SAMPLE_RATE, ConditioningError, Waveform, ensure_conditioned, scale_samples

_MAX_CHANNELS = 8


class ConditioningFeatureExtractor(Wav2Vec2FeatureExtractor):
    """Accepts audio at any `sampling_rate`. Its attention mask lets the model remove any padding."""

    def __init__(self, conditioning: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**{"do_normalize": False, "return_attention_mask": True, **kwargs})
        self.conditioning = conditioning

    def __call__(self, raw_speech: Any, *args: Any, sampling_rate: int | None = None, **kwargs: Any) -> BatchFeature:
        rate = SAMPLE_RATE if sampling_rate is None else sampling_rate
        clips = [ensure_conditioned(_convert_clip(clip), rate, self.conditioning) for clip in split_clips(raw_speech)]
        kwargs["sampling_rate"] = SAMPLE_RATE
        return super().__call__(clips, *args, **kwargs)


def split_clips(waveforms: Any) -> Any:
    """Return an iterable of clips: `waveforms` itself, or a list of one if it is a single clip."""
    if hasattr(waveforms, "shape") and getattr(waveforms, "dtype", None) != np.dtype(object):
        shape = waveforms.shape
        is_single = len(shape) < 2 or (len(shape) == 2 and shape[1] <= _MAX_CHANNELS < shape[0])
    else:
        is_single = isinstance(waveforms, list | tuple) and len(waveforms) > 0 and np.isscalar(waveforms[0])
    return [waveforms] if is_single else waveforms


def _convert_clip(clip: Any) -> Waveform:
    samples = np.asarray(clip).squeeze()
    if samples.ndim != 1 or not np.isfinite(samples).all():
        raise ConditioningError(f"A clip must have one channel of finite samples; got shape {np.shape(clip)}.")
    return scale_samples(samples)
