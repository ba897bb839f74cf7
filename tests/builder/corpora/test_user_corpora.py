"""File names, ids and audio formats of `table` and `hub` corpora, and VCTK speakers who lack a microphone."""

import numpy as np
import pytest
from datasets import Dataset

from fpdiag.builder.corpora.registry import read_corpus
from fpdiag.builder.recipes.schema import Recipe
from fpdiag.core import FpdiagError
from fpdiag.core.audio.files import read_audio
from support.corpora import make_vctk, write_audio
from support.datasets import make_voiced_signal


def load_corpus(directory, cache=None, splits=None, **spec):
    recipe = Recipe(name="own", corpus=spec, generators=["psola", "lpc"], splits=splits or {})
    return read_corpus(recipe, directory, cache)


def load_table_corpus(directory, rows, header="file,speaker,text"):
    (directory / "metadata.csv").write_text("\n".join([header, *rows]))
    return load_corpus(directory, kind="table")


def load_hub_corpus(tmp_path, audio, **columns):
    columns = {"audio": audio, "speaker": ["anna"] * len(audio), "text": ["Hello."] * len(audio)} | columns
    Dataset.from_dict(columns).to_parquet(tmp_path / "speech/data/train.parquet")
    return load_corpus(None, tmp_path / "cache", kind="hub", dataset=str(tmp_path / "speech"))


@pytest.mark.parametrize("column", ["file", "file_name"])
@pytest.mark.parametrize(
    "template",
    [
        "{speaker}/000.wav",
        "./{speaker}/000.wav",
        "../corpus/{speaker}/000.wav",
        "{root}/corpus/{speaker}/000.wav",
        "{root}/link/{speaker}/000.wav",
        "/moved/from/{speaker}/000.wav",
        "D:\\Data\\{speaker}\\000.WAV",
        "000",
    ],
)
def test_every_path_spelling_gives_the_same_utterances(tmp_path, template, column):
    directory, speakers = tmp_path / "corpus", ("anna", "bob")
    for speaker in speakers:
        write_audio(directory / speaker / "000.wav")
    (tmp_path / "link").symlink_to(directory)
    rows = [f"{template.format(root=tmp_path, speaker=speaker)},{speaker},Hello." for speaker in speakers]
    corpus = load_table_corpus(directory, rows, f"{column},speaker,text")
    expected = [(f"{speaker}_000", directory / speaker / "000.wav") for speaker in speakers]
    assert [(item.id, item.path) for item in corpus.utterances] == expected
    assert corpus.left_out == {}


def test_absolute_paths_may_be_outside_the_corpus_directory(tmp_path):
    write_audio(tmp_path / "audio/one.wav")
    write_audio(tmp_path / "corpus/one.wav")
    corpus = load_table_corpus(tmp_path / "corpus", [f"{tmp_path}/audio/one.wav,anna,Hello."])
    assert [(item.id, item.path) for item in corpus.utterances] == [("one", tmp_path / "audio/one.wav")]


def test_ids_use_the_path_when_one_speaker_repeats_a_file_name(tmp_path):
    for session in ("day1", "day2"):
        write_audio(tmp_path / "wav" / session / "000.wav")
    rows = ["wav/day1/000.wav,anna,One.", "wav/day2/000.wav,anna,Two.", "wav/day2/000.wav,anna,Um two."]
    corpus = load_table_corpus(tmp_path, rows)
    assert [(item.id, item.text) for item in corpus.utterances] == [("day1_000", "One."), ("day2_000", "Two.")]
    assert corpus.left_out == {"listed more than once": ["000"]}
    with pytest.raises(FpdiagError, match="could be"):
        load_table_corpus(tmp_path, ["000.wav,anna,One."])


def test_spreadsheet_spellings_of_a_speaker_are_one_speaker_and_missing_values_are_none(tmp_path):
    labels = ["12", "12.0", "1.2E+01", "\uff11\uff12", "Zoe\u0308", "ZO\u00cb", "Nan", "NA", "NaN", "n/a", "#DIV/0!"]
    for index in range(len(labels)):
        (tmp_path / f"{index}.wav").touch()
    corpus = load_table_corpus(tmp_path, [f"{index}.wav,{label},Hello." for index, label in enumerate(labels)])
    assert [item.speaker for item in corpus.utterances] == ["12"] * 4 + ["Zo\u00eb"] * 2 + ["Nan", "NA"]
    assert corpus.left_out["no speaker"] == ["10.wav", "8.wav", "9.wav"]


@pytest.mark.parametrize("layout", ["float", "int16", "channels first", "channels last"])
def test_hub_audio_as_an_array_and_sampling_rate(tmp_path, layout):
    pcm = np.rint(make_voiced_signal(0, 0.2, rate=8000) * 32768).astype(np.int16)
    expected = pcm / 32768
    array = {"float": expected, "int16": pcm, "channels first": expected[None], "channels last": expected[:, None]}
    audio = {"array": array[layout].tolist(), "sampling_rate": 8000, "path": "/uploader/one.wav"}
    (utterance,) = load_hub_corpus(tmp_path, [audio]).utterances
    samples, rate = read_audio(utterance.path)
    assert (utterance.id, rate) == ("one", 8000)
    np.testing.assert_array_equal(samples, expected)


def test_hub_rows_with_missing_files_are_reported_and_repeated_names_are_qualified(tmp_path):
    for speaker, seconds in (("anna", 0.5), ("bob", 0.6)):
        write_audio(tmp_path / "speech" / speaker / "000.wav", seconds)
    paths = [str(tmp_path / "speech/anna/000.wav"), "bob/000.wav", str(tmp_path / "absent.wav")]
    audio = [{"bytes": None, "path": path} for path in paths]
    corpus = load_hub_corpus(tmp_path, audio, speaker=["anna", "bob", "bob"])
    assert [item.id for item in corpus.utterances] == ["anna_000", "bob_000"]
    assert corpus.left_out == {"a missing audio file": ["absent"]}


def test_a_speaker_without_the_microphone_is_reported(tmp_path):
    make_vctk(tmp_path, ["p225", "p280"], 1)
    with pytest.raises(FpdiagError, match="only mic1 recordings of p225, p280, and the recipe needs mic2"):
        load_corpus(tmp_path, kind="vctk", microphone="mic2")
    write_audio(tmp_path / "wav48_silence_trimmed/p225/p225_001_mic2.flac")
    for splits in ({"speakers": ["p225", "p280"]}, {"ood_speaker": "p280"}):
        with pytest.raises(FpdiagError, match="only mic1 recordings of p280, and the recipe needs mic2"):
            load_corpus(tmp_path, splits=splits, kind="vctk", microphone="mic2")
    corpus = load_corpus(tmp_path, kind="vctk", microphone="mic2")
    assert corpus.left_out["a speaker with no mic2"] == ["p280_001_mic1.flac"]
