import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from torch import nn

from fpdiag.attribution.models.base import AttributionOutput, tile
from fpdiag.attribution.models.rawnet2 import RawNet2Config, RawNet2Model
from fpdiag.attribution.models.ssl_aasist import SslAasistConfig, SslAasistModel
from fpdiag.attribution.models.w2vbert_mlp import W2vBertMlpConfig, W2vBertMlpModel
from fpdiag.benchmark.diagnosis.probes.grad_cam import GradCam
from fpdiag.benchmark.diagnosis.probes.spectra import compute_log_mel
from fpdiag.core.audio.conditioning import condition
from fpdiag.core.audio.files import load_waveform
from support.datasets import make_voiced_signal

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
DETERMINISTIC = {"apply_spec_augment": False, "layerdrop": 0.0}
CONVOLUTIONS = {
    "conv_dim": (16, 16),
    "conv_kernel": (32, 20),
    "conv_stride": (16, 20),
    "num_conv_pos_embeddings": 2,
    "num_conv_pos_embedding_groups": 2,
}
CUE_FRAMES = 20


def make_cued_signal(seed, cued=True):
    """Return one second of a voiced signal, and the frames of its inserted tone."""
    waveform, start = make_voiced_signal(seed, 1), np.random.default_rng(seed).integers(5, 75)
    waveform[start * 160 : (start + CUE_FRAMES) * 160] += cued * 0.2 * np.sin(np.arange(CUE_FRAMES * 160) * 1.2)
    return waveform, slice(start, start + CUE_FRAMES)


def make_grad_cam(model, extractor=None):
    extractor = extractor or transformers.Wav2Vec2FeatureExtractor(do_normalize=False)

    def prepare_inputs(waveforms):
        return dict(extractor(waveforms, sampling_rate=16000, return_tensors="pt"))

    return GradCam.from_attributor(
        SimpleNamespace(model=model.eval(), feature_extractor=extractor, prepare_inputs=prepare_inputs)
    )


def make_backbone_config(architecture, **settings):
    return transformers.AutoConfig.for_model(architecture, **SIZES, **DETERMINISTIC, **settings).to_dict()


def build_grad_cam(architecture):
    torch.manual_seed(0)
    match architecture:
        case "w2vbert-mlp":
            # Its convolution is causal, and at full size carries a sound 0.6 s forward.
            settings = make_backbone_config("wav2vec2-bert", conv_depthwise_kernel_size=3)
            return make_grad_cam(W2vBertMlpModel(W2vBertMlpConfig(backbone_settings=settings)))
        case "aasist":
            return make_grad_cam(
                SslAasistModel(SslAasistConfig(backbone_settings=make_backbone_config("wavlm", **CONVOLUTIONS)))
            )
        case "rawnet2":
            return make_grad_cam(RawNet2Model(RawNet2Config(gru_width=16, gru_layers=1)))
        case "wav2vec2":
            config = transformers.Wav2Vec2Config(**SIZES, **DETERMINISTIC, **CONVOLUTIONS, classifier_proj_size=16)
            extractor = None
        case "whisper":
            sizes = {"d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 16}
            config = transformers.WhisperConfig(**sizes, max_source_positions=100, classifier_proj_size=16)
            extractor = transformers.WhisperFeatureExtractor(chunk_length=2)
        case "ast":
            config = transformers.ASTConfig(**SIZES, max_length=160, num_mel_bins=36)
            extractor = transformers.ASTFeatureExtractor(max_length=160, num_mel_bins=36)
    return make_grad_cam(transformers.AutoModelForAudioClassification.from_config(config), extractor)


def fit_network(network, features, labels, steps, learning_rate):
    optimizer = torch.optim.Adam(network.requires_grad_().parameters(), learning_rate)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(features)[0], labels).backward()
        optimizer.step()
    network.requires_grad_(False)


def compute_cue_saliency_fraction(grad_cam, examples):
    """Return the mean fraction of saliency on the cue. Chance is 0.2, the cue's fraction of the clip."""
    maps = [(grad_cam(waveform, [label]), cue) for waveform, cue, label in examples]
    return np.mean([saliency[cue].sum() / max(saliency.sum(), 1e-9) for saliency, cue in maps])


class TiledClassifier(nn.Module):
    """A small network that tiles its input to a window, as RawNet2 and AASIST do."""

    explained_layer, explained_axes, window_samples = "body", ("batch", "channel", "time"), 24_000

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv1d(1, 8, 32, 16, bias=False), nn.ReLU(), nn.AvgPool1d(10))
        self.output = nn.Linear(8, 2)

    def forward(self, input_values):
        maps = self.body(10 * tile(input_values, self.window_samples)[:, None])
        return AttributionOutput(logits=self.output(maps.mean(dim=2)))


def test_saliency_localizes_a_cue_only_with_trained_weights():
    torch.manual_seed(0)
    grad_cam, labels = make_grad_cam(TiledClassifier()), torch.arange(16) % 2
    waveforms = [make_cued_signal(seed, cued)[0] for seed, cued in enumerate(labels.tolist())]
    fit_network(grad_cam.model, grad_cam.prepare_inputs(waveforms)["input_values"], labels, 60, 0.02)
    unseen = [(*make_cued_signal(seed), 1) for seed in range(100, 108)]
    assert compute_cue_saliency_fraction(grad_cam, unseen) > 0.9
    assert compute_cue_saliency_fraction(grad_cam.copy_with_random_weights(), unseen) < 0.5
    long = make_voiced_signal(0, 3)
    assert len(grad_cam(long, [1])) == len(compute_log_mel(grad_cam.crop_to_window(long))) == 151


@pytest.mark.parametrize("architecture", ["w2vbert-mlp", "aasist", "rawnet2", "wav2vec2", "whisper", "ast"])
def test_saliency_is_time_aligned_and_depends_on_the_weights(architecture):
    grad_cam, waveform = (
        build_grad_cam(architecture),
        np.random.default_rng(0).normal(0, 0.05, 16000).astype(np.float32),
    )
    layer, weights = grad_cam.layer, [tensor.clone() for tensor in grad_cam.model.parameters()]
    # Reversing 0.6 to 0.8 s preserves the whole-clip statistics that some models use.
    edited = np.concatenate([waveform[:9600], waveform[9600:12800][::-1], waveform[12800:]])
    first, second = (layer.arrange_output(grad_cam.compute_gradients(clip, [1])[0]) for clip in (waveform, edited))
    changed = layer.map_to_frames((first - second).square().sum(dim=(0, 1)).numpy(), len(waveform))
    assert 55 <= changed.argmax() <= 85

    before, after = (
        [explain(waveform, [label]) for label in (0, 1)] for explain in (grad_cam, grad_cam.copy_with_random_weights())
    )
    assert np.shape(before) == (2, 101)
    assert np.max(before) == 1
    assert np.abs(np.subtract(before, after)).max() > 0.1
    assert all(map(torch.equal, weights, grad_cam.model.parameters(), strict=True))


@pytest.mark.upstream
def test_pretrained_w2v_bert_localizes_a_cue_in_real_speech(shared_data):
    """A head learns which of three sounds replaced 0.2 s of speech. Prints the figures of docs/diagnosing.md."""
    files = sorted((shared_data / "vctk-sample").rglob("*.flac"))[::3][:90]
    speech = [np.resize(condition(load_waveform(file), 16000)[4000:], 16000) for file in files]

    def make_example(index):
        rng, label, waveform = np.random.default_rng(index), index % 3, speech[index].copy()
        other, start = speech[rng.integers(60)][6000:9200], rng.integers(5, 75)
        buzz, gated = np.tile(other[:80], 40), other * (np.arange(3200) % 640 < 320)
        whisper = np.fft.irfft(np.abs(np.fft.rfft(other)) * np.exp(2j * np.pi * rng.random(1601)))
        sound = (buzz, whisper, gated)[label]
        waveform[start * 160 : (start + CUE_FRAMES) * 160] = 0.05 * sound / sound.std()
        return waveform, slice(start, start + CUE_FRAMES), label

    torch.manual_seed(0)
    encoder = transformers.AutoModel.from_pretrained("facebook/w2v-bert-2.0", num_hidden_layers=4)
    grad_cam = make_grad_cam(W2vBertMlpModel(W2vBertMlpConfig(num_labels=3), encoder))
    head = grad_cam.model.head
    features = torch.cat([grad_cam.model.extract(torch.from_numpy(make_example(n)[0])[None]) for n in range(60)])
    head.standardise.mean, head.standardise.deviation = features.mean(dim=0), features.std(dim=0) + 1e-6
    fit_network(head, features, torch.arange(60) % 3, 40, 1e-3)
    unseen = [make_example(index) for index in range(60, 90)]
    trained, randomized = (
        compute_cue_saliency_fraction(grad_cam, unseen),
        compute_cue_saliency_fraction(grad_cam.copy_with_random_weights(), unseen),
    )
    sys.stdout.write(f"On the cue: {trained:.2f}; with random weights: {randomized:.2f}\n")
    assert trained > 0.4
    assert randomized < 0.3
