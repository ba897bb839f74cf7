"""Opening the cache, the runner and the writer of one dataset."""

from collections.abc import Iterator
from contextlib import contextmanager

from fpdiag.builder.execution.cache import ClipCache
from fpdiag.builder.execution.runner import Runner
from fpdiag.builder.planning.inputs import Workspace
from fpdiag.builder.writer.dataset_writer import DatasetWriter
from fpdiag.core.filesystem import initialize_output_directory, lock_output_directory


@contextmanager
def open_workspace(workspace: Workspace) -> Iterator[tuple[Runner, DatasetWriter]]:
    """Yield the runner and the writer, while holding the dataset's lock."""
    directory, cache = workspace.dataset_directory, ClipCache(workspace.cache_directory)
    initialize_output_directory(cache.directory, "cache")
    # A sibling of the dataset directory, so that shards can be renamed into it even if the cache is on another disk.
    work_directory = directory.with_name(f".{directory.name}-building")
    with lock_output_directory(work_directory, "build"), Runner(workspace.machine, cache) as runner:
        yield runner, DatasetWriter(directory, work_directory / "staging", cache)
