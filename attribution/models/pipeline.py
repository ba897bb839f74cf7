"""The audio-classification pipeline of a trained model, which passes audio to conditioning at its native rate.

transformers' own class resamples first, with FFmpeg or torchaudio. Their filters differ from the training clips' near
8 kHz, which changes the scores.
"""

import struct
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import get_session
from numpy.typing import NDArray
from transformers import AudioClassificationPipeline

from .feature_extraction import ConditioningFeatureExtractor
from .waveform_conditioning import SAMPLE_RATE, ConditioningError

# `cache:` makes the input seekable, as MP4 needs. The protocol list keeps a playlist from opening anything else.
_FFMPEG = "ffmpeg -v error -protocol_whitelist cache,pipe -read_ahead_limit -1 -i cache:pipe:0 -c:a pcm_f32be -f au -"
_AU_HEADER = struct.Struct(">4xI8xII")  # data offset, sampling rate, channel count
_MIN_ENERGY_RATIO = 0.25  # of the channels' sum, relative to a sum of uncorrelated channels


class AttributionPipeline(AudioClassificationPipeline):
    """Behaves as its base class for a model that fpdiag did not train."""

    def preprocess(self, inputs: Any) -> Any:  # type: ignore[override]  # as in the base class
        record = getattr(self.model.config, "fpdiag", None)
        if not record:
            return super().preprocess(inputs)
        samples, rate = _read_input(inputs)
        extractor = ConditioningFeatureExtractor(record["conditioning"])
        return extractor([samples], sampling_rate=rate, return_tensors="pt").to(dtype=self.dtype)


def _read_input(inputs: Any) -> tuple[Any, int]:
    """Return the samples and native rate of any input that the base class accepts."""
    if isinstance(inputs, str) and inputs.startswith(("http://", "https://")):
        inputs = get_session().get(inputs, follow_redirects=True).raise_for_status().content
    elif isinstance(inputs, str | Path):
        inputs = Path(inputs).read_bytes()
    if isinstance(inputs, bytes):
        return _decode_audio(inputs)
    if hasattr(inputs, "get_all_samples"):  # torchcodec's AudioDecoder, as `datasets` returns it
        decoded = inputs.get_all_samples()
        return _downmix_channels(decoded.data.numpy().T), decoded.sample_rate
    rate = SAMPLE_RATE
    if isinstance(inputs, dict):
        if "sampling_rate" not in inputs or not inputs.keys() & {"raw", "array"}:
            raise ValueError(f'An input dictionary needs "sampling_rate", and "raw" or "array"; got {list(inputs)}.')
        inputs, rate = inputs.get("raw", inputs.get("array")), inputs["sampling_rate"]
    return inputs.cpu().numpy() if isinstance(inputs, torch.Tensor) else inputs, rate


def _decode_audio(data: bytes) -> tuple[NDArray[np.float32], int]:
    result = subprocess.run(_FFMPEG.split(), input=data, capture_output=True)
    if result.returncode:
        raise ValueError(f"FFmpeg could not decode the audio: {result.stderr.decode(errors='replace').strip()}")
    offset, rate, channel_count = _AU_HEADER.unpack_from(result.stdout)
    samples = np.frombuffer(result.stdout, ">f4", offset=offset).astype(np.float32)
    return _downmix_channels(samples.reshape(-1, channel_count)), rate


def _downmix_channels(samples: NDArray[np.float32]) -> NDArray[np.float32]:
    mono = samples.mean(axis=1)
    if np.square(mono * samples.shape[1]).sum() < _MIN_ENERGY_RATIO * np.square(samples).sum():
        raise ConditioningError("The channels cancel when averaged, so one is probably inverted. Pass one channel.")
    return mono
