"""`convert`: writing a torch module or an ONNX model as a Hugging Face model directory."""

import inspect
import json
import os
import tempfile
import tokenize
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Unpack

from fpdiag.attribution.inference.attributor import Attributor
from fpdiag.attribution.inference.backends.plain import create_probe_clips
from fpdiag.attribution.inference.scorer import are_outputs_close
from fpdiag.attribution.sources.opened_files import find_root, record_opened_files
from fpdiag.attribution.sources.plain import FactorySource, ModuleSource, OnnxSource, PlainSource
from fpdiag.attribution.sources.resolution import resolve_model
from fpdiag.attribution.sources.source import ModelOptions, ModelReference
from fpdiag.core.errors import FpdiagError, format_sample
from fpdiag.core.filesystem import hash_file, lock_output_directory, validate_output_directory, write_atomic
from fpdiag.core.inference.model_files import CONVERTED_MODEL_TYPE, fetch_model

_HOSTED_FILES = ("modeling_converted.py", "factory_loader.py", "output_layout.py", "runners.py")
_SETTINGS_SUFFIXES = {".cfg", ".conf", ".ini", ".json", ".toml", ".txt", ".yaml", ".yml"}
_DATA_SUFFIXES = {".bin", ".ckpt", ".npy", ".npz", ".pkl", ".pt", ".pth"}
_DIRECTORY_KIND = "converted-model"
_CARD = """---
library_name: transformers
pipeline_tag: audio-classification
tags: [fpdiag]
---

An audio classifier that `fpdiag convert` wrote. It takes mono audio at {rate} Hz. Its labels are in `config.json`.

Load it with `pipeline("audio-classification", model=ID, trust_remote_code=True)`. That runs the `.py` files here,
and any source files under `sources` in `config.json`.
"""


@dataclass(frozen=True)
class ConvertedModel:
    directory: Path
    weights_hash: str | None
    labels: list[str]
    source_files: list[str]  # the user's files that `config.json` contains


def convert_model(
    model: ModelReference, out: str | os.PathLike[str], *, allow_pickle: bool = False, **options: Unpack[ModelOptions]
) -> ConvertedModel:
    """Write a model as a directory that `publish` takes and that transformers loads with `trust_remote_code`.

    The directory has the same weights hash as `model`. It is written only if it reproduces the model's output.

    Args:
        model: `FILE.py:FACTORY`, `FILE.onnx`, or a torch module whose class is in a file and takes no arguments.
        out: The output directory.
        allow_pickle: Whether a checkpoint with pickled objects may be loaded.
        **options: `checkpoint`, `labels` and the other keys of `ModelOptions`.

    Returns:
        The directory, its weights hash and labels, and the names of the source files that were copied into it.

    Raises:
        FpdiagError: If `model` is invalid or has another form, the converted model's output differs, or `out`
            contains other files.
    """
    validate_output_directory(Path(out), _DIRECTORY_KIND)
    source = resolve_model(model, allow_pickle=allow_pickle, **options)
    if not isinstance(source, ModuleSource | OnnxSource):
        cause = "is a function, which has no weights" if callable(model) else "is a transformers model already"
        raise FpdiagError(f"The model in {source.location} {cause}. Pass FILE.py:FACTORY or FILE.onnx.")
    factory, sources = _collect_sources(source) if isinstance(source, ModuleSource) else (None, {})
    files = _render_files(source, factory, sources)
    with tempfile.TemporaryDirectory() as temporary_directory:
        staging_directory = Path(temporary_directory, "converted")  # transformers caches code under this name
        for name, content in files.items():
            write_atomic(staging_directory / name, content)
        _verify_conversion(source, staging_directory)
    with lock_output_directory(out, _DIRECTORY_KIND) as directory:
        (directory / "config.json").unlink(missing_ok=True)  # written last, so that an interruption leaves no model
        for name, content in files.items():
            if name != "README.md" or not (directory / name).exists():  # the card may have been edited
                write_atomic(directory / name, content)
    return ConvertedModel(directory, source.record.weights_hash, source.metadata.labels, sorted(sources))


def list_converted_files(directory: Path) -> list[Path]:
    """Return the files of a converted model, after checking them without running its code."""
    files = fetch_model(directory)
    paths = [directory / name for name in ("config.json", "preprocessor_config.json", "README.md", *_HOSTED_FILES)]
    missing_names = [path.name for path in paths if not path.is_file()]
    if missing_names or hash_file(files.weights[0]) != files.config.get("weights_hash"):
        cause = f"lacks {format_sample(missing_names)}" if missing_names else "has changed or truncated weights"
        raise FpdiagError(f"{directory} {cause}. Run `fpdiag convert` again.")
    return [*paths, *files.weights]


def _collect_sources(source: ModuleSource) -> tuple[str, dict[str, str]]:
    """Return the factory as `FILE.py:NAME`, and the text of its source and settings files by relative path."""
    from fpdiag.attribution.sources.modules import run_factory

    path, name = (source.path, source.factory_name) if isinstance(source, FactorySource) else _locate_class(source)
    with record_opened_files() as opened_paths:
        paths = run_factory(path, name)[1]
    roots = {file_path.parents[relative_name.count("/")] for relative_name, file_path in paths.items()}
    texts = {}
    for relative_name, source_path in paths.items():
        with tokenize.open(source_path) as file:
            texts[relative_name] = file.read()
    for opened_path in opened_paths:
        if opened_path.suffix in _SETTINGS_SUFFIXES and (root := find_root(opened_path, roots)):
            texts[opened_path.relative_to(root).as_posix()] = opened_path.read_text()
    return f"{path.name}:{name}", texts


def _locate_class(source: ModuleSource) -> tuple[Path, str]:
    """Return the file and name of the module's class, which then serves as the factory."""
    module_class = type(source.backend.model)
    with suppress(OSError, TypeError):
        inspect.signature(module_class).bind()
        if module_class.__module__.partition(".")[0] not in ("__main__", "torch"):
            return Path(inspect.getfile(module_class)).resolve(), module_class.__name__
    raise FpdiagError(
        f"The converted model must be able to construct this {module_class.__name__}. "
        "Write a function that returns it in a file, and pass FILE.py:FACTORY with its checkpoint."
    )


def _render_files(source: PlainSource, factory: str | None, sources: dict[str, str]) -> dict[str, bytes]:
    backend, labels = source.backend, source.metadata.labels
    Attributor(source, backend.device).predict(create_probe_clips(backend.sampling_rate)[:1] * 2, backend.sampling_rate)
    config = {
        "model_type": CONVERTED_MODEL_TYPE,
        "architectures": ["ConvertedModel"],
        "auto_map": {
            "AutoConfig": "modeling_converted.ConvertedConfig",
            "AutoModelForAudioClassification": "modeling_converted.ConvertedModel",
        },
        "id2label": dict(enumerate(labels)),
        "label2id": {label: index for index, label in enumerate(labels)},
        "weights_hash": source.record.weights_hash,
        "input_samples": backend.input_samples,
        "supports_batches": bool(backend.supports_batches),  # tested by `predict` above
        "output_layout": asdict(backend.layout),
        "factory": factory,
        "sources": sources,
    }
    preprocessor = {
        "feature_extractor_type": "Wav2Vec2FeatureExtractor",
        "sampling_rate": backend.sampling_rate,
        "do_normalize": False,
        "return_attention_mask": True,
    }
    return {
        **{name: (Path(__file__).parent / "hosted" / name).read_bytes() for name in _HOSTED_FILES},
        "model.safetensors": source.serialize_weights() or b"",
        "README.md": _CARD.format(rate=backend.sampling_rate).encode(),
        "preprocessor_config.json": json.dumps(preprocessor, indent=2).encode(),
        "config.json": json.dumps(config, indent=2).encode(),
    }


def _verify_conversion(source: PlainSource, directory: Path) -> None:
    remedy = "Make the factory construct the whole module from code and from settings files in its own directory"
    try:
        with record_opened_files() as opened_paths:
            converted = resolve_model(directory, trust_remote_code=True).load_backend("cpu", gradients=True)
    except Exception as error:  # the factory may raise any type
        raise FpdiagError(f"The converted model does not load ({error}). {remedy}.") from error
    own_directories = {directory.resolve(), converted.model.source_directory}
    suffixes = _SETTINGS_SUFFIXES | _DATA_SUFFIXES
    if paths := [path for path in opened_paths if path.suffix in suffixes and not find_root(path, own_directories)]:
        raise FpdiagError(
            f"The factory reads {format_sample(paths)}, which other machines lack. {remedy}, relative to `__file__`. "
            "Pass the weights with --checkpoint."
        )
    for clip in create_probe_clips(source.backend.sampling_rate):
        expected, actual = (backend.run_batch(backend.prepare_clip(clip)) for backend in (source.backend, converted))
        if not are_outputs_close(expected, actual, 0):
            raise FpdiagError(f"The converted model's output differs from that of {source.location}. {remedy}.")
