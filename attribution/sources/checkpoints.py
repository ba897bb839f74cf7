"""Loading a checkpoint into a torch module, strictly and without running pickled code."""

import argparse
import pickle
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from fpdiag.core.errors import FpdiagError, format_sample

StateDict = dict[str, Tensor]

# Data that training scripts save beside the weights: their arguments, and metrics as NumPy values.
_NUMPY_FUNCTIONS: list[Any] = [np.float64().__reduce__()[0], np.zeros(0).__reduce__()[0]]
_SAFE_GLOBALS: list[Any] = [
    *(argparse.Namespace, PosixPath, (PosixPath, "pathlib.PosixPath"), np.ndarray, np.dtype, *_NUMPY_FUNCTIONS),
    *((function, f"numpy.core.multiarray.{function.__name__}") for function in _NUMPY_FUNCTIONS),  # NumPy 1
    *(type(np.dtype(name)) for name in ("bool", "int32", "int64", "uint32", "float16", "float32", "float64")),
]
_MAX_DEPTH = 3


def load_checkpoint(module: nn.Module, path: Path, allow_pickle: bool) -> None:
    """Load the weights in `path` into `module`. Raise `FpdiagError` unless they are exactly the module's."""
    expected = module.state_dict()
    state = _select_state(_read_checkpoint(path, allow_pickle), list(expected), path)
    remedy = f"Pass the checkpoint of this {type(module).__name__}, or build the module as it was trained."
    try:
        missing_keys, unexpected_keys = module.load_state_dict(state, strict=False)
    except RuntimeError as error:
        causes = [line.strip() for line in str(error).splitlines()[1:]] or [str(error)]
        raise FpdiagError(f"{path} does not fit the module: {format_sample(causes, 2)} {remedy}") from None
    # safetensors stores tied weights under one of their names.
    loaded_pointers = {
        tensor.data_ptr() for key, tensor in expected.items() if key in state and torch.is_tensor(tensor)
    }
    missing_keys = [key for key in missing_keys if expected[key].data_ptr() not in loaded_pointers]
    problems = {"lacks": missing_keys, "has the unexpected keys": unexpected_keys}
    if causes := [f"{verb} {format_sample(keys, 3)}" for verb, keys in problems.items() if keys]:
        raise FpdiagError(f"{path} {', and '.join(causes)}. {remedy}")


def _read_checkpoint(path: Path, allow_pickle: bool) -> Any:
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(_SAFE_GLOBALS):
            return torch.load(path, map_location="cpu", weights_only=not allow_pickle)
    except Exception as error:  # a damaged file raises many types
        if isinstance(error, pickle.UnpicklingError) and (match := re.search(r"GLOBAL (\S+)", str(error))):
            raise FpdiagError(
                f"{path} contains a pickled {match[1]}, and loading that can run code. "
                "Save `module.state_dict()` instead or, if you trust the file, pass --allow-pickle."
            ) from None
        raise FpdiagError(
            f"{path} is not a readable torch or safetensors checkpoint ({type(error).__name__}). "
            "Check that it is complete, and not a Git LFS pointer."
        ) from None


def _find_states(value: Any, name: str, depth: int = 0) -> Iterator[tuple[str, StateDict]]:
    """Yield every nested mapping that contains tensors, with its key path."""
    if isinstance(value, nn.Module):
        value = value.state_dict()
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping) or depth > _MAX_DEPTH:
        return
    if state := {str(key).replace("_orig_mod.", ""): item for key, item in value.items() if torch.is_tensor(item)}:
        yield name, state
    for key, item in value.items():
        yield from _find_states(item, f"{name}[{key!r}]", depth + 1)


def _select_state(checkpoint: Any, expected_keys: list[str], path: Path) -> StateDict:
    """Return the nested state dict that matches the most of `expected_keys`, with its prefix replaced."""
    by_match_count: dict[int, dict[str, StateDict]] = defaultdict(dict)
    for name, state in _find_states(checkpoint, "checkpoint"):
        # The checkpoint may come from a wrapper, such as `DataParallel`, or the factory may add one.
        variants = [
            {new + key.removeprefix(old): tensor for key, tensor in state.items()}
            for old in _list_common_prefixes(list(state))
            for new in _list_common_prefixes(expected_keys)
        ]
        best = max(variants, key=lambda variant: len(variant.keys() & expected_keys))
        by_match_count[len(best.keys() & expected_keys)][name] = best
    if not by_match_count:
        raise FpdiagError(f"{path} contains no tensors. Pass a file that `torch.save(module.state_dict())` wrote.")
    matches = by_match_count[max(by_match_count)]
    first, *others = matches.values()
    if max(by_match_count) and any(not _are_states_equal(first, other) for other in others):
        raise FpdiagError(
            f"{path} has several sets of weights for this module: {format_sample(matches)}. "
            "Save the one to use as a file of its own."
        )
    return first


def _list_common_prefixes(keys: list[str]) -> list[str]:
    """Return "", and each dotted prefix that all of `keys` have."""
    parts = keys[0].split(".") if keys else [""]
    prefixes = ("".join(f"{part}." for part in parts[:count]) for count in range(len(parts)))
    return [prefix for prefix in prefixes if all(key.startswith(prefix) for key in keys)]


def _are_states_equal(first: StateDict, second: StateDict) -> bool:
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)
