import argparse
import sys

import numpy as np
import pytest
import soundfile
import soxr
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch import nn

from fpdiag.attribution import attribute, load_attributor
from fpdiag.core.errors import FpdiagError
from support.datasets import LABELS, make_voiced_signal
from support.modules import create_module, create_weights, write_onnx_model, write_repository

CLIPS = [make_voiced_signal(seed, 1)[: 8000 + 320 * (seed % 2)] * (1 + seed) / 5 for seed in range(5)]


class Wrapper(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.network, self.function = create_module(), function

    def forward(self, waveforms):
        return self.function(self.network, waveforms)


@torch.no_grad()
def predict_directly(clips, module=None):
    module = (module or create_module()).eval()
    return torch.cat([module(torch.tensor(clip)[None])[1] for clip in clips]).softmax(dim=1).numpy()


def load_model(model, **options):
    return load_attributor(model, **{"labels": LABELS, "device": "cpu", **options})


def test_a_module_runs_in_eval_mode_and_is_left_unchanged():
    module = create_module()
    module.head.eval()
    attributor = load_model(module)
    np.testing.assert_allclose(attributor.predict(CLIPS), predict_directly(CLIPS), atol=1e-5)
    assert attributor.embed(CLIPS).shape == (5, 6)
    assert [item.training for item in module.modules()] == [True, True, True, False]
    assert all(parameter.requires_grad for parameter in module.parameters())


@given(st.lists(st.integers(0, 4), min_size=1, max_size=12), st.integers(1, 12))
def test_probabilities_are_independent_of_order_and_of_memory(indices, max_batch_size):
    def run_within_memory(network, waveforms):
        if len(waveforms) > max_batch_size:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return network(waveforms)

    clips = [CLIPS[index] for index in indices]
    np.testing.assert_allclose(
        load_model(Wrapper(run_within_memory)).predict(clips), predict_directly(clips), atol=1e-5
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda hidden, logits: logits.softmax(dim=1),
        lambda hidden, logits: logits.log_softmax(dim=1),
        lambda hidden, logits: logits.squeeze(),
        lambda hidden, logits: (logits, hidden, None),
        lambda hidden, logits: (logits.softmax(dim=1), logits),
        lambda hidden, logits: {"auxiliary": -logits, "logits": logits},
        lambda hidden, logits: logits.T,
    ],
)
def test_every_output_convention_gives_the_same_probabilities(convert):
    attributor = load_model(Wrapper(lambda network, waveforms: convert(*network(waveforms))))
    np.testing.assert_allclose(attributor.predict(CLIPS), predict_directly(CLIPS), atol=1e-5)


def test_ambiguous_logits_must_be_selected():
    module = Wrapper(lambda network, waveforms: (-network(waveforms)[1], network(waveforms)[1]))
    with pytest.raises(FpdiagError, match="--logits-output"):
        load_model(module)
    np.testing.assert_allclose(load_model(module, logits_output=1).predict(CLIPS), predict_directly(CLIPS), atol=1e-5)


def test_a_module_that_mixes_clips_is_scored_one_clip_at_a_time():
    module = Wrapper(lambda network, waveforms: network(waveforms / waveforms.abs().max()))
    np.testing.assert_allclose(load_model(module).predict(CLIPS), predict_directly(CLIPS, module), atol=1e-5)


def test_a_random_module_is_rejected():
    with pytest.raises(FpdiagError, match="different logits for the same clip"):
        load_model(Wrapper(lambda network, waveforms: network(nn.functional.dropout(waveforms)))).predict(CLIPS)


def test_a_stated_rate_and_length_are_applied():
    module = create_module()
    module.sample_rate, module.input_samples, module.labels = 8000, 6000, LABELS
    expected = predict_directly([np.tile(soxr.resample(clip, 16000, 8000), 2)[:6000] for clip in CLIPS])
    np.testing.assert_allclose(load_attributor(module, device="cpu").predict(CLIPS), expected, atol=1e-4)
    with pytest.raises(FpdiagError, match="states labels"):
        load_model(module, labels=LABELS[::-1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": None}, "--labels a,b,c"),
        ({"labels": "a,b"}, r"each of the 2 labels.*\(1, 3\)"),
        ({"labels": set(LABELS)}, "not a set"),
        ({"input_samples": 10}, r"fails on an input of shape \(1, 10\)"),
        ({"sampling_rate": 16}, "from 1,000"),
        ({"checkpoint": "absent.pt"}, "is not a file"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(FpdiagError, match=message):
        load_model(create_module(), **options)


def add_prefix(prefix):
    return {prefix + key: value for key, value in create_weights().items()}


def test_every_checkpoint_wrapping_has_the_hash_of_the_module(tmp_path):
    factory, path = write_repository(tmp_path)
    expected = load_model(create_module()).record.weights_hash
    save_file(create_weights(), tmp_path / "best.safetensors")
    for checkpoint in (path, tmp_path / "best.safetensors"):
        assert load_model(factory, checkpoint=checkpoint).record.weights_hash == expected
    extras = {"args": argparse.Namespace(lr=1), "best": np.float64(0.9), "optimizer": {"step": torch.ones(1)}}
    for content in (add_prefix(""), {"net": add_prefix("model._orig_mod."), **extras}, [add_prefix("module."), 3]):
        torch.save(content, path)
        assert load_model(factory, checkpoint=path).record.weights_hash == expected
    assert "networks" not in sys.modules


class Payload:
    def __reduce__(self):
        return print, ("the pickle ran",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (dict(list(add_prefix("").items())[:2]), "lacks head.bias"),
        (add_prefix("") | {"extra.weight": torch.ones(1)}, "unexpected keys extra.weight"),
        (add_prefix("") | {"head.bias": torch.ones(4)}, "size mismatch for head.bias"),
        ({"model": add_prefix(""), "ema": add_prefix("") | {"head.bias": torch.ones(3)}}, "several sets of weights"),
        ({"model": add_prefix(""), "hook": Payload()}, "--allow-pickle"),
        (None, "randomly initialized"),
    ],
)
def test_a_checkpoint_must_match_the_module(tmp_path, capsys, content, message):
    factory, path = write_repository(tmp_path)
    torch.save(content, path)
    with pytest.raises(FpdiagError, match=message):
        load_model(factory, checkpoint=path if content else None)
    assert not capsys.readouterr().out


def test_a_checkpoint_is_loaded_into_a_copy_of_the_callers_module(tmp_path):
    module = create_module()
    nn.init.zeros_(module.head.weight)
    attributor = load_model(module, checkpoint=write_repository(tmp_path)[1])
    np.testing.assert_allclose(attributor.predict(CLIPS), predict_directly(CLIPS), atol=1e-5)
    assert not module.head.weight.any()


@pytest.mark.parametrize("shape", [("batch", "samples"), (1, "samples"), (2, 9000)])
def test_an_onnx_graph_may_fix_its_batch_size_and_length(tmp_path, shape):
    attributor = load_model(write_onnx_model(tmp_path / "tones.onnx", shape), logits_output=1)
    clips = [np.resize(clip, 9000) for clip in CLIPS] if shape[1] == 9000 else CLIPS
    np.testing.assert_allclose(attributor.predict(CLIPS), predict_directly(clips), atol=1e-5)


def test_the_hash_of_an_onnx_model_covers_its_external_data(tmp_path):
    path, data = write_onnx_model(tmp_path / "tones.onnx", external_data=True), tmp_path / "weights.data"
    original_hash = load_model(path).record.weights_hash
    data.write_bytes(bytes(data.stat().st_size))
    assert load_model(path).record.weights_hash != original_hash
    data.unlink()
    with pytest.raises(FpdiagError, match=r"stores weights in 'weights\.data'"):
        load_model(path)


def test_attribute_takes_every_form(tmp_path):
    soundfile.write(tmp_path / "clip.wav", CLIPS[0], 16000, "FLOAT")
    factory, checkpoint = write_repository(tmp_path / "repository")
    forms = [
        (factory, {"checkpoint": checkpoint, "labels": ",".join(LABELS)}),
        (write_onnx_model(tmp_path / "tones.onnx"), {"labels": LABELS}),
        (lambda clip: np.log(predict_directly([clip])[0]) + 1, {"labels": LABELS}),
        (lambda clip: dict(zip(LABELS, predict_directly([clip])[0], strict=True)), {}),
    ]
    for model, options in forms:
        (result,) = attribute(model, tmp_path / "clip.wav", device="cpu", **options).files
        assert [result.verdict.probabilities[label] for label in LABELS] == pytest.approx(
            predict_directly(CLIPS[:1])[0], abs=1e-5
        )
