from collections import Counter
from itertools import compress, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpdiag.core.grouped_split import METADATA_COLUMNS, select_held_out_rows


def split_rows(rows, seed=0):
    """Return the train and test rows. A row is (label, utterance, speaker, text, id)."""
    labels, *columns, ids = zip(*rows, strict=True)
    mask = select_held_out_rows(ids, labels, dict(zip(METADATA_COLUMNS, columns, strict=True)), 0.2, seed)
    return set(compress(rows, ~mask)), set(compress(rows, mask))


def add_ids(rows):
    return [(*row, str(index)) for index, row in enumerate(rows)]


def find_shared_values(train, test, column):
    index = 1 + METADATA_COLUMNS.index(column)
    return {row[index] for row in train} & {row[index] for row in test} - {None}


def test_unequal_classes_without_metadata_are_stratified():
    rows = add_ids(
        (label, None, None, None) for label, size in {"a": 200, "b": 50, None: 10}.items() for _ in range(size)
    )
    assert Counter(row[0] for row in split_rows(rows)[1]) == {"a": 40, "b": 10, None: 2}
    assert split_rows(rows, seed=1) != split_rows(rows)


def test_speakers_linked_by_a_text_stay_together():
    rows = add_ids(
        (label, None, f"s{n}", ["Text {}.", "TEXT {}"][n % 2].format(n // 2)) for label in "ab" for n in range(20)
    )
    train, test = split_rows(rows)
    assert len(test) == 8
    assert {int(row[2][1:]) // 2 for row in train}.isdisjoint(int(row[2][1:]) // 2 for row in test)


@pytest.mark.parametrize(("speaker_count", "disjoint", "shared"), [(10, "speaker", "text"), (1, "text", "speaker")])
def test_crossed_speakers_and_texts_keep_one_apart(speaker_count, disjoint, shared):
    rows = add_ids((label, None, f"s{s}", f"t{t}") for label, s, t in product("ab", range(speaker_count), range(10)))
    train, test = split_rows(rows)
    assert len(test) == len(rows) // 5
    assert not find_shared_values(train, test, disjoint)
    assert find_shared_values(train, test, shared)


def test_a_class_with_one_voice_leaves_other_speakers_apart():
    train, test = split_rows(
        add_ids(row for n in range(50) for row in [("a", None, "x", None), ("b", None, f"s{n % 10}", None)])
    )
    assert find_shared_values(train, test, "speaker") == {"x"}
    assert Counter(row[0] for row in test) == {"a": 10, "b": 10}


def make_values(count):
    return st.none() | st.integers(0, count).map(str)


@given(
    st.lists(
        st.tuples(st.sampled_from("abc"), make_values(20), make_values(6), make_values(20)), min_size=1, max_size=60
    )
)
def test_utterances_never_cross_and_row_order_is_irrelevant(rows):
    train, test = split_rows(rows := add_ids(rows))
    assert not find_shared_values(train, test, "utterance")
    assert {row[0] for row in train} == {row[0] for row in rows}
    assert split_rows(rows[::-1]) == (train, test)
