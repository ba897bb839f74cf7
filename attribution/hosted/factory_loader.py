"""Calling a factory in a Python file, without leaving that file's local imports in `sys.modules`."""

from __future__ import annotations

import importlib
import sys
import types
from collections.abc import Iterable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

_MODULE_NAME = "_model_factory"
_PROTECTED_PACKAGES = ("__main__", "fpdiag", "transformers_modules")


def call_factory(path: Path, name: str) -> tuple[Any, dict[str, Path]]:
    """Run the file `path` with its directory on `sys.path`, and call its attribute `name` without arguments.

    Research repositories reuse module names such as `models`, so each call imports its local modules anew.

    Returns:
        The result, and the source files of `path` and its local imports, by path relative to their import root.
    """
    original_path = list(sys.path)
    importlib.invalidate_caches()
    hidden_modules = {key: sys.modules.pop(key) for key in _list_shadowed_modules(path.parent)}
    original_names = set(sys.modules)
    module = sys.modules[_MODULE_NAME] = types.ModuleType(_MODULE_NAME)
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))
    sources = {path.name: path}
    try:
        # Compiled from source: cached bytecode misses an edit within the same second that keeps the size.
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
        if not callable(getattr(module, name, None)):
            raise AttributeError(f"{path.name} defines no function or class {name!r}")
        return getattr(module, name)(), sources
    finally:
        roots = [path.parent, *(Path(entry).resolve() for entry in sys.path if entry not in original_path)]
        locations = {key: _get_location(sys.modules[key]) for key in set(sys.modules) - original_names}
        for key, location in locations.items():
            if location and (root := _find_import_root(key, location, roots)):
                del sys.modules[key]
                if location.suffix == ".py":
                    sources[location.relative_to(root).as_posix()] = location
        sys.modules.pop(_MODULE_NAME, None)
        sys.modules.update(hidden_modules)
        sys.path[:] = original_path


def _list_shadowed_modules(root: Path) -> list[str]:
    """Return the imported modules, other than installed libraries, whose top-level name also exists in `root`."""
    names = {name.partition(".")[0] for name in sys.modules} - {*_PROTECTED_PACKAGES, *sys.stdlib_module_names}
    shadowed_names = {
        name
        for name in names
        if (location := _get_location(sys.modules.get(name)))
        and not _is_installed(location)
        and PathFinder.find_spec(name, [str(root)])
    }
    return [name for name in sys.modules if name.partition(".")[0] in shadowed_names]


def _get_location(module: Any) -> Path | None:
    """Return the file of `module`, or the directory of a namespace package. `vars` triggers no lazy import."""
    attributes = vars(module) if isinstance(module, types.ModuleType) else {}
    location = attributes.get("__file__") or next(iter(attributes.get("__path__") or ()), None)
    return Path(location).parent.resolve() / Path(location).name if location else None


def _is_installed(location: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(location.parts)


def _find_import_root(module_name: str, location: Path, roots: Iterable[Path]) -> Path | None:
    package = module_name.partition(".")[0]
    if package in _PROTECTED_PACKAGES or _is_installed(location):
        return None
    return next(
        (root for root in roots if location == root / f"{package}.py" or location.is_relative_to(root / package)), None
    )
