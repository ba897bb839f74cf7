"""Creating a torch module from `FILE.py:FACTORY`, and serializing its weights."""

import inspect
import sys
import traceback
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import nn

from fpdiag.attribution.hosted.factory_loader import call_factory
from fpdiag.attribution.hosted.runners import MODULE_PREFIX, unwrap_module
from fpdiag.attribution.sources.checkpoints import load_checkpoint
from fpdiag.core.errors import FpdiagError


def create_module(
    path: Path, name: str, checkpoint: Path | None, allow_pickle: bool
) -> tuple[nn.Module, dict[str, Path]]:
    """Return the module of the factory `name` in `path`, in eval mode, and its source files by relative path."""
    module, sources = run_factory(path, name)
    if checkpoint:
        load_checkpoint(module, checkpoint, allow_pickle)
    elif serialize_weights(module) != serialize_weights(run_factory(path, name)[0]):
        raise FpdiagError(
            f"{path}:{name} returns different weights on each call, so some are randomly initialized. "
            "Pass the trained weights with --checkpoint FILE."
        )
    return module.eval(), sources


def run_factory(path: Path, name: str) -> tuple[nn.Module, dict[str, Path]]:
    try:
        with redirect_stdout(sys.stderr):  # stdout is for results
            module, sources = call_factory(path, name)
    except (Exception, SystemExit) as error:  # a training script may parse `sys.argv` on import
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        line = f" at line {frames[-1].lineno}" if frames else ""
        raise FpdiagError(
            f"{path}:{name} failed{line} ({type(error).__name__}: {error}). "
            "The factory must take no arguments and return a torch module."
        ) from error
    return validate_module(module, f"{path}:{name}"), sources


def validate_module(module: Any, description: str) -> nn.Module:
    """Return `module` without parallel or compiled wrappers, if it can take waveforms."""
    if not isinstance(module, nn.Module):
        raise FpdiagError(f"{description} returned a {type(module).__name__}. It must return a torch.nn.Module.")
    module = unwrap_module(module)
    if type(module).__module__.startswith(("transformers.", "transformers_modules.", "fpdiag.attribution.models.")):
        raise FpdiagError(
            f"{description} is a transformers model, whose input comes from its feature extractor. "
            "Save both with `save_pretrained`, and pass that directory."
        )
    return module


def serialize_weights(module: nn.Module) -> bytes:
    """Return the `model.safetensors` of the converted module. Its hash does not depend on a checkpoint's wrapping."""
    tensors = {
        MODULE_PREFIX + key: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)  # copying unties them
        for key, tensor in module.state_dict().items()
        if torch.is_tensor(tensor)
    }
    return save(tensors, metadata={"format": "pt"})


def describe_code(module: nn.Module) -> list[str]:
    """Return the structure of `module`, and the source of each of its classes that has one."""
    texts = [repr(module)]
    for module_class in dict.fromkeys(type(submodule) for submodule in module.modules()):
        with suppress(OSError, TypeError):
            texts += [] if module_class.__module__.startswith("torch.") else [inspect.getsource(module_class)]
    return texts
