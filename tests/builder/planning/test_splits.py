from collections import Counter
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from fpdiag.builder import load_recipe
from fpdiag.builder.corpora.base import Utterance
from fpdiag.builder.planning.splits import plan_splits
from fpdiag.builder.recipes.schema import SplitsSpec
from fpdiag.core import FpdiagError
from fpdiag.core.text import normalize_text


def make_utterance(name, text):
    return Utterance(name, text, Path(name), name.split("_")[0])


def assert_disjoint(splits):
    ids = [item.id for items in splits.values() for item in items]
    assert len(ids) == len(set(ids))
    texts = {split: {normalize_text(item.text) for item in items} for split, items in splits.items()}
    assert not texts["train"] & (texts["test"] | texts["test_ood"])
    (ood_speaker,) = {item.speaker for item in splits["test_ood"]}
    assert ood_speaker not in {item.speaker for item in splits["train"] + splits["test"]}


@given(
    st.lists(st.lists(st.integers(0, 40), min_size=1, max_size=25), min_size=2, max_size=8),
    st.integers(2, 20),
    st.integers(0, 99),
    st.randoms(use_true_random=False),
)
def test_any_corpus_gives_disjoint_splits_within_max_per_speaker_in_any_input_order(
    sentences, max_per_speaker, seed, random
):
    corpus = [
        make_utterance(f"p{speaker}_{number}", random.choice(["Line {}.", "LINE {}!", " line,  {}"]).format(sentence))
        for speaker, speaker_sentences in enumerate(sentences)
        for number, sentence in enumerate(speaker_sentences)
    ]
    spec = SplitsSpec(max_per_speaker=max_per_speaker)
    try:
        splits = plan_splits(corpus, spec, seed)
    except FpdiagError:
        assume(False)
    assert_disjoint(splits)
    assert max(Counter(item.speaker for items in splits.values() for item in items).values()) <= max_per_speaker
    random.shuffle(corpus)
    assert plan_splits(corpus, spec, seed) == splits


def test_a_too_small_corpus_is_rejected():
    with pytest.raises(FpdiagError, match="Use a larger corpus"):
        plan_splits([make_utterance(f"p1_{number}", f"Line {number}") for number in range(30)], SplitsSpec(), 0)


@pytest.fixture(scope="module")
def full_vctk(shared_data):
    lines = (shared_data / "vctk-0.80-transcripts.tsv").read_text().splitlines()[1:]
    return [make_utterance(*line.split("\t", 1)) for line in lines]


def test_vctk10_at_full_size(full_vctk):
    splits = plan_splits(full_vctk, load_recipe("vctk10").splits, 0)
    assert_disjoint(splits)
    per_speaker = {split: sorted(Counter(item.speaker for item in items).values()) for split, items in splits.items()}
    assert per_speaker == {"train": [200] * 9, "test": [50] * 9, "test_ood": [250]}
    assert {item.text for item in splits["test"]} & {item.text for item in splits["test_ood"]}


def test_lite_at_full_size_keeps_the_proportions_of_train_and_test(full_vctk):
    splits = plan_splits(full_vctk, load_recipe("lite").splits, 0)
    assert_disjoint(splits)
    assert len(splits["train"]) / len(splits["test"]) == pytest.approx(4, rel=0.05)
    assert max(Counter(normalize_text(item.text) for item in splits["test"]).values()) <= 10
