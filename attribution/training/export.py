"""Saving a trained model as a Hugging Face model directory, and recognizing one that is up to date."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from fpdiag.attribution.metadata import read_model_metadata
from fpdiag.core.errors import FpdiagError
from fpdiag.core.inference.model_files import fetch_model, silence_transformers
from fpdiag.core.schemas.training import TrainingRecord
from fpdiag.hub_cards.card_merge import merge_local_card
from fpdiag.hub_cards.model_card import render_model_card

if TYPE_CHECKING:
    from fpdiag.attribution.models import AttributorModel

_WEIGHTS_HASH_FILE = ".fpdiag-weights"


def read_reusable_record(directory: Path, inputs_hash: str) -> TrainingRecord | None:
    """Return the record of the model in `directory`, if it has `inputs_hash` and its weights are unmodified."""
    with suppress(FpdiagError, FileNotFoundError):
        files = fetch_model(directory)
        record = read_model_metadata(files).training
        if record and record.inputs_hash == inputs_hash:
            return record if (directory / _WEIGHTS_HASH_FILE).read_text() == files.weights_hash else None
    return None


def export_model(model: AttributorModel, record: TrainingRecord, staging: Path, directory: Path) -> None:
    """Save `model` with its code and card in the directory `staging`, and then move the files to `directory`."""
    from fpdiag.attribution.models import ConditioningFeatureExtractor

    shutil.rmtree(staging, ignore_errors=True)
    model.config.fpdiag = record.model_dump(mode="json")
    with silence_transformers():
        model.save_pretrained(staging)
    ConditioningFeatureExtractor(record.conditioning.model_dump()).save_pretrained(staging)
    (staging / "README.md").write_text(merge_local_card(directory, render_model_card(record)), encoding="utf-8")
    (staging / _WEIGHTS_HASH_FILE).write_text(fetch_model(staging).weights_hash)

    # config.json is deleted first and moved last, so that a partly replaced directory does not load as a model.
    (directory / "config.json").unlink(missing_ok=True)
    for path in (Path(__file__).parents[1] / "models").glob("[!_]*.py"):  # the previous model's code
        (directory / path.name).unlink(missing_ok=True)
    for path in sorted(staging.iterdir(), key=lambda path: path.name == "config.json"):
        path.replace(directory / path.name)
