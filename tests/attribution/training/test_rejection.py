import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file

from fpdiag.attribution.inference.attribute_files import attribute
from fpdiag.attribution.inference.attributor import load_attributor
from fpdiag.attribution.training import train as training
from fpdiag.attribution.training.rejection import RejectionInputs, fit_reference_detector
from fpdiag.core.dataset import open_dataset
from fpdiag.core.schemas.training import RejectionRecord
from support.datasets import CUE_HERTZ, make_voiced_signal


def copy_with_record(source, target, **changes):
    path = shutil.copytree(source, target) / "config.json"
    config = json.loads(path.read_text())
    config["fpdiag"] |= changes
    path.write_text(json.dumps(config))
    return target


@pytest.fixture(scope="module")
def real_speech_model(trained, tmp_path_factory):
    """The toy corpus is synthetic, so its record is edited to declare the references real."""
    model = trained("robust")
    rejection = model.record.rejection.model_dump() | {"references": "real"}
    return copy_with_record(model.folder, tmp_path_factory.mktemp("real") / "model", rejection=rejection)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory, toy_dataset):
    directory = tmp_path_factory.mktemp("recordings")
    clips = {
        "known": next(open_dataset(toy_dataset).read_clips("default", "train")).decode(),
        "noise": np.random.default_rng(0).uniform(-0.1, 0.1, 16000),
        "source": make_voiced_signal(100, cue_hertz=CUE_HERTZ[None]),
    }
    for name, clip in clips.items():
        soundfile.write(directory / f"{name}.wav", clip, 16000)
    return directory


def get_table_cells(output):
    rows = [line.split(".wav")[1] for line in output.splitlines() if ".wav" in line]
    return [[cell.strip() for cell in row.split("  ") if cell.strip()][:2] for row in rows]


def test_only_an_accepted_clip_gets_a_name_and_a_probability(command, real_speech_model, recordings):
    output = command("attribute", real_speech_model, recordings).stdout
    known, noise, source = get_table_cells(output)
    assert (known[0], float(known[1]) > 1 / 3) == ("toy-low", True)
    assert (noise, source) == (["unknown generator", "-"], ["real speech", "-"])
    assert "of 2 real recordings got a generator's name (too few clips to know the rate)" in output


def test_synthetic_references_are_not_called_real_speech(command, trained, recordings):
    output = command("attribute", trained("robust").folder, recordings).stdout
    rejected = ["none of the known generators", "-"]
    assert get_table_cells(output) == [["unverified (closest: toy-low)", "-"], rejected, rejected]
    assert "the error rate on real speech is unknown" in output


def test_a_model_without_rejection_attributes_nothing(trained, recordings):
    verdicts = [file.verdict for file in attribute(trained("shortcut").folder, recordings).files]
    assert {(verdict.decision, verdict.unknown) for verdict in verdicts} == {("unverified", None)}


@pytest.mark.parametrize("arch", ["residual", "w2vbert-mlp", "robust", "rawnet2", "wavlm-aasist"])
def test_every_architecture_with_a_rejection_is_trained_on_the_references(trained, arch):
    assert trained(arch).record.rejection.references == "synthetic"
    assert load_attributor(trained(arch).folder).score_clips(make_voiced_signal(0))[0].reference_score is not None


def test_references_leave_the_closed_set_weights_unchanged(small_dataset, backbones, tmp_path, monkeypatch):
    options = {"backbone": backbones["wav2vec2-bert"], "layer": 1, "epochs": 2, "augmentation": "bd-10"}
    first = training.train("robust", small_dataset, tmp_path / "with", options=options)
    monkeypatch.setattr(training, "plan_reference_examples", lambda *_: [])
    second = training.train("robust", small_dataset, tmp_path / "without", options=options)
    weights, expected = (load_file(model.folder / "model.safetensors") for model in (first, second))
    assert set(expected) < set(weights)
    assert all(torch.equal(weights[name], tensor) for name, tensor in expected.items())
    assert second.record.rejection.references is None


@pytest.mark.parametrize(("separation", "max_known_rejected"), [(8, 0.1), (1, 1)])
def test_few_new_references_are_accepted_even_where_the_classes_overlap(separation, max_known_rejected):
    generator = torch.Generator().manual_seed(0)

    def draw_inputs(row_count):
        labels = torch.arange(row_count) % 3
        features = torch.randn(row_count, 3, generator=generator) + separation * torch.eye(3)[labels]
        return RejectionInputs(features, 1 + torch.rand(row_count, generator=generator), labels, np.arange(row_count))

    detector, test = fit_reference_detector(draw_inputs(900), draw_inputs(300), 2), draw_inputs(3000)
    is_rejected = (detector(test.features, test.distances)[0] > detector.distance_threshold).double()
    assert is_rejected[test.labels == 2].mean() >= 0.95
    assert is_rejected[test.labels < 2].mean() <= max_known_rejected
    assert (detector(test.features, 10 * test.distances)[1] < 0).all()  # far from everything: not real speech


def test_error_rates_are_stated_with_their_intervals():
    record = RejectionRecord(
        references="real", known_clips=100, known_rejected=10, reference_clips=50, references_accepted=0
    )
    assert record.describe_errors() == (
        "On validation, 10 of 100 clips of known generators were rejected (10.0 %; 95 % interval 4.9 to 17.6), and "
        "0 of 50 real recordings got a generator's name (0.0 %; 95 % interval 0.0 to 7.1)."
    )
