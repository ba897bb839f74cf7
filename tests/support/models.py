"""Tiny backbones and classifiers with random weights."""

import torch
from transformers import AutoConfig, AutoModel, AutoModelForAudioClassification, Wav2Vec2FeatureExtractor

from support.datasets import LABELS

_SIZES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
_CONVOLUTIONS = {
    "conv_dim": (8, 8, 8),
    "conv_kernel": (16, 16, 8),
    "conv_stride": (16, 16, 8),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}


def _save_model(auto_class, model_type, directory, rate=16000, **settings):
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        model_type, **_SIZES, **({} if model_type == "wav2vec2-bert" else _CONVOLUTIONS), **settings
    )
    auto_class.from_config(config).save_pretrained(directory)
    Wav2Vec2FeatureExtractor(sampling_rate=rate).save_pretrained(directory)
    return directory


def save_backbone(model_type, directory):
    return _save_model(AutoModel, model_type, directory)


def save_classifier(directory, labels=LABELS, rate=16000):
    """Save a third-party classifier. Because of its group norm, padding changes its scores."""
    settings = {"id2label": dict(enumerate(labels)), "initializer_range": 0.3}
    return _save_model(AutoModelForAudioClassification, "wav2vec2", directory, rate, **settings)
