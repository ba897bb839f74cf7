"""Batches of equal-length clips, which need no padding, and a batch size that adapts to memory."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

# About 4 minutes of 16 kHz audio on a GPU. A CPU gains nothing once the activations exceed its cache.
_MAX_BATCH_SAMPLES = {"cpu": 2**18, "cuda": 2**22}
WINDOW_SAMPLES = 2**26  # 256 MB as float32

# The messages of PyTorch's CUDA and CPU allocators; cuDNN, cuBLAS and cuFFT; and ONNX Runtime.
_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|_ALLOC_FAILED|Failed to allocate memory")


def get_max_batch_samples(device: str) -> int:
    """Return the default limit on the total samples of a batch on `device`: `cpu`, `cuda` or `cuda:N`."""
    return _MAX_BATCH_SAMPLES[device.partition(":")[0]]


def group_by_length[T](
    items: Iterable[T], get_length: Callable[[T], int], max_batch_samples: int, window_samples: int = WINDOW_SAMPLES
) -> Iterator[list[T]]:
    """Yield each item once, in batches of equal length. The batches do not follow the order of `items`.

    Args:
        items: Consumed lazily.
        get_length: Returns an item's length in samples.
        max_batch_samples: The limit on a batch's total length. A longer item is a batch of one.
        window_samples: The limit on the total length of buffered items. Above it, the largest batch is yielded.
    """
    batches: dict[int, list[T]] = {}
    buffered_samples = 0
    for item in items:
        length = max(get_length(item), 1)
        batches.setdefault(length, []).append(item)
        buffered_samples += length
        if (len(batches[length]) + 1) * length <= max_batch_samples:
            if buffered_samples <= window_samples:
                continue
            length = max(batches, key=lambda key: key * len(batches[key]))
        buffered_samples -= length * len(batches[length])
        yield batches.pop(length)
    while batches:
        yield batches.pop(next(iter(batches)))


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error`, or the error that it was raised from, reports a failed allocation."""
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return True
    return error.__cause__ is not None and is_out_of_memory(error.__cause__)


class AdaptiveBatcher:
    """Splits batches that exhaust a device's memory, and keeps the reduced limit for later batches.

    Attributes:
        max_batch_samples: The current limit on the total samples of one call.
    """

    def __init__(self, max_batch_samples: float = math.inf) -> None:
        self.max_batch_samples = max_batch_samples

    def map[T, R](self, function: Callable[[Sequence[T]], Iterable[R]], batch: Sequence[T], length: int) -> list[R]:
        """Call `function` on consecutive slices of `batch`, whose items have `length` samples, and join the results.

        An out-of-memory error halves the slice. It propagates if the slice has one item.
        """
        results: list[R] = []
        start, length = 0, max(length, 1)
        while start < len(batch):
            size = max(int(min(self.max_batch_samples / length, len(batch) - start)), 1)
            try:
                results += list(function(batch[start : start + size]))
                start += size
            except Exception as error:  # ONNX Runtime's errors have no more specific base class
                if size == 1 or not is_out_of_memory(error):
                    raise
                self.max_batch_samples = size // 2 * length
        return results


def create_reproducible_batcher(device: str) -> AdaptiveBatcher:
    """Return a batcher that passes one clip at a time on a CPU, and whole batches on a GPU.

    Rounding may depend on the batch size, and a CPU's stored results must not depend on the order or on resuming.
    """
    return AdaptiveBatcher(1 if device == "cpu" else get_max_batch_samples(device))
