"""Reading an ONNX model's metadata and files, which include its external data."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from safetensors.numpy import save

from fpdiag.attribution.hosted.runners import ONNX_DATA_PREFIX, ONNX_GRAPH_KEY
from fpdiag.core.errors import FpdiagError


def read_onnx_model(path: Path) -> tuple[dict[str, Any], dict[str, Path]]:
    """Return the model's metadata properties, parsed as JSON where possible, and its files by safetensors key."""
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        raise FpdiagError(
            f"{path} is not an ONNX model. Check that it is complete, and not a Git LFS pointer."
        ) from None
    files = {ONNX_GRAPH_KEY: path}
    for name in sorted(set(_find_data_locations(model))):
        if Path(name).is_absolute() or ".." in Path(name).parts or not (path.parent / name).is_file():
            raise FpdiagError(
                f"{path} stores weights in {name!r}, which is not in {path.parent}. Copy that file there."
            )
        files[ONNX_DATA_PREFIX + name] = path.parent / name
    properties = {item.key: item.value for item in model.metadata_props}
    for key, text in properties.items():
        with suppress(ValueError):
            properties[key] = json.loads(text)
    return properties, files


def _find_data_locations(message: Message) -> Iterator[str]:
    """Yield the external file of every tensor, in subgraphs, attributes and functions too."""
    if isinstance(message, onnx.TensorProto):
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for item in [value] if isinstance(value, Message) else value:
                yield from _find_data_locations(item)


def serialize_files(files: dict[str, Path]) -> bytes:
    """Return the `model.safetensors` of the converted model, which holds each file as a byte tensor."""
    return save({key: np.fromfile(path, np.uint8) for key, path in files.items()}, metadata={"format": "pt"})
