"""Tiny models with random weights, and a signal that STOI can measure."""

import json

import numpy as np
import torch
import transformers

from support.signals import make_harmonic_signal

_TINY_CONFIG = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "conv_dim": (16,) * 7,
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 2,
}


def make_syllables(seconds=1.0, rate=16_000, pitch=120.0):
    time = np.arange(round(seconds * rate)) / rate
    noise = np.random.default_rng(0).normal(0, 0.01, len(time))
    return ((make_harmonic_signal(seconds, rate, pitch) + noise) * (1.1 + np.sin(25 * time)) / 1.5).astype(np.float32)


def make_tiny_ctc_model(**settings):
    torch.manual_seed(0)
    return transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(vocab_size=6, **_TINY_CONFIG, **settings)).eval()


def save_constant_ctc_model(directory):
    model = make_tiny_ctc_model()
    model.lm_head.bias.data[5] = 100
    model.save_pretrained(directory)
    (directory / "vocab.json").write_text(json.dumps({"<pad>": 0, "<s>": 1, "</s>": 2, "<unk>": 3, "|": 4, "A": 5}))
    transformers.Wav2Vec2CTCTokenizer(str(directory / "vocab.json")).save_pretrained(directory)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(directory)
    return str(directory)


def save_constant_classifier(label, directory):
    config = transformers.HubertConfig(id2label={0: "other", 1: label}, **_TINY_CONFIG)
    model = transformers.HubertForSequenceClassification(config)
    model.classifier.bias.data[1] = 100
    model.save_pretrained(directory)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(directory)
    return str(directory)
