"""The names of fpdiag's baselines are reserved for models of those architectures."""

from fpdiag.attribution.architectures import ARCHITECTURES
from fpdiag.core.schemas.submission import ModelRecord
from fpdiag.core.text import normalize_name


def normalize_model_name(name: str) -> str:
    """Return `name` without case, punctuation, spaces or invisible characters."""
    return "".join(filter(str.isalnum, normalize_name(name)))


def find_name_conflict(model: ModelRecord) -> str | None:
    """Return the baseline whose name `model` uses without having weights of that architecture."""
    name = normalize_model_name(model.name)
    baseline = next((known for known in ARCHITECTURES if normalize_model_name(known) == name), None)
    return None if model.weights_hash is not None and model.architecture == baseline else baseline


def qualify_model_name(model: ModelRecord) -> str:
    """Return the model's name, with a suffix if it would be mistaken for a baseline's."""
    return f"{model.name} (not the baseline)" if find_name_conflict(model) else model.name
