from hypothesis import given
from hypothesis import strategies as st

from fpdiag.attribution.inference.batch import _create_tasks
from fpdiag.core.dataset import Clip


def make_clip(index, sample_count):
    return Clip(str(index), bytes(21) + sample_count.to_bytes(5))  # only the length in FLAC's header


@given(st.lists(st.sampled_from([8_000, 48_000, 160_000, 900_000]), max_size=60), st.integers(1, 4))
def test_tasks_contain_each_clip_once(lengths, worker_count):
    clips = [make_clip(index, length) for index, length in enumerate(lengths)]
    tasks = list(_create_tasks(clips, ["cpu"] * worker_count))
    assert all(tasks)
    assert sorted(int(clip.id) for task in tasks for clip in task) == list(range(len(clips)))


def test_the_last_tasks_are_single_batches():
    clips = [make_clip(index, 64_000 + 320 * index) for index in range(40)]
    sizes = [len(task) for task in _create_tasks(clips, ["cpu"] * 2)]
    assert sizes[0] > 4
    assert sizes[-6:] == [1] * 6
