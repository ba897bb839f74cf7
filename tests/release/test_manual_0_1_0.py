"""The commands, names and examples that the manual of release 0.1.0 shows."""

import shlex
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import typer
from transformers import pipeline

from fpdiag.attribution import load_attributor, train
from fpdiag.benchmark import diagnose, evaluate, make_listening_test, mark_reproduced
from fpdiag.benchmark.metric import AttributionMetric
from fpdiag.builder import Generator, build, load_machine, load_recipe, plan_build
from fpdiag.cli.main import app
from fpdiag.core import condition, open_dataset, perturb
from support.corpora import make_vctk

EXPORTS = {
    "core": "open_dataset condition perturb load_waveform Licence Record Conditioning Dataset FpdiagError "
    "parse_condition",
    "builder": "build plan_build dnsmos perturb_files measure_quality Generator Request Speech Rejected "
    "check_generator list_generators load_machine load_recipe",
    "attribution": "train load_attributor Attributor attribute",
    "attribution.models": "AttributorModel",
    "benchmark": "run evaluate diagnose make_listening_test score_listening_test mark_reproduced leaderboard score "
    "submit publish verify_dataset verify_submission AttributionMetric",
}
GENERATOR_MEMBERS = (
    "Settings synthesize missing missing_for provenance clip_inputs close references emotion_control runs_on "
    "takes_seed stand_in recognisable packages extra evidence trained_on_vctk"
)
ECHO_PLUGIN = """
import numpy as np

from fpdiag.builder import Generator, Request, Speech
from fpdiag.core import Licence, Record, load_waveform


class Echo(Generator):
    kind = "echo"
    keeps_speaker = True
    licence = Licence(name="CC0 1.0", terms="permissive")

    class Settings(Record):
        delay: int = 160

    def synthesize(self, request: Request) -> Speech:
        source = load_waveform(request.source.path)
        return Speech(source + 0.3 * np.roll(source, self.settings.delay), 16000)
"""
ECHO_RECIPE = """
name = "echoes"
generators = [{ name = "short", use = "echo.py:Echo" }, { name = "long", use = "echo.py:Echo", settings.delay = 900 }]
corpus.kind = "vctk"
"""
EXTENDED_RECIPE = """
name = "lite-plus"
extends = "lite"
conditions = ["bd-8", "mp3-16"]
add_generators = [{ name = "piper-john", use = "piper", settings = { voice = "en_US-john-medium" } }]
splits.max_per_speaker = 50
architectures.rawnet2 = { epochs = 16, learning_rate = 3e-4 }
"""
MACHINE_FILE = """
device = "auto"
workers = 8
cache = "cache"
allow_pickle = false
slurm = { gpus = 1, cpus = 4, memory_gb = 32, minutes = 240, clips_per_job = 250, jobs_at_once = 16 }

[generators]
my-tts = { folder = "syntheses/my-tts" }
hifigan = { weights = "g_02500000", allow_pickle = false }
knn-vc = { weights = "prematch_g_02500000.pt", files.wavlm = "WavLM-Large.pt" }
cosyvoice2 = { checkout = "CosyVoice", python = "bin/python" }
higgs-v3 = { endpoint = "http://127.0.0.1:8000", in_flight = 16, accept_licence = false }
"""


@pytest.mark.parametrize("line", Path(__file__).with_name("commands_0_1_0.txt").read_text().splitlines())
def test_command_line_parses(line):
    command, arguments = typer.main.get_command(app), shlex.split(line)[1:]
    while arguments[0] in getattr(command, "commands", ()):
        command = command.commands[arguments.pop(0)]
    assert command.make_context("fpdiag", arguments).params


def test_names_are_exported():
    for package, names in EXPORTS.items():
        assert [name for name in names.split() if not callable(getattr(import_module(f"fpdiag.{package}"), name))] == []
    assert [name for name in GENERATOR_MEMBERS.split() if not hasattr(Generator, name)] == []


def test_recipe_and_machine_file_load(tmp_path):
    (tmp_path / "recipe.toml").write_text(EXTENDED_RECIPE)
    (tmp_path / "machine.toml").write_text(MACHINE_FILE)
    assert load_recipe(tmp_path / "recipe.toml").generators[-1].name == "piper-john"
    assert load_machine(tmp_path / "machine.toml").generators["my-tts"].folder == tmp_path / "syntheses/my-tts"


def test_plugin_builds(tmp_path):
    (tmp_path / "echo.py").write_text(ECHO_PLUGIN)
    (tmp_path / "echoes.toml").write_text(ECHO_RECIPE)
    arguments = tmp_path / "echoes.toml", make_vctk(tmp_path / "corpus"), tmp_path
    assert plan_build(*arguments).missing == []
    build(*arguments, workers=1)
    assert set(open_dataset(tmp_path / "fpdiag/echoes").table("default", "test")["generator"].to_pylist()) == {
        "short",
        "long",
    }


def test_python_examples_run(toy_dataset, tmp_path):
    waveforms = list(dict(open_dataset(toy_dataset).waveforms("default", "test")).values())[:3]
    assert perturb(condition(waveforms[0], 16000), "pn-0.3", seed=0).dtype == np.float32

    submission = evaluate(lambda waveform: "toy-low", toy_dataset, tmp_path / "constant", augmentation=["none"])
    low, high = submission.tracks.clean.accuracy_interval
    assert low < submission.tracks.clean.accuracy == pytest.approx(1 / 3)
    assert high > 1 / 3
    scores = AttributionMetric().compute(predictions=["a", "a"], references=["a", "b"], utterances=["u1", "u1"])
    assert scores["accuracy"] == 0.5

    model, result = tmp_path / "model", tmp_path / "results" / "model"
    train("shortcut", toy_dataset, model, options={"augmentation": "none"}, workers=1)
    attributor = load_attributor(model, allow_pickle=False, trust_remote_code=False)
    probabilities, _ = attributor.score(waveforms, rate=16000)
    assert attributor.conditioning.normalise
    assert np.array_equal(attributor.predict(waveforms), probabilities)
    top = pipeline("audio-classification", model=str(model))(waveforms[0], top_k=None)[0]
    assert top["label"] == attributor.labels[probabilities[0].argmax()]

    evaluate(model, toy_dataset, result, workers=1)
    assert mark_reproduced(result.parent, result, toy_dataset, model=model, sample=8, workers=1).ok
    assert diagnose(model, toy_dataset, tmp_path / "report", submission=result, baseline=model).findings.existence
    make_listening_test(toy_dataset, tmp_path / "study")
    assert (tmp_path / "study" / "listen.html").is_file()
