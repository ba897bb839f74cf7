"""Each subprocess generator on its real upstream code, with tiny random weights.

This tests the calls, the seeding and the token limits, but not the audio quality or the real checkpoints' layout.
"""

import json
import os
import subprocess
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from fpdiag.builder.generators.base import Rejected
from fpdiag.builder.generators.pretrained.cosyvoice2 import CosyVoice2
from fpdiag.builder.generators.pretrained.f5_tts import F5Tts
from fpdiag.builder.generators.pretrained.freevc import FreeVc
from fpdiag.builder.generators.pretrained.gpt_sovits import GptSovits
from fpdiag.builder.generators.pretrained.isolation import base as isolation_base
from fpdiag.builder.generators.pretrained.isolation.environments import COQUI_ENVIRONMENT
from fpdiag.builder.generators.pretrained.knn_vc import KnnVc
from fpdiag.builder.generators.pretrained.qwen3_tts import Qwen3Tts
from fpdiag.builder.generators.pretrained.xtts_v2 import XttsV2
from fpdiag.builder.machine import GeneratorSetup
from fpdiag.core.filesystem import hash_file
from support.signals import make_request

pytestmark = pytest.mark.upstream


def make_weights(name, python, directory, checkout=None):
    directory.mkdir(exist_ok=True)
    script = Path(__file__).with_name("tiny") / f"make_{name}.py"
    env = os.environ | {"PYTHONPATH": ".:GPT_SoVITS:third_party/Matcha-TTS", "HF_HUB_OFFLINE": "1"}
    process = subprocess.run(
        [python, script, directory], cwd=checkout or directory, env=env, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return directory


def make_checkout_weights(name, generator_class, directory):
    """Clones upstream. Without access to GitHub, Git's `url.<base>.insteadOf` setting can select a mirror."""
    python, checkout = generator_class.environment.ensure_interpreter(), generator_class.checkout.ensure_directory()
    return make_weights(name, python, directory / "weights", checkout)


@pytest.fixture(scope="module")
def coqui_weights(tmp_path_factory):
    return make_weights("coqui", COQUI_ENVIRONMENT.ensure_interpreter(), tmp_path_factory.mktemp("coqui"))


@pytest.fixture(autouse=True)
def short_max_duration(monkeypatch):
    monkeypatch.setattr(isolation_base, "get_max_duration", lambda text: 2)


def synthesize_seeds(generator, request, seeds):
    """Return the speech or the rejection reason for each seed."""
    outcomes = {}
    for seed in seeds:
        try:
            outcomes[seed] = generator.synthesize(replace(request, seed=seed))
        except Rejected as rejection:
            outcomes[seed] = str(rejection)
    return outcomes


def assert_generator_contract(generator, directory, rate, *, is_stochastic=True, has_token_limit=False):
    """Assert the generator contract, and return an accepted request and its speech."""
    assert generator.missing() == []
    provenance = generator.provenance()
    assert all(provenance[package] for package in generator.upstream_packages)
    assert len(provenance["weights"]["sha256"]) == 64
    assert "/" not in json.dumps(provenance)

    request, other_request = make_request(directory), make_request(directory, "Yes, 2.", pitch=190)
    outcomes = synthesize_seeds(generator, request, range(12 if has_token_limit else 2))
    assert {outcome for outcome in outcomes.values() if isinstance(outcome, str)} == (
        {"token cap"} if has_token_limit else set()
    )
    accepted = [(seed, outcome) for seed, outcome in outcomes.items() if not isinstance(outcome, str)]
    assert len(accepted) >= 2, outcomes
    (seed, speech), (_, reseeded) = accepted[:2]
    request = replace(request, seed=seed)

    assert speech.rate == rate
    assert (speech.samples.dtype, speech.samples.ndim) == (np.float32, 1)
    assert np.isfinite(speech.samples).all()
    assert speech.samples.std() > 0
    assert speech.samples[-100:].any(), "the output ends in zero padding"
    assert np.array_equal(speech.samples, reseeded.samples) != is_stochastic

    for changed_request in (other_request, replace(request, references=other_request.references)):
        outcomes = synthesize_seeds(generator, changed_request, [seed])
        assert outcomes[seed] == "token cap" or not np.array_equal(outcomes[seed].samples, speech.samples)
    np.testing.assert_array_equal(generator.synthesize(request).samples, speech.samples)
    assert generator.provenance() == provenance, "upstream changed its weights or its code"
    return request, speech


def test_knn_vc(coqui_weights, tmp_path):
    setup = GeneratorSetup(weights=coqui_weights / "knn-vc.pt", files={"wavlm": coqui_weights / "wavlm"})
    (problem,) = KnnVc("knn-vc", {"variant": "custom"}, setup).missing()
    assert "--allow-pickle knn-vc" in problem
    with closing(KnnVc("knn-vc", {"variant": "custom"}, setup.model_copy(update={"allow_pickle": True}))) as generator:
        request, speech = assert_generator_contract(generator, tmp_path, 16_000, is_stochastic=False)
        extended_request = replace(
            request, references=request.references + make_request(tmp_path, pitch=100).references
        )
        assert not np.array_equal(generator.synthesize(extended_request).samples, speech.samples)
    assert len(speech.samples) == 49 * 320  # WavLM's frames in one second, and no padding


def test_freevc(coqui_weights, tmp_path):
    setup = GeneratorSetup(weights=coqui_weights / "freevc", files={"wavlm": coqui_weights / "wavlm"})
    with closing(FreeVc("freevc", {}, setup)) as generator:
        _, speech = assert_generator_contract(generator, tmp_path, 24_000)
    assert len(speech.samples) == 49 * 480


def test_xtts_v2(coqui_weights, tmp_path):
    with closing(
        XttsV2("xtts-v2", {}, GeneratorSetup(weights=coqui_weights / "xtts", accept_licence=True))
    ) as generator:
        assert_generator_contract(generator, tmp_path, 24_000, has_token_limit=True)


def test_f5_tts(tmp_path):
    weights = make_weights("f5_tts", F5Tts.environment.ensure_interpreter(), tmp_path / "weights")
    setup = GeneratorSetup(weights=weights, files={"vocoder": weights}, accept_licence=True)
    settings = {"nfe_step": 2, "architecture": {"dim": 32, "depth": 1, "heads": 2, "text_dim": 16, "conv_layers": 1}}
    with closing(F5Tts("f5-tts", settings, setup)) as generator:
        assert_generator_contract(generator, tmp_path, 24_000)


def test_qwen3_tts(tmp_path):
    weights = make_weights("qwen3_tts", Qwen3Tts.environment.ensure_interpreter(), tmp_path / "weights")
    with closing(Qwen3Tts("qwen3-tts", {}, GeneratorSetup(weights=weights))) as generator:
        assert_generator_contract(generator, tmp_path, 24_000, has_token_limit=True)


def trust_unsafe_files(generator_class, directory, monkeypatch):
    """Make the hashes of the tiny files the known ones, so that they load as the published files do."""
    names = generator_class("name", {}, GeneratorSetup()).unsafe_file_hashes
    monkeypatch.setattr(generator_class, "unsafe_file_hashes", {name: hash_file(directory / name) for name in names})


def test_gpt_sovits(tmp_path, monkeypatch):
    weights = make_checkout_weights("gpt_sovits", GptSovits, tmp_path)
    trust_unsafe_files(GptSovits, weights, monkeypatch)
    setup = GeneratorSetup(weights=weights, files={"tagger": weights / "tagger.zip"})
    config_path = GptSovits.checkout.directory / "GPT_SoVITS/configs/tts_infer.yaml"
    original_config = config_path.read_bytes()
    with closing(GptSovits("gpt-sovits", {}, setup)) as generator:
        _, speech = assert_generator_contract(generator, tmp_path, 32_000, has_token_limit=True)
    assert len(speech.samples) % 1280 == 0  # whole tokens, and no padding
    assert config_path.read_bytes() == original_config


def save_constant_graph(path, input_types, value):
    """Runs in the test's process, because CosyVoice2's environment has only the ONNX runtime."""
    output = onnx.numpy_helper.from_array(value)
    graph = helper.make_graph(
        [helper.make_node("Constant", [], ["output"], value=output)],
        path.stem,
        [helper.make_tensor_value_info(f"input{index}", item, None) for index, item in enumerate(input_types)],
        [helper.make_tensor_value_info("output", output.data_type, value.shape)],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10), path)


def test_cosyvoice2(tmp_path, monkeypatch):
    weights = make_checkout_weights("cosyvoice2", CosyVoice2, tmp_path)
    embedding, tokens = np.random.default_rng(0).standard_normal((1, 192), np.float32), np.arange(25, dtype=np.int32)
    save_constant_graph(weights / "campplus.onnx", [TensorProto.FLOAT], embedding)
    save_constant_graph(weights / "speech_tokenizer_v2.onnx", [TensorProto.FLOAT, TensorProto.INT32], tokens[None])
    trust_unsafe_files(CosyVoice2, weights, monkeypatch)
    with closing(CosyVoice2("cosyvoice2", {}, GeneratorSetup(weights=weights))) as generator:
        request, speech = assert_generator_contract(generator, tmp_path, 24_000, has_token_limit=True)
        assert speech.prompt is None
        for seed in range(12):
            emotions = [
                synthesize_seeds(generator, replace(request, emotion=name), [seed])[seed] for name in ("neutral", "sad")
            ]
            if "token cap" not in emotions:
                break
    neutral, sad = emotions
    assert (neutral.prompt, sad.prompt) == (None, "伤心<|endofprompt|>")
    assert not np.array_equal(neutral.samples, sad.samples)
