import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr
import torch
from huggingface_hub import ModelCard
from transformers import AutoFeatureExtractor, AutoModelForAudioClassification, Trainer, TrainingArguments, pipeline

from fpdiag.attribution.inference.attribute_files import attribute
from fpdiag.attribution.inference.attributor import load_attributor
from fpdiag.attribution.models import MODELS
from fpdiag.attribution.training import train as training
from fpdiag.core.audio.conditioning import condition
from fpdiag.hub_cards.model_card import render_model_card
from support.datasets import LABELS, make_voiced_signal

ALL = ["shortcut", "residual", "w2vbert-mlp", "robust", "rawnet2", "wavlm-aasist"]
CLIPS = [make_voiced_signal(1, 0.7, 3000), make_voiced_signal(2, 1.3, 1500)]
# At 48 kHz, loud and padded, with energy near 8 kHz, where resamplers differ.
RAW_CLIP = np.pad(4 * soxr.resample(make_voiced_signal(3, 3.3, 7700), 16000, 48000), 48000)
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="pipeline decodes files with FFmpeg")

STANDALONE_SCRIPT = """
import json, sys
sys.modules["fpdiag"] = sys.modules["numba"] = None  # importing them fails
import numpy
from transformers import pipeline
clip, outputs = numpy.load(sys.argv[1]), []
for directory in sys.argv[2:]:
    classify = pipeline("audio-classification", model=directory, trust_remote_code=True)
    assert type(classify.model).__module__.startswith("transformers_modules")
    outputs.append(classify({"raw": clip, "sampling_rate": 48000}, top_k=None))
print(json.dumps(outputs))
"""


def sort_scores_by_label(output):
    return [item["score"] for item in sorted(output, key=lambda item: LABELS.index(item["label"]))]


@pytest.mark.parametrize("arch", ALL)
def test_a_padded_pipeline_batch_gives_the_same_probabilities(trained, arch):
    directory = trained(arch).folder
    outputs = pipeline("audio-classification", model=str(directory))(CLIPS, top_k=None, batch_size=2)
    np.testing.assert_allclose(
        list(map(sort_scores_by_label, outputs)), load_attributor(directory).predict(CLIPS), atol=1e-5
    )


@pytest.mark.parametrize("arch", ALL)
def test_saving_and_reloading_changes_nothing(trained, arch, tmp_path):
    config = load_attributor(trained(arch).folder).model.config
    built = MODELS[config.model_type](config).eval()  # built directly, so its buffers are real
    built.save_pretrained(tmp_path)
    reloaded = type(built).from_pretrained(tmp_path)
    waveform = torch.from_numpy(CLIPS[0])[None]
    with torch.no_grad():
        torch.testing.assert_close(reloaded.extract(waveform), built.extract(waveform))
        torch.testing.assert_close(dict(reloaded(waveform)), dict(built(waveform)))


def test_remote_code_needs_no_fpdiag(trained, tmp_path):
    np.save(tmp_path / "clip.npy", RAW_CLIP)
    directories = [trained(arch).folder for arch in ALL]
    completed = subprocess.run(
        [sys.executable, "-c", STANDALONE_SCRIPT, tmp_path / "clip.npy", *directories],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env={**os.environ, "HF_MODULES_CACHE": str(tmp_path), "OMP_NUM_THREADS": "1"},
    )
    assert completed.returncode == 0, completed.stderr
    for directory, output in zip(directories, json.loads(completed.stdout), strict=True):
        np.testing.assert_allclose(
            sort_scores_by_label(output), load_attributor(directory).predict(RAW_CLIP, 48000)[0], atol=1e-5
        )


@needs_ffmpeg
@pytest.mark.parametrize("arch", ALL)
def test_entry_points_agree_on_a_raw_file(trained, arch, tmp_path):
    directory, path = trained(arch).folder, tmp_path / "raw.wav"
    soundfile.write(path, np.column_stack([RAW_CLIP, RAW_CLIP]), 48000, "FLOAT")
    attributor = load_attributor(directory)
    expected = attributor.predict([condition(RAW_CLIP, 48000)], apply_conditioning=False)[0]
    np.testing.assert_array_equal(attributor.predict([RAW_CLIP], 48000)[0], expected)
    np.testing.assert_array_equal(list(attribute(directory, path).files[0].verdict.probabilities.values()), expected)
    classify = pipeline("audio-classification", model=str(directory))
    for inputs in (str(path), path.read_bytes(), {"array": torch.from_numpy(RAW_CLIP), "sampling_rate": 48000}):
        np.testing.assert_allclose(sort_scores_by_label(classify(inputs, top_k=None)), expected, atol=1e-5)
    inputs = AutoFeatureExtractor.from_pretrained(directory)(RAW_CLIP, sampling_rate=48000, return_tensors="np")
    np.testing.assert_array_equal(inputs["input_values"][0], condition(RAW_CLIP, 48000))


@needs_ffmpeg
def test_pipeline_names_the_cause_of_bad_input(trained, tmp_path):
    classify = pipeline("audio-classification", model=str(trained("residual").folder))
    soundfile.write(tmp_path / "inverted.wav", np.column_stack([CLIPS[0], -CLIPS[0]]), 16000)
    cases = {
        "inverted": str(tmp_path / "inverted.wav"),
        "could not decode": b"not audio",
        "silent": np.zeros(16000, np.float32),
        "finite": np.full(16000, np.nan),
        "one channel": np.ones((2, 16000)),
        "sampling_rate": {"raw": CLIPS[0]},
    }
    for message, inputs in cases.items():
        with pytest.raises(ValueError, match=message):
            classify(inputs)


def test_external_trainer_gets_a_loss_and_saves_a_complete_model(trained, tmp_path):
    directory = trained("w2vbert-mlp").folder
    model = AutoModelForAudioClassification.from_pretrained(directory)
    extractor = AutoFeatureExtractor.from_pretrained(directory)
    rows = [{"input_values": extractor(clip)["input_values"][0], "label": label} for label, clip in enumerate(CLIPS)]
    arguments = TrainingArguments(tmp_path, use_cpu=True, max_steps=2, report_to="none", disable_tqdm=True)
    trainer = Trainer(model, arguments, train_dataset=rows, processing_class=extractor)
    before = trainer.predict(rows)
    expected_loss = -np.log(load_attributor(directory).predict(CLIPS)[[0, 1], [0, 1]]).mean()
    assert before.predictions.shape == (2, len(LABELS))
    assert before.metrics["test_loss"] == pytest.approx(expected_loss, rel=1e-4)
    trainer.train()
    assert trainer.evaluate(rows)["eval_loss"] < expected_loss
    trainer.save_model(tmp_path / "saved")
    assert {path.name for path in (tmp_path / "saved").glob("*.py")} == {path.name for path in directory.glob("*.py")}


@pytest.mark.parametrize("arch", ALL)
def test_model_directory_contains_no_pickle_or_local_path(trained, arch, tmp_path_factory):
    directory = trained(arch).folder
    assert not (directory / training.WORK_DIRECTORY).exists()
    for path in directory.glob("[!.]*"):
        assert path.suffix in {".json", ".py", ".md", ".safetensors"}
        assert str(tmp_path_factory.getbasetemp()).encode() not in path.read_bytes()


def test_card_describes_the_training(trained):
    card = ModelCard.load(trained("robust").folder / "README.md")
    assert card.data.pipeline_tag == "audio-classification"
    for fact in (
        "`toy-low`, `toy-mid`, `toy-high`.",
        "| bd-10, hf-30 |",
        "**budgeted**",
        "-26 dBFS",
        "layer 2, frozen",
    ):
        assert fact in card.text


def test_card_escapes_markup(trained):
    record = trained("robust").record
    backbone = record.backbone.model_copy(update={"name": "<script>|\n# [x](y)"})
    card = render_model_card(record.model_copy(update={"backbone": backbone}))
    assert r"&lt;script&gt;&#124; \# \[x\](y)" in card
