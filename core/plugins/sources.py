"""The source files and distributions that a plug-in imports, which are part of its clips' cache keys."""

import ast
import site
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import PackageNotFoundError, packages_distributions, version
from importlib.util import find_spec, resolve_name
from pathlib import Path

from fpdiag.core.filesystem import hash_file

_IGNORED_PACKAGES = sys.stdlib_module_names | {"fpdiag"}
_IMPORT_FUNCTIONS = ("import_module", "__import__")


@dataclass
class PluginSources:
    # By module name, or by file name for a `file.py:Class` plug-in: the path and its SHA-256.
    files: dict[str, tuple[Path, str]] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)  # by distribution name

    @property
    def provenance(self) -> dict[str, str]:
        return dict(sorted((self.versions | {name: sha256 for name, (_, sha256) in self.files.items()}).items()))

    def has_changed(self) -> bool:
        return any(not path.is_file() or hash_file(path) != sha256 for path, sha256 in self.files.values())


def find_plugin_sources(entry_point: Path | str) -> PluginSources:
    """Follow the imports of a plug-in file or module name, including those inside functions, without running them.

    Another installed distribution is recorded by version, and its imports are not followed.
    """
    sources = PluginSources()
    if isinstance(entry_point, Path):
        sources.files[entry_point.name] = entry_point, hash_file(entry_point)
        pending, plugin_package, plugin_directories = [*_list_imports(entry_point, "")], "", [str(entry_point.parent)]
    else:
        pending, plugin_package, plugin_directories = [entry_point], entry_point.partition(".")[0], []
    visited = set()
    while pending:
        module_name = pending.pop()
        top_level = module_name.partition(".")[0]
        if module_name in visited or not top_level or top_level in _IGNORED_PACKAGES:
            continue
        visited.add(module_name)
        parent = module_name.rpartition(".")[0]
        pending.append(parent)  # importing a module runs its packages' `__init__.py`
        path, search_locations = _locate_module(module_name, plugin_directories)
        if path is None:
            continue
        if top_level != plugin_package and _is_in_site_packages(path) and (versions := _get_versions(top_level)):
            sources.versions |= versions
        else:
            sources.files[module_name] = path, hash_file(path)
            pending += _list_imports(path, module_name if search_locations else parent)
    return sources


def _locate_module(module_name: str, plugin_directories: list[str]) -> tuple[Path | None, list[str]]:
    """Return a module's file and, for a package, its directories, without importing its parents as `find_spec` does."""
    parent, _, child = module_name.rpartition(".")
    spec = None
    if not parent:
        with suppress(ValueError):  # an imported module that has no `__spec__`
            spec = find_spec(child)
    spec = spec or PathFinder.find_spec(
        child, _locate_module(parent, plugin_directories)[1] if parent else plugin_directories
    )
    if spec is None:
        return None, []
    path = Path(spec.origin) if spec.origin and Path(spec.origin).is_file() else None
    return path, list(spec.submodule_search_locations or ())


def _list_imports(path: Path, package: str) -> Iterator[str]:
    """Yield every imported name that may be a module: `from a import b` yields `a.b`."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError, ValueError:  # an extension module, or a file that fails when it is imported
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level):
                with suppress(ImportError):  # a relative import outside a package
                    base = resolve_name("." * level + (module or ""), package)
                    yield from (f"{base}.{alias.name}" for alias in names)
            case ast.Call(ast.Name(function) | ast.Attribute(_, function), [ast.Constant(str(name)), *_]):
                if function in _IMPORT_FUNCTIONS:
                    with suppress(ImportError):
                        yield resolve_name(name, package)


def _is_in_site_packages(path: Path) -> bool:
    return any(map(path.is_relative_to, [*site.getsitepackages(), site.getusersitepackages()]))


def _get_versions(top_level: str) -> dict[str, str]:
    try:
        return {top_level: version(top_level)}
    except PackageNotFoundError:  # the distribution has another name, as PyYAML does for `yaml`
        return {name: version(name) for name in _get_distributions_by_package().get(top_level, ())}


_get_distributions_by_package = cache(packages_distributions)
