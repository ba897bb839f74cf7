"""Tiny classifiers with `use_weighted_layer_sum`, whose weights are equal under any transformers version."""

import zlib

import numpy as np
import torch
import transformers

SAMPLES = np.random.default_rng(0).normal(0, 0.1, 4000).astype(np.float32)


def build_layer_sum_classifier(model_type, **settings):
    config = transformers.AutoConfig.for_model(
        model_type,
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=(8, 8),
        conv_kernel=(10, 8),
        conv_stride=(10, 8),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        classifier_proj_size=8,
        use_weighted_layer_sum=True,
        id2label={0: "neu", 1: "hap"},
        **settings,
    )
    model = transformers.AutoModelForAudioClassification.from_config(config)
    for name, parameter in model.named_parameters():
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        parameter.data = torch.from_numpy(rng.normal(0, 0.5, parameter.shape)).float()
    return model.eval()
