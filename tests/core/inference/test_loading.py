import json

import pytest
import torch
from transformers import AutoModelForAudioClassification, AutoModelForCTC

from fpdiag.core.errors import FpdiagError
from fpdiag.core.filesystem import hash_file
from fpdiag.core.inference.loading import load_model
from fpdiag.core.inference.model_files import fetch_model
from support.recognizers import make_tiny_ctc_model


@pytest.fixture
def directory(tmp_path):
    make_tiny_ctc_model().half().save_pretrained(tmp_path)
    return tmp_path


def test_half_precision_weights_load_as_float32(directory):
    files = fetch_model(directory)
    assert not files.location.on_hub
    assert files.weights_hash == hash_file(directory / "model.safetensors")
    assert load_model(AutoModelForCTC, files).dtype == torch.float32


def test_sharded_weights_load(tmp_path):
    model = make_tiny_ctc_model()
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    files = fetch_model(tmp_path)
    assert len(files.weights) > 1
    assert torch.equal(load_model(AutoModelForCTC, files).lm_head.weight, model.lm_head.weight)


def test_a_pickle_is_read_only_when_allowed(directory):
    model = make_tiny_ctc_model()
    (directory / "model.safetensors").unlink()
    torch.save(model.state_dict(), directory / "pytorch_model.bin")
    with pytest.raises(FpdiagError, match="allow pickles"):
        fetch_model(directory)
    loaded = load_model(AutoModelForCTC, fetch_model(directory, allow_pickle=True))
    assert torch.equal(loaded.lm_head.weight, model.lm_head.weight)


def test_remote_code_does_not_run_by_default(directory):
    (directory / "custom.py").write_text(f"open({str(directory / 'ran')!r}, 'w')")
    auto_map = {"AutoConfig": "custom.Config", "AutoModelForCTC": "custom.Model"}
    (directory / "config.json").write_text(json.dumps({"model_type": "custom", "auto_map": auto_map}))
    with pytest.raises(FpdiagError, match="requires custom code"):
        load_model(AutoModelForCTC, fetch_model(directory))
    assert not (directory / "ran").exists()


def test_missing_head_weights_are_rejected(directory):
    with pytest.raises(FpdiagError, match="lack classifier"):
        load_model(AutoModelForAudioClassification, fetch_model(directory))


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_truncated_file_is_reported(directory, name):
    (directory / name).write_bytes((directory / name).read_bytes()[:100])
    with pytest.raises(FpdiagError, match="could not be loaded"):
        load_model(AutoModelForCTC, fetch_model(directory))


def test_missing_config_is_reported(tmp_path):
    with pytest.raises(FpdiagError, match=r"no config\.json"):
        fetch_model(tmp_path)
