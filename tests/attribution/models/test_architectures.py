import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import freqz
from scipy.spatial.distance import mahalanobis
from sklearn.ensemble import RandomForestClassifier
from transformers import AutoModel, SeamlessM4TFeatureExtractor

from fpdiag.attribution.inference.attributor import load_attributor
from fpdiag.attribution.models.base import WINDOW_SAMPLES, tile
from fpdiag.attribution.models.rawnet2 import RawNet2Config, RawNet2Model, SincFilters
from fpdiag.attribution.models.residual import (
    BIN_COUNT,
    Fingerprints,
    ResidualConfig,
    ResidualModel,
    compute_mean_log_spectrum,
)
from fpdiag.attribution.models.shortcut import ShortcutConfig, ShortcutModel
from fpdiag.attribution.models.ssl_aasist import Aasist
from fpdiag.attribution.training import estimators
from support.datasets import make_voiced_signal


def test_parameter_counts_match_the_papers():
    with torch.device("meta"):
        assert RawNet2Model(RawNet2Config(num_labels=10)).num_parameters() == 17_629_610
        assert sum(parameter.numel() for parameter in Aasist(1024, 2).parameters()) == 447_242


def test_sinc_filters_equal_a_direct_convolution():
    filters, waveform = SincFilters(), torch.from_numpy(make_voiced_signal(0, WINDOW_SAMPLES / 16000))[None]
    direct = torch.conv1d(waveform[None], filters.taps[:, None]).abs()
    torch.testing.assert_close(filters(waveform), torch.max_pool1d(direct, 3))


@pytest.mark.parametrize("length", [1600, 1887, 2048, 9999])
def test_residual_matches_direct_convolution(length):
    model, clip = ResidualModel(ResidualConfig()), torch.randn(1, length, generator=torch.Generator().manual_seed(0))
    filtered = torch.from_numpy(np.convolve(clip[0], model.low_pass, "same"))[None]
    expected = compute_mean_log_spectrum(clip) - compute_mean_log_spectrum(filtered)
    torch.testing.assert_close(model.extract(clip), expected, rtol=2e-3, atol=1e-3)


def test_the_residual_filter_has_its_stated_edges():
    _, response = freqz(ResidualModel(ResidualConfig()).low_pass.numpy(), worN=np.arange(0, 8000, 10.0), fs=16000)
    decibels = 20 * np.log10(np.abs(response))
    assert np.abs(decibels[:101]).max() < 0.01
    assert decibels[150:].max() < -77


def test_fingerprint_scores_are_mahalanobis_distances(monkeypatch):
    monkeypatch.setattr(estimators, "SHRINKAGES", (0.0,))
    torch.manual_seed(0)
    labels = torch.arange(400) % 2
    residuals = (
        torch.randn(400, BIN_COUNT) @ (torch.eye(BIN_COUNT) + 0.1 * torch.randn(BIN_COUNT, BIN_COUNT)) + labels[:, None]
    )
    head = Fingerprints(2)
    estimators.fit_fingerprints(head, (residuals, labels), (residuals[:20], labels[:20]))
    class_residuals = residuals[labels == 1].double().numpy()
    expected = mahalanobis(residuals[0].numpy(), class_residuals.mean(axis=0), np.linalg.inv(np.cov(class_residuals.T)))
    assert head(residuals[:1])[1][0, 1].item() == pytest.approx(expected, rel=1e-4)


def test_stored_forest_matches_scikit_learn(monkeypatch):
    monkeypatch.setattr(estimators, "TREE_COUNT", 20)
    torch.manual_seed(0)
    features, labels = torch.randn(300, 5).round(decimals=1), torch.randint(3, (300,))
    model = ShortcutModel(ShortcutConfig(num_labels=3))
    estimators.fit_forest(model, features, labels, seed=4)
    forest = RandomForestClassifier(20, max_leaf_nodes=estimators.MAX_LEAVES, random_state=4).fit(features, labels)
    at_thresholds = (torch.randn(500, 5) * 20).round() / 20
    np.testing.assert_allclose(model.head(at_thresholds)[0].exp(), forest.predict_proba(at_thresholds), atol=2e-6)


@pytest.mark.parametrize("samples", [16000, 16160])  # an even and an odd number of frames
def test_truncated_backbone_matches_the_full_backbone_layer(trained, backbones, samples):
    waveform = make_voiced_signal(1, 2)[:samples]
    inputs = SeamlessM4TFeatureExtractor()(waveform, sampling_rate=16000, return_tensors="pt")
    states = AutoModel.from_pretrained(backbones["wav2vec2-bert"])(**inputs, output_hidden_states=True).hidden_states
    frames = states[2][inputs["attention_mask"].bool()]
    model = load_attributor(trained("w2vbert-mlp").folder).model
    assert len(model.backbone.encoder.layers) == 2
    expected = torch.cat([frames.mean(dim=0), frames.std(dim=0, correction=0)])
    torch.testing.assert_close(model.extract(torch.from_numpy(waveform)[None])[0], expected)


@pytest.mark.parametrize("arch", ["w2vbert-mlp", "robust", "rawnet2", "wavlm-aasist"])
def test_gradients_reach_the_explained_layer(trained, arch):
    attributor, outputs = load_attributor(trained(arch).folder), []
    model = attributor.model
    model.get_submodule(model.explained_layer).register_forward_hook(lambda _, __, output: outputs.append(output))
    logits = model(**attributor.prepare_inputs(make_voiced_signal(0))).logits
    (gradient,) = torch.autograd.grad(logits[0, 0], outputs)
    assert gradient.ndim == len(model.explained_axes)
    assert gradient.abs().sum() > 0


@given(st.integers(1, 50), st.integers(1, 120))
def test_tile_repeats_or_truncates(samples, length):
    assert tile(torch.arange(samples)[None], length)[0].tolist() == [n % samples for n in range(length)]
