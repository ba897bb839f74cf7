"""Importing a plug-in class by `file.py:Class` or `module:Class`, and again after its sources change."""

import importlib
import pkgutil
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path

from fpdiag.core.errors import FpdiagError
from fpdiag.core.plugins.sources import PluginSources, find_plugin_sources


@dataclass(frozen=True)
class Plugin:
    value: object  # what the implementation name refers to
    sources: PluginSources  # when this process imported it


_plugins: dict[str, Plugin] = {}  # by implementation name


def get_plugin_file(implementation: str) -> Path | None:
    """Return the file of a `file.py:Class` implementation name, or None for any other form."""
    module_path = implementation.rpartition(":")[0]
    return Path(module_path) if module_path.endswith(".py") else None


def get_public_implementation_name(implementation: str) -> str:
    """Return `implementation` without the local directory of a plug-in file."""
    file = get_plugin_file(implementation)
    return f"{file.name}:{implementation.rpartition(':')[2]}" if file else implementation


def unload_changed_plugins() -> None:
    """Forget each plug-in whose sources have changed, so that `load_plugin` imports it again."""
    for implementation in [name for name, plugin in _plugins.items() if plugin.sources.has_changed()]:
        for module_name in _plugins.pop(implementation).sources.files.keys() - {"__main__"}:
            sys.modules.pop(module_name, None)


def load_plugin(implementation: str, kind: str) -> Plugin:
    """Import `implementation` once per process. `kind` names it in the error, such as "generator"."""
    if implementation not in _plugins:
        importlib.invalidate_caches()
        file, (module_name, _, class_name) = get_plugin_file(implementation), implementation.rpartition(":")
        try:
            value = runpy.run_path(str(file))[class_name] if file else pkgutil.resolve_name(implementation)
        except Exception as error:  # plug-in code can raise any exception
            raise FpdiagError(f"The {kind} {implementation} did not load: {error!r}") from error
        _plugins[implementation] = Plugin(value, find_plugin_sources(file or module_name))
    return _plugins[implementation]
