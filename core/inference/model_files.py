"""Resolving a transformers model, in a directory or on the Hub, to its local files."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fpdiag.core.errors import FpdiagError
from fpdiag.core.filesystem import hash_file
from fpdiag.core.hashing import hash_values
from fpdiag.core.hub import Location, download_snapshot, resolve_location

CONVERTED_MODEL_TYPE = "fpdiag-converted"  # of a directory that `convert` wrote

_CONFIG_PATTERNS = ["*.json", "*.txt", "*.model"]
_SAFETENSORS_PATTERNS = ["model.safetensors", "model-*-of-*.safetensors"]
_PICKLE_PATTERNS = ["pytorch_model.bin", "pytorch_model-*-of-*.bin"]


@dataclass(frozen=True)
class ModelFiles:
    """The local files of one version of a model."""

    directory: Path
    location: Location  # on the Hub, `revision` is the commit
    weights: tuple[Path, ...]
    trust_remote_code: bool = False

    @cached_property
    def config(self) -> dict[str, Any]:
        """The contents of `config.json`."""
        with suppress(ValueError):
            if isinstance(config := json.loads((self.directory / "config.json").read_bytes()), dict):
                return config
        raise FpdiagError(f"The model in {self.location} could not be loaded: its config.json is not a JSON object.")

    @cached_property
    def weights_hash(self) -> str:
        """The weights file's SHA-256, as the Hub shows it; for sharded weights, a hash of their hashes."""
        hashes = [hash_file(path) for path in self.weights]
        return hashes[0] if len(hashes) == 1 else hash_values(*hashes)

    @property
    def version(self) -> str:
        """The Hub commit, or a directory's weights hash."""
        return self.location.revision or self.weights_hash


def fetch_model(
    reference: str | os.PathLike[str], *, allow_pickle: bool = False, trust_remote_code: bool = False
) -> ModelFiles:
    """Resolve `reference`, a directory or `ID[@REVISION]`, downloading the required files. Does not import torch."""
    location = resolve_location(reference, "model")
    directory = Path(location.name)
    if location.on_hub:
        code_patterns = ["*.py"] if trust_remote_code else []
        directory, location = _download_files(location, _CONFIG_PATTERNS + _SAFETENSORS_PATTERNS + code_patterns)
    if not (directory / "config.json").is_file():
        raise FpdiagError(f"There is no config.json in {location}, so it is not a transformers model.")
    weights = _find_weights(directory, _SAFETENSORS_PATTERNS)
    if not weights and allow_pickle:
        if location.on_hub:
            _download_files(location, _PICKLE_PATTERNS)
        weights = _find_weights(directory, _PICKLE_PATTERNS)
    if not weights:
        remedy = "There is no pytorch_model.bin either." if allow_pickle else (
            "Pickled weights (pytorch_model.bin) can run code, so they are read only if you allow pickles; "
            "or convert them with `save_pretrained`."
        )  # fmt: skip
        raise FpdiagError(f"There is no model.safetensors in {location}. {remedy}")
    return ModelFiles(directory, location, weights, trust_remote_code)


def _download_files(location: Location, patterns: list[str]) -> tuple[Path, Location]:
    return download_snapshot(location, "model", patterns, ignore_patterns=["*/*"])


def _find_weights(directory: Path, patterns: list[str]) -> tuple[Path, ...]:
    """Return the matches of the first pattern that has any: transformers prefers one file to shards."""
    return next((matches for pattern in patterns if (matches := tuple(sorted(directory.glob(pattern))))), ())


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Suppress transformers' progress bars and loading reports, which every worker would print."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda factory, args, kwargs: factory(*args, **{**kwargs, "disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(hook)
        logging.set_verbosity(verbosity)
