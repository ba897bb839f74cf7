"""Preprocessing of text and reference audio for voice-cloning and voice-conversion generators."""

import io
import re
from functools import lru_cache
from pathlib import Path

import numpy as np
import soundfile

from fpdiag.core.audio.conditioning import Conditioning
from fpdiag.core.audio.files import read_audio
from fpdiag.core.audio.waveform import resample
from fpdiag.core.audio.waveform_conditioning import compute_level_gain, find_active_range, limit_gain
from fpdiag.core.errors import FpdiagError

_FRAME_SECONDS = 0.02
_MAX_REFERENCE_SECONDS = 30  # cloning prompts are shorter; this truncates additional references, whose text is unused
_MARGIN_SECONDS = 0.15  # keeps soft onsets, and a pause between the reference and the new speech


def sanitize_text(text: str) -> str:
    """Collapse whitespace, and remove the delimiters of language-model `<|control tokens|>`."""
    return " ".join(re.sub(r"<\||\|>", " ", text).split())


def get_max_duration(text: str) -> float:
    """Return an upper bound, in seconds, on the duration of `text`. A model that reaches it has failed to stop."""
    return 5 + len(text) / 5


def get_emotion_prompt(settings: object, emotion: str | None) -> str | None:
    """Return the field of `settings` that is named `emotion`; None for neutral speech or no emotion."""
    return None if emotion is None or emotion == "neutral" else getattr(settings, emotion)


@lru_cache(maxsize=32)
def encode_reference_wav(path: Path, rate: int, min_seconds: float = 0) -> bytes:
    """Return a leveled, trimmed mono 16-bit WAV file. Cloning models copy edge silence, or infer a slow pace from it.

    Edge silence is retained, and then padded, as needed to last `min_seconds`.
    """
    samples = resample(*read_audio(path), rate)[: _MAX_REFERENCE_SECONDS * rate]
    conditioning, frame_length = Conditioning(), round(_FRAME_SECONDS * rate)
    frames = samples[: len(samples) // frame_length * frame_length].reshape(-1, frame_length)
    power = frames.var(axis=1, dtype=np.float64)
    if not power.any():
        raise FpdiagError(f"The reference {path} is silent. Remove it from the corpus.")
    start, end = (index * frame_length for index in find_active_range(power, conditioning.trim_db))
    gain = limit_gain(compute_level_gain(samples[start:end], conditioning.level_db), samples)

    margin = round(_MARGIN_SECONDS * rate)
    start, end = max(start - margin, 0), min(end + margin, len(samples))
    min_length = round(min_seconds * rate)
    if end - start < min_length:
        start = max(min((start + end - min_length) // 2, len(samples) - min_length), 0)
        end = start + min_length
    clip = samples[start:end] * np.float32(gain)
    wav = io.BytesIO()
    soundfile.write(wav, np.pad(clip, (0, end - start - len(clip))), rate, format="WAV", subtype="PCM_16")
    return wav.getvalue()
