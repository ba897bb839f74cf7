"""An ordered map over a thread pool, with bounded prefetching."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from loky import cpu_count

_MAX_THREADS = 4  # the Python code between library calls holds the GIL, so more threads only contend for it


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T], threads: int | None = None) -> Iterator[R]:
    """Yield `function` of each item in order. Suits work that releases the GIL: reading, hashing and decoding."""
    threads = threads or min(cpu_count(), _MAX_THREADS)
    executor = ThreadPoolExecutor(threads)
    try:
        yield from executor.map(function, items, buffersize=2 * threads)
    finally:
        executor.shutdown(cancel_futures=True)
