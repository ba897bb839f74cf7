"""Recording which of the user's files a factory opens."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any


def find_root(path: Path, roots: set[Path]) -> Path | None:
    return min((root for root in roots if path.is_relative_to(root)), key=lambda root: len(root.parts), default=None)


@cache
def _install_audit_hook() -> list[list[str]]:
    """Return the active recorders. An audit hook cannot be removed, so there is one per process."""
    recorders: list[list[str]] = []

    def record_event(event: str, arguments: tuple[Any, ...]) -> None:
        if recorders and event == "open" and isinstance(arguments[0], str | os.PathLike):
            recorders[-1].append(os.path.abspath(arguments[0]))  # noqa: PTH100  # `resolve` would follow links

    sys.addaudithook(record_event)
    return recorders


@contextmanager
def record_opened_files() -> Iterator[list[Path]]:
    """Yield a list that afterward holds the user's files that the block opened, without those of libraries."""
    from huggingface_hub.constants import HF_HOME, HF_HUB_CACHE
    from torch.hub import get_dir

    recorders = _install_audit_hook()
    paths: list[Path] = []
    recorders.append([])
    try:
        yield paths
    finally:
        names = recorders.pop()
    library_roots = {Path(name) for name in (sys.prefix, sys.base_prefix, HF_HOME, HF_HUB_CACHE, get_dir())}
    for path in map(Path, dict.fromkeys(names)):
        is_package_data = "site-packages" in path.parts or path.parent.suffix in (".dist-info", ".egg-info")
        if path.is_file() and not is_package_data and not find_root(path, library_roots):
            paths.append(path.parent.resolve() / path.name)
