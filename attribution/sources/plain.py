"""The sources of models that map waveforms to scores: a torch module, an ONNX graph or a function."""

import secrets
from collections.abc import Callable, Mapping, Set
from hashlib import sha256
from importlib.metadata import version
from numbers import Integral
from pathlib import Path
from typing import Any

from fpdiag.attribution.inference.backends.plain import (
    FunctionBackend,
    ModuleBackend,
    OnnxBackend,
    PlainBackend,
    copy_module,
    create_probe_clips,
)
from fpdiag.attribution.metadata import ModelMetadata, validate_labels
from fpdiag.attribution.sources.source import ModelOptions, ModelSource
from fpdiag.core.audio.waveform import SAMPLE_RATE
from fpdiag.core.errors import FpdiagError
from fpdiag.core.filesystem import hash_file
from fpdiag.core.hashing import hash_values
from fpdiag.core.hub import FileLocation, Location, ObjectLocation
from fpdiag.core.inference.onnx_runtime import import_onnxruntime
from fpdiag.core.schemas.submission import ModelRecord

_SETTING_RANGES = {"sampling_rate": (1_000, 384_000), "input_samples": (1, 10_000_000)}


class PlainSource(ModelSource):
    """A model that is loaded in this process, and has run on synthetic clips."""

    is_loaded = True
    loader: Callable[[], ModelSource] | None = None

    def __init__(
        self,
        backend: PlainBackend,
        location: Location,
        name: str,
        options: ModelOptions,
        get_attribute: Callable[[str], Any],
    ) -> None:
        """`get_attribute` returns a setting that the model states itself, or None."""
        self.backend, self.location = backend, location
        labels = _merge_setting("labels", _parse_labels(options.get("labels")), _parse_labels(get_attribute("labels")))
        if labels is None:
            raise FpdiagError(f"The model in {location} has no labels. Name its logits, in order, with --labels a,b,c.")
        validate_labels(labels, location)
        self.metadata = ModelMetadata(labels, None, None)
        rate = get_attribute("sampling_rate") or get_attribute("sample_rate")
        backend.sampling_rate = _merge_integer("sampling_rate", options.get("sampling_rate"), rate) or SAMPLE_RATE
        length = get_attribute("input_samples")
        backend.input_samples = _merge_integer("input_samples", options.get("input_samples"), length)
        self._logits_output = self._get_output_key(options.get("logits_output"))
        try:
            backend.configure_outputs(labels, self._logits_output)
        except ValueError as error:
            raise FpdiagError(f"The model in {location} cannot be used: {error}") from error
        weights = self.serialize_weights()
        self.record = ModelRecord(name=name, weights_hash=None if weights is None else sha256(weights).hexdigest())

    def _get_output_key(self, logits_output: int | str | None) -> str | None:
        return None if logits_output is None else str(logits_output)

    def serialize_weights(self) -> bytes | None:
        """Return the `model.safetensors` that `convert` writes, so that both forms have one weights hash."""
        return None

    def describe_code(self) -> object:
        return None

    def load_backend(self, device: str, gradients: bool) -> PlainBackend:
        return self.backend.select_device(device)

    def compute_cache_key(self) -> str:
        settings = (self.backend.sampling_rate, self.backend.input_samples, self._logits_output)
        return hash_values(self.record.weights_hash, settings, self.describe_code(), version("fpdiag"))

    def get_loader(self) -> Callable[[], ModelSource] | None:
        return self.loader


class ModuleSource(PlainSource):
    """A module in memory. With a checkpoint, a copy of it receives the weights."""

    def __init__(self, module: Any, options: ModelOptions, allow_pickle: bool) -> None:
        from fpdiag.attribution.sources.checkpoints import load_checkpoint
        from fpdiag.attribution.sources.modules import validate_module

        module = validate_module(module, type(module).__name__)
        if checkpoint := options.get("checkpoint"):
            module = copy_module(module)
            load_checkpoint(module, Path(checkpoint), allow_pickle)
        name = type(module).__name__
        backend, location = ModuleBackend(module, owns_module=bool(checkpoint)), ObjectLocation(name=name)
        super().__init__(backend, location, name, options, lambda key: getattr(module, key, None))

    def serialize_weights(self) -> bytes:
        from fpdiag.attribution.sources.modules import serialize_weights

        return serialize_weights(self.backend.model)

    def describe_code(self) -> object:
        from fpdiag.attribution.sources.modules import describe_code

        return describe_code(self.backend.model)

    def select_devices(self, device: str, workers: int | None = None) -> list[str]:
        if self.loader is None and device in ("auto", "cuda") and self.backend.device.startswith("cuda"):
            return [self.backend.device]  # the caller's GPU, which needs no copy
        return super().select_devices(device, workers)


class FactorySource(ModuleSource):
    def __init__(self, path: Path, factory_name: str, options: ModelOptions, allow_pickle: bool) -> None:
        from fpdiag.attribution.sources.modules import create_module

        checkpoint = Path(reference) if (reference := options.get("checkpoint")) else None
        module, self.source_files = create_module(path, factory_name, checkpoint, allow_pickle)
        self.path, self.factory_name = path, factory_name
        self._source_hashes = {name: hash_file(source) for name, source in self.source_files.items()}
        backend, location = ModuleBackend(module, owns_module=True), FileLocation(name=f"{path}:{factory_name}")
        name = f"{path.stem}-{checkpoint.stem if checkpoint else factory_name}"
        PlainSource.__init__(self, backend, location, name, options, lambda key: getattr(module, key, None))

    def describe_code(self) -> object:
        return self.factory_name, self._source_hashes


class OnnxSource(PlainSource):
    backend: OnnxBackend

    def __init__(self, path: Path, options: ModelOptions) -> None:
        from fpdiag.attribution.sources.onnx_files import read_onnx_model

        properties, self._files = read_onnx_model(path)
        try:
            backend = OnnxBackend(path)
        except Exception as error:  # ONNX Runtime's errors have no more specific base class
            raise FpdiagError(f"The ONNX model {path} cannot be used: {error}") from error
        properties["input_samples"] = backend.runner.input_samples or properties.get("input_samples")
        super().__init__(backend, FileLocation(name=str(path)), path.stem, options, properties.get)

    def _get_output_key(self, logits_output: int | str | None) -> str | None:
        key, names = super()._get_output_key(logits_output), self.backend.runner.output_names
        return key if key in names else dict(zip(map(str, range(len(names))), names, strict=True)).get(key or "", key)

    def serialize_weights(self) -> bytes:
        from fpdiag.attribution.sources.onnx_files import serialize_files

        return serialize_files(self._files)

    def supports_gpu(self) -> bool:
        return "CUDAExecutionProvider" in import_onnxruntime().get_available_providers()

    def select_devices(self, device: str, workers: int | None = None) -> list[str]:
        if device.startswith("cuda") and not self.supports_gpu():
            raise FpdiagError(f"An ONNX model needs onnxruntime-gpu to run on {device}. Install it, or use the CPU.")
        return super().select_devices("cpu" if device == "auto" and not self.supports_gpu() else device, workers)


class FunctionSource(PlainSource):
    def __init__(self, function: Callable[..., Any], options: ModelOptions) -> None:
        name, location = get_function_name(function), ObjectLocation(name=get_function_name(function))
        if options.get("labels") is None and getattr(function, "labels", None) is None:
            result = function(create_probe_clips(options.get("sampling_rate") or SAMPLE_RATE)[0])
            if isinstance(result, Mapping) and "logits" not in result:
                options = {**options, "labels": [label for label in result if label != "unknown_score"]}
        super().__init__(FunctionBackend(function), location, name, options, lambda key: getattr(function, key, None))

    def compute_cache_key(self) -> str:
        return secrets.token_hex()  # nothing identifies a function's behavior, so no prediction is reused

    def select_devices(self, device: str, workers: int | None = None) -> list[str]:
        return ["cpu"]  # the function selects its own device


def get_function_name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _parse_labels(labels: Any) -> list[str] | None:
    if labels is None:
        return None
    if isinstance(labels, Set | Mapping) or not hasattr(labels, "__iter__"):
        raise FpdiagError(f"The labels must be a list in the order of the logits, not a {type(labels).__name__}.")
    return [str(label).strip() for label in (labels.split(",") if isinstance(labels, str) else labels)]


def _merge_setting[T](name: str, provided: T | None, stated: T | None) -> T | None:
    if provided is not None and stated is not None and provided != stated:
        raise FpdiagError(f"The model states {name} = {stated}, and --{name.replace('_', '-')} is {provided}. Omit it.")
    return stated if provided is None else provided


def _merge_integer(name: str, provided: Any, stated: Any) -> int | None:
    value, (minimum, maximum) = _merge_setting(name, provided, stated), _SETTING_RANGES[name]
    if value is not None and not (isinstance(value, Integral) and minimum <= int(value) <= maximum):
        raise FpdiagError(f"The model's {name} must be an integer from {minimum:,} to {maximum:,}, not {value!r}.")
    return None if value is None else int(value)
