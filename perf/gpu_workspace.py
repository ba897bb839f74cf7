"""The datasets and models that `perf.gpu` works on."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import AutoFeatureExtractor, AutoModelForAudioClassification

from fpdiag.core.errors import FpdiagError
from fpdiag.core.inference.model_files import fetch_model
from fpdiag.core.schemas.manifest import GateRecord
from perf.stand_ins import NAMES, make_study, save_random_model

# By role: the published model, and the arguments of `save_random_model` for its stand-in.
_MODELS = {
    "recognizer": ("facebook/wav2vec2-base-960h", "AutoModelForCTC", "wav2vec2", {}),
    "wav2vec2": ("facebook/wav2vec2-base-960h", "AutoModel", "wav2vec2", {}),
    "wavlm": ("microsoft/wavlm-base", "AutoModel", "wavlm", {}),
    "w2vbert": ("facebook/w2v-bert-2.0", "AutoModel", "wav2vec2-bert", {"num_hidden_layers": 3}),  # the layers in use
}


def run_python(*arguments: object) -> bytes:
    return subprocess.check_output([sys.executable, *map(str, arguments)])


@dataclass(frozen=True)
class Workspace:
    directory: Path
    corpus: Path
    timed_clip_count: int

    def prepare_models(self) -> str:
        """Download the published models, or else save stand-ins. Add a classifier with an untrained head."""
        models = {}
        for role, (hub_id, auto_class, model_type, settings) in _MODELS.items():
            try:
                fetch_model(hub_id)
                models[role] = hub_id
            except FpdiagError:
                directory = self.directory / f"random-stand-in-{role}"
                models[role] = str(save_random_model(directory, auto_class, model_type, **settings))
        (self.directory / "models.json").write_text(json.dumps(models))
        torch.manual_seed(0)
        model = AutoModelForAudioClassification.from_pretrained(models["wav2vec2"], id2label=dict(enumerate(NAMES)))
        model.save_pretrained(self.directory / "classifier")
        AutoFeatureExtractor.from_pretrained(models["wav2vec2"]).save_pretrained(self.directory / "classifier")
        return ", ".join(Path(name).name for name in models.values())

    def get_model(self, role: str) -> str:
        return json.loads((self.directory / "models.json").read_text())[role]

    def get_gate(self) -> GateRecord:
        return GateRecord(recogniser=self.get_model("recognizer"))

    def get_dataset_path(self, study: str = "small") -> Path:
        return self.directory / study / "fpdiag" / "stand-ins"

    def build_study(
        self, study: str, utterance_count: int, conditions: list[str], test_percent: int = 18, workers_per_gpu: int = 1
    ) -> None:
        """Run `fpdiag build` from an empty cache, with the default device."""
        directory = self.directory / study
        shutil.rmtree(directory, ignore_errors=True)
        arguments = make_study(directory, self.corpus, utterance_count, test_percent)
        recipe, machine = directory / "recipe.toml", directory / "machine.toml"
        gate = f"[gate]\nrecogniser = {json.dumps(self.get_model('recognizer'))}"
        recipe.write_text(f"conditions = {json.dumps(conditions)}\n{recipe.read_text()}\n{gate}")
        machine.write_text(f"workers_per_gpu = {workers_per_gpu}\n{machine.read_text()}")
        run_python("-m", "fpdiag.cli", "build", *arguments)
