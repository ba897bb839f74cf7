"""Selecting the source for a model reference."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack, cast

from fpdiag.attribution.sources.plain import FactorySource, FunctionSource, ModuleSource, OnnxSource, PlainSource
from fpdiag.attribution.sources.source import ModelOptions, ModelReference, ModelSource, PretrainedSource
from fpdiag.core.errors import FpdiagError
from fpdiag.core.hub import FileLocation, Location, resolve_location
from fpdiag.core.inference.model_files import ModelFiles, fetch_model

_FACTORY = re.compile(r"(?P<path>.+\.py):(?P<name>\w+)", re.IGNORECASE)


def is_function(model: object) -> bool:
    """Return whether `model` is a callable other than a torch module, without importing torch."""
    return callable(model) and not ((torch := sys.modules.get("torch")) and isinstance(model, torch.nn.Module))


def resolve_model(
    model: ModelReference | ModelFiles | ModelSource,
    *,
    allow_pickle: bool = False,
    trust_remote_code: bool = False,
    **options: Unpack[ModelOptions],
) -> ModelSource:
    """Resolve any form of model. A local `FILE.py:FACTORY` runs without `trust_remote_code`: naming it is consent."""
    if unknown_names := options.keys() - ModelOptions.__optional_keys__:
        raise TypeError(f"Unexpected keyword arguments: {', '.join(sorted(unknown_names))}.")
    options = cast(ModelOptions, {name: value for name, value in options.items() if value is not None})
    if "checkpoint" in options:
        options["checkpoint"] = _require_file(str(options["checkpoint"]), "checkpoint")
    if isinstance(model, type):
        raise FpdiagError(f"{model.__name__} is a class. Pass an instance of it.")
    if callable(model):
        if not is_function(model):
            return ModuleSource(model, options, allow_pickle)
        _reject_options(options, {"checkpoint"}, "a function")
        return FunctionSource(model, options)
    if isinstance(model, str | os.PathLike):
        if source := _resolve_file(os.fspath(model), options, allow_pickle):
            return source
        model = fetch_model(model, allow_pickle=allow_pickle, trust_remote_code=trust_remote_code)
    elif not isinstance(model, ModelFiles | ModelSource):
        raise FpdiagError(f"A model is a path, a Hub id, a torch module or a function, not a {type(model).__name__}.")
    _reject_options(options, set(options), "a transformers model, which has its own weights, labels and settings")
    return PretrainedSource(model) if isinstance(model, ModelFiles) else model


def locate_model(reference: str) -> Location:
    """Return the location of `reference`, without loading or downloading the model."""
    if match := _match_factory(reference):
        return FileLocation(name=f"{_require_file(match['path'], 'factory file')}:{match['name']}")
    if _is_onnx_file(reference):
        return FileLocation(name=str(_require_file(reference, "ONNX model")))
    return resolve_location(reference, "model")


def _match_factory(reference: str) -> re.Match[str] | None:
    return None if Path(reference).is_dir() else _FACTORY.fullmatch(reference)


def _is_onnx_file(reference: str) -> bool:
    return reference.lower().endswith(".onnx") and Path(reference).is_file()


def _resolve_file(reference: str, options: ModelOptions, allow_pickle: bool) -> PlainSource | None:
    source: PlainSource
    if match := _match_factory(reference):
        source = FactorySource(_require_file(match["path"], "factory file"), match["name"], options, allow_pickle)
    elif _is_onnx_file(reference):
        _reject_options(options, {"checkpoint"}, "an ONNX model, which contains its weights")
        source = OnnxSource(_require_file(reference, "ONNX model"), options)
    else:
        return None
    frozen_options = tuple({**options, "labels": tuple(source.metadata.labels)}.items())
    source.loader = _FileLoader(source.location.name, frozen_options, allow_pickle, source.compute_cache_key())
    return source


def _require_file(name: str, kind: str) -> Path:
    if not (path := Path(name).expanduser()).is_file():
        raise FpdiagError(f"The {kind} {name!r} is not a file. Check the path, which is relative to {Path.cwd()}.")
    return path.parent.resolve() / path.name  # a link's own name and directory locate its sibling files


def _reject_options(options: ModelOptions, names: set[str], form: str) -> None:
    if flags := [f"--{name.replace('_', '-')}" for name in options if name in names]:
        remedy = " To rename its labels, use --label-map." if "--labels" in flags else ""
        raise FpdiagError(f"Omit {' and '.join(flags)} for {form}.{remedy}")


@dataclass(frozen=True)
class _FileLoader:
    reference: str
    options: tuple[tuple[str, Any], ...]
    allow_pickle: bool
    cache_key: str

    def __call__(self) -> ModelSource:
        source = resolve_model(self.reference, allow_pickle=self.allow_pickle, **dict(self.options))
        if source.compute_cache_key() != self.cache_key:
            raise FpdiagError(f"The weights or code of {self.reference} changed during the run. Run the command again.")
        return source
