import json
import subprocess
import sys
from pathlib import Path

import pytest

from fpdiag.attribution.inference.attributor import load_attributor
from fpdiag.attribution.training import trainer
from fpdiag.attribution.training.train import train
from fpdiag.core.dataset import open_dataset


@pytest.fixture(scope="module")
def options(backbones):
    return {"backbone": backbones["wav2vec2-bert"], "layer": 1, "epochs": 3, "batch_size": 4}


@pytest.fixture(scope="module")
def output_directory(small_dataset, options, tmp_path_factory):
    directory, worker = tmp_path_factory.mktemp("distributed"), Path(__file__).with_name("distributed_worker.py")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run([*launcher, "--nproc-per-node=2", worker, small_dataset, directory, json.dumps(options)], check=True)
    return directory


@pytest.fixture(scope="module")
def ranks(output_directory):
    return [json.loads((output_directory / f"rank-{rank}.json").read_text()) for rank in range(2)]


def test_only_rank_zero_locks_prepares_and_writes(ranks):
    assert set(ranks[0]["writers"]) == {"lock_output_directory", "prepare_examples", "export_model"}
    assert ranks[1]["writers"] == []


def test_every_rank_gets_the_record_of_a_valid_model(ranks, output_directory, small_dataset):
    attributor = load_attributor(output_directory / "uninterrupted", device="cpu")
    assert ranks[0]["record"] == ranks[1]["record"] == attributor.training.model_dump(mode="json")
    clip = next(open_dataset(small_dataset).read_clips("default", "test")).decode()
    assert attributor.predict([clip]).sum() == pytest.approx(1)
    assert [(rank["reused"], rank["residual"]) for rank in ranks] == [(True, "residual")] * 2
    assert not list(output_directory.glob("*/.work"))


def test_the_ranks_divide_the_batches_of_a_single_process(ranks, small_dataset, options, tmp_path, monkeypatch):
    expected, forward = [], trainer._LossModule.forward

    def record_batch(module, inputs, labels):
        if module.training:
            expected.append(labels.tolist())
        return forward(module, inputs, labels)

    monkeypatch.setattr(trainer._LossModule, "forward", record_batch)
    train("w2vbert-mlp", small_dataset, tmp_path, options=options)
    batches = [first + second for first, second in zip(*(rank["first_run_batches"] for rank in ranks), strict=True)]
    assert {len(batch) for batch in batches} == {options["batch_size"]}
    # An epoch's last batch is filled up with repeated examples, so that every rank has one.
    assert [batch[: len(single)] for batch, single in zip(batches, expected, strict=True)] == expected
    assert "multiple of 2" in ranks[0]["error"]


def test_an_interrupted_run_resumes_to_the_same_weights(ranks, output_directory):
    assert ranks[0]["resumed_epochs"] == ranks[1]["resumed_epochs"] == [1, 2, 2, 3]
    weights = [(output_directory / name / "model.safetensors").read_bytes() for name in ("uninterrupted", "resumed")]
    assert weights[0] == weights[1]


def test_the_time_limit_stops_every_rank_at_the_same_step(ranks):
    assert 0 < ranks[0]["limited_epochs"] == ranks[1]["limited_epochs"] < 1
