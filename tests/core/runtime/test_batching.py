import random

import pytest

from fpdiag.core.errors import FpdiagError
from fpdiag.core.runtime.batching import AdaptiveBatcher, group_by_length, is_out_of_memory


@pytest.mark.parametrize("seed", range(20))
def test_batches_have_one_length_and_respect_both_limits(seed):
    rng = random.Random(seed)
    items = [(index, rng.choice([1, 3, 10, 11, 40, 200])) for index in range(300)]
    max_batch_samples, window_samples = rng.randint(1, 150), rng.randint(1, 400)
    buffered = set()

    def read_items():
        for item in items:
            assert sum(length for _, length in buffered) <= window_samples
            buffered.add(item)
            yield item

    yielded = []
    for batch in group_by_length(read_items(), lambda item: item[1], max_batch_samples, window_samples):
        (length,) = {length for _, length in batch}
        assert len(batch) == 1 or length * len(batch) <= max_batch_samples
        buffered.difference_update(batch)
        yielded += batch
    assert sorted(yielded) == items


def test_interleaved_lengths_fill_whole_batches():
    assert list(group_by_length(["aa", "b", "cc", "d", "e", "f", "gg"], len, 4)) == [
        ["aa", "cc"],
        ["b", "d", "e", "f"],
        ["gg"],
    ]


def test_a_batch_is_halved_until_it_fits_and_the_limit_is_kept():
    sizes = []

    def double_items(batch):
        sizes.append(len(batch))
        if len(batch) > 3:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return [2 * item for item in batch]

    batcher = AdaptiveBatcher()
    assert batcher.map(double_items, range(8), 100) == list(range(0, 16, 2))
    assert batcher.map(double_items, range(2), 200) == [0, 2]
    assert sizes == [8, 4, 2, 2, 2, 2, 1, 1]


@pytest.mark.parametrize(("error", "expected_sizes"), [(MemoryError(), [4, 2, 1]), (ValueError("bad shape"), [4])])
def test_other_errors_and_a_single_item_that_does_not_fit_propagate(error, expected_sizes):
    sizes = []

    def raise_error(batch):
        sizes.append(len(batch))
        raise error

    with pytest.raises(type(error)):
        AdaptiveBatcher().map(raise_error, range(4), 1)
    assert sizes == expected_sizes


def test_a_wrapped_allocation_failure_is_recognized():
    error = FpdiagError("The model failed.")
    assert not is_out_of_memory(error)
    error.__cause__ = MemoryError()
    assert is_out_of_memory(error)
