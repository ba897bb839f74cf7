"""Equal audio in different splits or classes: `build` prevents it, and `verify` reports it."""

import shutil

import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from fpdiag.benchmark import verify_dataset
from fpdiag.builder import build, plan_build
from fpdiag.core import FpdiagError, open_dataset
from fpdiag.core.audio.duplicates import AudioRow, find_split_duplicates
from fpdiag.core.schemas.manifest import SPLITS
from support.corpora import make_vctk, write_audio, write_recipe


def write_doubled_corpus(directory, copy_suffix):
    """Write each recording twice, the copy with a transcript that starts with "um"."""
    rows = ["file,speaker,text"]
    for speaker in ("anna", "bob", "carl"):
        for index in range(8):
            original, copy = directory / f"{speaker}{index}.wav", directory / f"{speaker}{index}b{copy_suffix}"
            write_audio(original)
            soundfile.write(copy, *soundfile.read(original, dtype="int16"))
            text = f"line {index} of {speaker}"
            rows += [f"{original.name},{speaker},{text}", f"{copy.name},{speaker},um {text}"]
    (directory / "metadata.csv").write_text("\n".join(rows))
    return directory


def count_shared_recordings(path):
    dataset = open_dataset(path)
    train, test = (
        {clip.flac for clip in dataset.read_clips_by_id("reference", split, list_ids(dataset, split))}
        for split in SPLITS[:2]
    )
    return len(train & test)


def list_ids(dataset, split):
    return dataset.table("reference", split)["id"].to_pylist()


def test_copied_files_give_the_plan_of_the_corpus_without_them(tmp_path):
    corpus = write_doubled_corpus(tmp_path / "corpus", ".wav")
    recipe = write_recipe(tmp_path, corpus='kind = "table"')
    doubled = plan_build(recipe, corpus, tmp_path)
    assert doubled.left_out == {"a copy of another recording": sorted(path.stem for path in corpus.glob("*b.wav"))}
    for path in corpus.glob("*b.wav"):
        path.unlink()
    expected = plan_build(recipe, corpus, tmp_path)
    assert (doubled.utterances, doubled.speakers) == (expected.utterances, expected.speakers)


def test_reencoded_copies_are_dropped_from_train_and_verify_finds_them_otherwise(tmp_path, monkeypatch):
    corpus = write_doubled_corpus(tmp_path / "corpus", ".flac")
    recipe = write_recipe(tmp_path, corpus='kind = "table"')
    with monkeypatch.context() as patch:
        patch.setattr("fpdiag.builder.pipeline.build.drop_leaking_utterances", lambda result, _: result)
        leaking = build(recipe, corpus, tmp_path, workers=1)
    shared_count = count_shared_recordings(leaking.path)
    assert shared_count > 0
    (problem,) = verify_dataset(leaking.path)
    assert "Different splits share equal audio" in problem

    built = build(recipe, corpus, tmp_path, workers=1)
    assert count_shared_recordings(built.path) == 0
    assert [item.split for item in built.manifest.utterances if item.dropped] == ["train"] * shared_count
    assert all(item.reason.startswith("the same audio as") for item in built.manifest.dropped)
    assert verify_dataset(built.path) == []


def test_equal_audio_in_two_classes_is_rejected_and_found_by_verify(tmp_path, monkeypatch):
    corpus = make_vctk(tmp_path / "corpus", utterances_per_speaker=4)
    for path in corpus.rglob("*.txt"):
        write_audio(tmp_path / "one" / f"{path.stem}.wav")
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    names = ("one", "two")
    entries = [
        f'{{ name = "{name}", use = "folder", settings = {{ origin = "x", stand_in = false }} }}' for name in names
    ]
    machine = tmp_path / "machine.toml"
    machine.write_text("workers = 1\n" + "".join(f'[generators.{name}]\nfolder = "{name}"\n' for name in names))
    recipe = write_recipe(tmp_path, entries)
    with pytest.raises(FpdiagError, match=r"Different classes have equal audio: \w+__one = \w+__two"):
        build(recipe, corpus, tmp_path, machine=machine)
    assert not (tmp_path / "fpdiag/hums").exists()
    monkeypatch.setattr("fpdiag.builder.pipeline.build.drop_leaking_utterances", lambda result, _: result)
    (problem,) = verify_dataset(build(recipe, corpus, tmp_path, machine=machine).path)
    assert "Different classes share equal audio" in problem


@given(st.lists(st.tuples(st.sampled_from(SPLITS), st.sampled_from("abcd")), max_size=12))
def test_removing_the_reported_rows_leaves_each_audio_in_one_split(entries):
    rows = [AudioRow(str(index), split, None, audio) for index, (split, audio) in enumerate(entries)]
    remaining = set(rows) - {duplicate for _, duplicate in find_split_duplicates(rows, ())}
    assert sorted(audio for audio, _ in {(row.samples_sha256, row.split) for row in remaining}) == sorted(
        {audio for _, audio in entries}
    )


def test_a_fixed_voice_may_repeat_between_the_test_splits_but_not_in_train():
    rows = [AudioRow(split, split, "pico", "equal") for split in SPLITS]
    assert [duplicate.split for _, duplicate in find_split_duplicates(rows, {"pico"})] == ["train"]
    assert [duplicate.split for _, duplicate in find_split_duplicates(rows, ())] == ["test", "train"]
