"""Models that release 0.1.0 stored, on raw files."""

import numpy as np
import pytest
import soundfile
import soxr
from transformers import pipeline

from fpdiag.attribution import attribute, load_attributor
from fpdiag.core import open_dataset


@pytest.mark.parametrize("name", ["residual", "shortcut"])
def test_predictions_for_raw_clips_match_attribute(shared_data, tmp_path, name):
    release = shared_data / "release-0.1.0"
    directory, dataset = release / "models" / name, open_dataset(release / "fpdiag" / "demo")
    clips = [np.pad(2 * soxr.resample(clip, 16000, 48000), 48000) for _, clip in dataset.waveforms("default", "test")]
    for index, clip in enumerate(clips):
        soundfile.write(tmp_path / f"{index:02}.wav", clip, 48000, "FLOAT")
    expected = [file.verdict.generator for file in attribute(directory, tmp_path).files]
    attributor, classify = load_attributor(directory), pipeline("audio-classification", model=str(directory))
    assert [attributor.labels[index] for index in attributor.predict(clips, 48000).argmax(axis=1)] == expected
    assert [classify({"raw": clip, "sampling_rate": 48000})[0]["label"] for clip in clips] == expected
    correct_count = (np.array(expected) == dataset.table("default", "test")["generator"].to_pylist()).sum()
    assert correct_count == {"residual": 18, "shortcut": 19}[name]


def test_no_probability_is_shown_for_real_speech(command, shared_data):
    recordings = sorted((shared_data / "vctk-sample").glob("wav48*/p225/*"))[:4]
    output = command("attribute", shared_data / "release-0.1.0" / "models" / "residual", *recordings).stdout
    rows = [line for line in output.splitlines() if "p225" in line]
    assert len(rows) == 4
    assert all(" - " in row and ("unverified" in row or "none of the known" in row) for row in rows)
    assert "not trained on real speech; train it again" in output
