import json

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from fpdiag.attribution.inference.attribute_files import attribute, find_speech_segments
from fpdiag.attribution.inference.attributor import load_attributor
from fpdiag.core.audio.conditioning import condition
from fpdiag.core.dataset import open_dataset
from support.datasets import CUE_HERTZ, make_voiced_signal
from support.models import save_classifier


def write_audio(path, samples, rate=16000, subtype="FLOAT"):
    soundfile.write(path, samples, rate, subtype)
    return path


def test_a_file_is_conditioned_as_the_training_clips_were(trained, tmp_path):
    directory, clip = trained("robust").folder, make_voiced_signal(7, 1.2, CUE_HERTZ["toy-mid"])
    quiet_and_padded = write_audio(tmp_path / "a.wav", np.pad(clip / 8, 6400))
    (result,) = attribute(directory, [quiet_and_padded]).files
    expected = load_attributor(directory).predict([condition(np.pad(clip, 6400), 16000)])[0]
    assert result.verdict.generator == "toy-mid"
    np.testing.assert_allclose(list(result.verdict.probabilities.values()), expected, atol=1e-6)


@pytest.mark.parametrize(("name", "rate", "subtype"), [("é b.WAV", 96000, "PCM_24"), ("b.flac", 44100, "PCM_16")])
def test_stereo_files_at_other_rates(trained, tmp_path, name, rate, subtype):
    clip = make_voiced_signal(7, 1.2, CUE_HERTZ["toy-high"], rate)
    write_audio(tmp_path / name, np.column_stack([clip, clip / 2]), rate, subtype)
    (tmp_path / f"._{name}").write_text("not audio")
    assert [file.verdict.generator for file in attribute(trained("robust").folder, tmp_path).files] == ["toy-high"]


def test_long_recording_is_segmented_without_its_pauses(trained, tmp_path):
    hiss = 1e-4 * np.random.default_rng(0).standard_normal(16 * 16000)
    sections = [make_voiced_signal(1, 16, CUE_HERTZ["toy-low"]), hiss, make_voiced_signal(2, 8, CUE_HERTZ["toy-high"])]
    (result,) = attribute(
        trained("robust").folder, [write_audio(tmp_path / "long.wav", np.concatenate(sections))]
    ).files
    segments = [(segment.start, segment.end, segment.generator) for segment in result.segments]
    assert segments == [(0, 8, "toy-low"), (8, 16, "toy-low"), (32, 40, "toy-high")]
    assert result.verdict.generator == "toy-low"


@given(st.floats(0.3, 30), st.sampled_from([8000, 11025, 16000]), st.sampled_from([4.0375, 8.0]))
def test_segments_cover_the_sound_and_respect_max_seconds(seconds, rate, max_seconds):
    samples = np.random.default_rng(0).standard_normal(int(seconds * rate), np.float32)
    starts, ends = np.transpose(list(find_speech_segments(samples, rate, max_seconds)))
    assert starts.tolist() == [0, *ends[:-1]]
    assert len(samples) - ends[-1] < 0.02 * rate
    assert (ends - starts).max() <= max_seconds * rate


def test_outlier_is_marked_unknown(trained, toy_dataset, tmp_path):
    noise = write_audio(tmp_path / "noise.wav", np.random.default_rng(0).uniform(-0.1, 0.1, 16000))
    known = write_audio(tmp_path / "known.wav", next(open_dataset(toy_dataset).read_clips("default", "train")).decode())
    assert [file.verdict.unknown for file in attribute(trained("robust").folder, [noise, known]).files] == [True, False]
    assert attribute(save_classifier(tmp_path / "external"), [noise]).files[0].verdict.unknown is None


def test_invalid_files_are_reported_and_valid_ones_processed(command, trained, tmp_path):
    write_audio(tmp_path / "good.wav", make_voiced_signal(0))
    invalid_clips = {"empty": np.zeros(0), "silent": np.zeros(16000), "one": np.ones(1), "nan": np.full(16000, np.nan)}
    for name, samples in invalid_clips.items():
        write_audio(tmp_path / f"{name}.wav", samples)
    (tmp_path / "text.wav").write_text("not audio")
    completed = command("attribute", trained("residual").folder, tmp_path, "--json", status=2)
    files = {file["path"].rpartition("/")[2]: file for file in json.loads(completed.stdout)["files"]}
    assert [name for name, file in files.items() if file["verdict"]] == ["good.wav"]
    for name, cause in {"empty": "empty", "silent": "silent", "one": "less than", "nan": "NaN", "text": "WAV"}.items():
        assert cause in files[f"{name}.wav"]["error"]
        assert f"{name}.wav" in completed.stderr
