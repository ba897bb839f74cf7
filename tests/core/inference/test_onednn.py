import copy
import os
import platform
import subprocess
import sys
from collections import Counter

import pytest
import torch
from torch import nn

from fpdiag.core.inference.fused_encoder import fuse_encoder
from fpdiag.core.inference.onednn import OneDnnLinear, pack_linear_weights
from fpdiag.core.inference.precision import exact_inference
from support.recognizers import make_tiny_ctc_model

# Keyed on the architecture, so that a change in PyTorch's capability reporting fails the test instead of skipping it.
requires_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86-64 CPU")


def count_operator_calls(module, inputs):
    with exact_inference(), torch.profiler.profile() as profiler:
        module(inputs)
    return Counter(event.name for event in profiler.events())


@requires_x86
@pytest.mark.parametrize("layer", [nn.Linear(9, 5), nn.Conv1d(6, 4, 1)])
def test_linear_layers_call_the_onednn_operator(layer):
    assert count_operator_calls(layer, torch.randn(2, 6, 9))["mkldnn::_linear_pointwise"] == 1


@requires_x86
def test_the_fused_encoder_calls_the_onednn_operators():
    model = make_tiny_ctc_model()
    fuse_encoder(model)
    call_counts = count_operator_calls(model.wav2vec2.feature_extractor, torch.randn(1, 4000))
    assert (call_counts["mkldnn::_linear_pointwise"], call_counts["mkldnn::_convolution_pointwise"]) == (1, 6)


def test_fusing_a_copy_leaves_the_original_usable():
    model, clips = make_tiny_ctc_model(), torch.randn(1, 4000)
    replica = copy.deepcopy(model)
    fuse_encoder(replica)
    assert not any(map(nn.utils.parametrize.is_parametrized, replica.modules()))
    with exact_inference():
        torch.testing.assert_close(replica(clips).logits, model(clips).logits, atol=1e-4, rtol=0)


def test_the_fused_encoder_matches_the_original_on_a_batch():
    model = make_tiny_ctc_model().eval()
    clips = torch.randn(3, 4000, generator=torch.manual_seed(0)) * torch.tensor([[1], [0.1], [3]])
    with exact_inference():
        expected = model.wav2vec2.feature_extractor(clips)
        fuse_encoder(model)
        torch.testing.assert_close(model.wav2vec2.feature_extractor(clips), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "layer",
    [nn.Linear(9, 5), nn.Conv1d(6, 4, 1, bias=False), nn.Conv1d(6, 4, 1, stride=2), nn.Conv1d(6, 4, 1, groups=2)],
)
@pytest.mark.parametrize("shape", [(2, 9, 6), (9, 6)])
def test_results_match_pytorch_and_gradients_are_preserved(layer, shape):
    inputs = torch.randn(shape).mT
    with OneDnnLinear():
        assert layer(inputs).requires_grad
        with torch.no_grad():
            actual = layer(inputs)
    torch.testing.assert_close(actual, layer(inputs))


MANY_LENGTHS_SCRIPT = """
import os, torch
environment = dict(os.environ)
from fpdiag.core.inference.onednn import OneDnnLinear
with torch.no_grad(), OneDnnLinear():
    assert dict(os.environ) == environment
    for length in [*range(3000, 3040), 3000]:
        torch.conv1d(torch.zeros(2, 8, length), torch.zeros(8, 8, 5))
"""


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_kernels_are_evicted_and_the_environment_is_unchanged():
    environment = {name: value for name, value in os.environ.items() if not name.endswith("CACHE_CAPACITY")}
    log = subprocess.check_output(
        [sys.executable, "-c", MANY_LENGTHS_SCRIPT], env=environment | {"ONEDNN_VERBOSE": "profile_create"}, text=True
    )
    creations = [line for line in log.splitlines() if ",convolution," in line and "iw3000" in line]
    assert sum("create:cache_miss" in line for line in creations) == 2


@requires_x86
@pytest.mark.parametrize("row_count", [1, 7, 300])
def test_packed_weights_give_the_same_output(row_count):
    torch.manual_seed(0)
    linear, convolution, small = nn.Linear(512, 512), nn.Conv1d(512, 512, 1), nn.Linear(512, 3)
    inputs = torch.randn(2, row_count, 512)
    pack_linear_weights(nn.Sequential(linear, convolution, small))
    assert [hasattr(layer.weight, "packed") for layer in (linear, convolution, small)] == [True, True, False]
    expected = linear(inputs), convolution(inputs.mT)
    with exact_inference():
        torch.testing.assert_close((linear(inputs), convolution(inputs.mT)), expected, atol=1e-5, rtol=0)


def test_a_large_model_is_not_packed(monkeypatch):
    monkeypatch.setattr("fpdiag.core.inference.onednn._MAX_PACKED_BYTES", 2**20)
    pack_linear_weights(layer := nn.Linear(1024, 512))
    assert not hasattr(layer.weight, "packed")
