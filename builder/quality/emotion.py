"""Emotion recognition with a Hugging Face audio classifier."""

from functools import cache

from transformers import AutoModelForAudioClassification

from fpdiag.builder.quality.audio_model import AudioModel
from fpdiag.core.audio.waveform import Waveform
from fpdiag.core.inference.model_files import fetch_model
from fpdiag.core.runtime.options import RuntimeOptions
from fpdiag.core.schemas.manifest import EMOTIONS

_EMOTION_BY_LABEL = {
    **{label: emotion for emotion in EMOTIONS for label in (emotion, emotion[:3])},  # IEMOCAP's neu, hap, sad, ang
    "happiness": "happy",
    "sadness": "sad",
    "anger": "angry",
}


def recognize_emotion(waveform: Waveform, name: str, device: str = "cpu", *, allow_pickle: bool = False) -> str:
    """Return one of `EMOTIONS`, or the classifier's own label if it maps to none of them."""
    classifier = _load_classifier(name, RuntimeOptions(device, allow_pickle=allow_pickle))
    label = classifier.model.config.id2label[classifier.predict_classes([waveform])[0]]
    return _EMOTION_BY_LABEL.get(label.lower(), label)


@cache
def _load_classifier(name: str, options: RuntimeOptions) -> AudioModel:
    files = fetch_model(name, allow_pickle=options.allow_pickle)
    return AudioModel(AutoModelForAudioClassification, files, options.device)
