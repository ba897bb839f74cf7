import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from fpdiag.builder.quality.asr import compute_clip_wer, fetch_recognizer
from fpdiag.builder.quality.emotion import recognize_emotion
from fpdiag.core.audio.files import load_waveform
from fpdiag.core.audio.waveform import SAMPLE_RATE
from fpdiag.core.errors import FpdiagError
from fpdiag.core.filesystem import hash_file
from fpdiag.core.inference.fused_encoder import fuse_encoder
from support.recognizers import make_syllables, make_tiny_ctc_model, save_constant_classifier, save_constant_ctc_model

CLIP = make_syllables()


@pytest.fixture(scope="module")
def constant_ctc_model(tmp_path_factory):
    return save_constant_ctc_model(tmp_path_factory.mktemp("recognizer"))


@pytest.mark.parametrize(("text", "wer"), [('"A!"', 0), ("a b, c d", 0.75), ("b", 1), ("...", None), (None, None)])
def test_wer_counts_normalized_words(constant_ctc_model, text, wer):
    assert compute_clip_wer(CLIP, text, constant_ctc_model) == wer


@pytest.mark.parametrize("length", [300, 121 * SAMPLE_RATE])
def test_a_clip_too_short_or_long_has_no_wer(constant_ctc_model, length):
    assert compute_clip_wer(np.resize(CLIP, length), "a", constant_ctc_model) is None


def test_directory_version_is_its_weights_hash(constant_ctc_model):
    assert fetch_recognizer(constant_ctc_model).version == hash_file(Path(constant_ctc_model, "model.safetensors"))


def test_classifier_is_rejected_as_a_recognizer(tmp_path):
    with pytest.raises(FpdiagError, match="must be a CTC model"):
        fetch_recognizer(save_constant_classifier("neu", tmp_path))


def test_model_with_another_sampling_rate_is_rejected(tmp_path):
    name = save_constant_ctc_model(tmp_path)
    transformers.Wav2Vec2FeatureExtractor(sampling_rate=8000).save_pretrained(tmp_path)
    with pytest.raises(FpdiagError, match="8000 Hz"):
        compute_clip_wer(CLIP, "a", name)


@pytest.mark.parametrize("settings", [{}, {"conv_bias": True}, {"feat_extract_norm": "layer"}])
def test_fusing_the_encoder_keeps_the_logits(settings):
    model, inputs = make_tiny_ctc_model(**settings), torch.from_numpy(CLIP * 20 + 0.5)[None]
    with torch.no_grad():
        for parameter in model.wav2vec2.feature_extractor.conv_layers[0].parameters():
            parameter.normal_()
        expected = model(inputs).logits
        fuse_encoder(model)
        torch.testing.assert_close(model(inputs).logits, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["facebook/wav2vec2-base-960h", "openai/whisper-tiny"])
def test_real_recognizers_match_the_transformers_pipeline(shared_data, name):
    clip = load_waveform(shared_data / "vctk-sample/wav48_silence_trimmed/p225/p225_001_mic1.flac")
    hypothesis = transformers.pipeline("automatic-speech-recognition", name)(clip, num_beams=1)["text"]
    assert "please" in hypothesis.lower()
    assert compute_clip_wer(clip, hypothesis, name) == 0


@pytest.mark.parametrize(
    ("label", "emotion"), [("neu", "neutral"), ("HAP", "happy"), ("anger", "angry"), ("Fear", "Fear")]
)
def test_classifier_labels_map_to_dataset_emotions(tmp_path, label, emotion):
    assert recognize_emotion(CLIP, save_constant_classifier(label, tmp_path), "cpu") == emotion


@pytest.mark.parametrize(
    "generation_config", [{"is_multilingual": False}, {"is_multilingual": True, "lang_to_id": {"<|en|>": 1}}]
)
def test_whisper_without_the_language_is_rejected(tmp_path, generation_config):
    (tmp_path / "config.json").write_text(json.dumps({"architectures": ["WhisperForConditionalGeneration"]}))
    (tmp_path / "generation_config.json").write_text(json.dumps(generation_config))
    (tmp_path / "model.safetensors").touch()
    assert fetch_recognizer(str(tmp_path), "en").directory == tmp_path
    with pytest.raises(FpdiagError, match=r"does not support the language 'de'\. It supports: en\."):
        fetch_recognizer(str(tmp_path), "de")


def test_default_recognizer_is_rejected_for_another_language():
    with pytest.raises(FpdiagError, match="only English"):
        fetch_recognizer("facebook/wav2vec2-base-960h", "hi")
