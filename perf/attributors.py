"""`evaluate` and `predict` beside their peers and the dataset reader. Run it on an idle machine, from the repo's root.

`python -m perf.attributors --dataset DATASET [--scale 0.3] [--release DIRECTORY]`
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers

from fpdiag.attribution.architectures import parse_options
from fpdiag.attribution.feature_cache import CACHE_VARIABLE
from fpdiag.attribution.training.model_spec import resolve_model_spec
from fpdiag.benchmark.scoring.predictions import get_probabilities, read_predictions
from fpdiag.core.audio.waveform import SAMPLE_RATE
from fpdiag.core.dataset import Dataset, open_dataset
from perf.command_profile import FPDIAG, profile_command
from perf.ratio import Ratio, time_call
from perf.replicated_dataset import write_replicated_dataset

THIRD_PARTY = "facebook/wav2vec2-base-960h"
CONFIG_COUNT = 4  # each clip and three of its variants, in the rows with a real model
_EMPTY_MODULE = """
import torch

class Empty(torch.nn.Module):
    labels = {labels!r}

    def forward(self, waveforms):
        return waveforms[:, : len(self.labels)]
"""


@dataclass(frozen=True)
class Release:
    name: str
    import_path: Path | None = None  # None for the one that this process imports

    def time_call(self, call: str, model: Path | str, data: Dataset, out: Path) -> float:
        """Run `attributor_calls.py` in a new process."""
        environment = os.environ | ({"PYTHONPATH": str(self.import_path)} if self.import_path else {})
        environment.pop(CACHE_VARIABLE, None)
        script = Path(__file__).with_name("attributor_calls.py")
        command = [sys.executable, "-P", script, call, model, data.location.name, out]
        return float(subprocess.check_output(command, env=environment).splitlines()[-1])


def measure(
    dataset: Path, corpus: Path | None = None, scale: float = 1, release: Path | None = None, only: str | None = None
) -> Iterator[Ratio]:
    releases = [Release("installed"), *([Release(str(release), release.resolve())] if release else [])]
    for name, (function, clip_count, config_count) in MEASUREMENTS.items():
        if only in (None, name):
            with tempfile.TemporaryDirectory() as temporary_directory:
                directory, count = Path(temporary_directory), round(clip_count * scale)
                data = write_replicated_dataset(open_dataset(dataset), directory / "data", count, config_count)
                yield from function(data, directory, releases)


def _read_clips(data: Dataset) -> dict[str, np.ndarray]:
    return {row_id: clip for config in data.manifest.configs for row_id, clip in data.waveforms(config, "test")}


def _sample_clips(clips: dict[str, np.ndarray], step: int) -> tuple[dict[str, np.ndarray], float]:
    """Return every `step`th clip, and the ratio of the total length to theirs."""
    sample = dict(list(clips.items())[::step])
    return sample, sum(map(len, clips.values())) / sum(map(len, sample.values()))


def _measure_w2vbert(data: Dataset, directory: Path, releases: list[Release]) -> Iterator[Ratio]:
    options, labels, model_directory = parse_options("w2vbert-mlp"), data.manifest.labels, directory / "model"
    torch.manual_seed(0)
    model = resolve_model_spec("w2vbert-mlp", options, labels).build()  # the real backbone, a random head
    model.save_pretrained(model_directory)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(model_directory)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(options.backbone)
    backbone = transformers.AutoModel.from_pretrained(options.backbone)

    @torch.no_grad()
    def score_with_full_backbone(waveform: np.ndarray) -> np.ndarray:
        inputs = extractor(waveform, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        frames = backbone(**inputs, output_hidden_states=True).hidden_states[options.layer][0]
        return model.head(torch.cat([frames.mean(0), frames.std(0, correction=0)]))[0].softmax(0).numpy()

    clips = _read_clips(data)
    sample, factor = _sample_clips(clips, step := 23)
    score_with_full_backbone(next(iter(clips.values()))[:SAMPLE_RATE])  # pages the weights in
    peer_seconds, theirs = time_call(lambda: np.array([score_with_full_backbone(clip) for clip in sample.values()]))
    peer, peer_seconds = "all 24 layers with `output_hidden_states`, clip by clip", peer_seconds * factor
    single = write_replicated_dataset(data, directory / "single", 1, 1)
    for index, release in enumerate(releases):
        out = directory / f"submission-{index}"
        start_seconds = release.time_call("evaluate", model_directory, single, directory / f"start-{index}")
        seconds = release.time_call("evaluate", model_directory, data, out) - start_seconds
        seconds *= len(clips) / (len(clips) - 1)
        ours = get_probabilities(read_predictions(out, labels).loc[list(sample)], labels)
        note = f"Less the {start_seconds:.0f} s of a run on one clip. {_compare_outputs(ours, theirs, len(clips))}"
        yield Ratio(f"`w2vbert-mlp` in `evaluate` ({release.name})", peer, seconds, peer_seconds, note)
        predict_seconds = release.time_call("predict", model_directory, data, out)
        comparison = _compare_outputs(np.load(out.with_suffix(".npy"))[::step], theirs, len(clips))
        note = f"Loaded; {seconds / predict_seconds:.0%} of the rate of `evaluate`. {comparison}"
        yield Ratio(f"`w2vbert-mlp` in `predict` ({release.name})", peer, predict_seconds, peer_seconds, note)


def _measure_third_party(data: Dataset, directory: Path, releases: list[Release]) -> Iterator[Ratio]:
    labels, model = data.manifest.labels, directory / "model"
    torch.manual_seed(0)
    auto_class = transformers.AutoModelForAudioClassification
    auto_class.from_pretrained(THIRD_PARTY, id2label=dict(enumerate(labels))).save_pretrained(model)
    transformers.AutoFeatureExtractor.from_pretrained(THIRD_PARTY).save_pretrained(model)
    clips = _read_clips(data)
    sample, factor = _sample_clips(clips, 11)
    start = "import sys, transformers; transformers.pipeline('audio-classification', model=sys.argv[1], device='cpu')"
    start_seconds, _ = time_call(lambda: subprocess.run([sys.executable, "-c", start, model], check=True))
    classify = transformers.pipeline("audio-classification", model=str(model), device="cpu")
    classify(next(iter(clips.values())))
    peer_seconds, outputs = time_call(lambda: classify(list(sample.values()), top_k=None))
    theirs = np.array([[{item["label"]: item["score"] for item in row}[label] for label in labels] for row in outputs])
    for index, release in enumerate(releases):
        seconds = release.time_call("evaluate", model, data, out := directory / f"submission-{index}")
        ours = get_probabilities(read_predictions(out, labels).loc[list(sample)], labels)
        yield Ratio(
            f"`evaluate` on a wav2vec2-base classifier ({release.name})",
            "`pipeline` over the decoded dataset",
            seconds,
            start_seconds + peer_seconds * factor,
            f"Both include starting Python and loading the model. {_compare_outputs(ours, theirs, len(clips))}",
        )


def _measure_empty_model(data: Dataset, directory: Path, releases: list[Release]) -> Iterator[Ratio]:
    (path := directory / "empty.py").write_text(_EMPTY_MODULE.format(labels=data.manifest.labels))
    clip_count = sum(splits["test"].rows for splits in data.manifest.configs.values())
    for index, release in enumerate(releases):
        reader_seconds = release.time_call("read", "", data, directory)
        forms = {"function": "function"} | ({} if release.import_path else {"torch module": "evaluate"})
        for form, call in forms.items():
            seconds = release.time_call(call, f"{path}:Empty", data, directory / f"{call}-{index}")
            note = (
                f"{clip_count:,} clips, with start-up and scoring: {reader_seconds / seconds:.0%} of the reader's rate."
            )
            work = f"`evaluate` on a {form} that costs nothing ({release.name})"
            yield Ratio(work, "`Dataset.waveforms` alone", seconds, reader_seconds, note)


def _measure_memory(data: Dataset, directory: Path, releases: list[Release]) -> Iterator[Ratio]:
    (path := directory / "empty.py").write_text(_EMPTY_MODULE.format(labels=data.manifest.labels))
    clip_count = sum(splits["test"].rows for splits in data.manifest.configs.values())
    small = write_replicated_dataset(data, directory / "small", clip_count // 10, None)
    for count, dataset in ((clip_count // 10, small), (clip_count, data)):
        options = ["--dataset", dataset.location.name, "--out", directory / f"submission-{count}"]
        seconds, gigabytes = profile_command(*FPDIAG, "evaluate", f"{path}:Empty", *options)
        yield Ratio(f"`fpdiag evaluate` on about {count:,} clips", None, seconds, note=f"Peak of {gigabytes:.2f} GB.")


def _compare_outputs(ours: np.ndarray, theirs: np.ndarray, clips: int) -> str:
    max_difference = np.abs(ours - theirs).max()
    if max_difference > 1e-4 or (ours.argmax(axis=1) != theirs.argmax(axis=1)).any():
        raise AssertionError(f"The predictions differ, with probabilities up to {max_difference:.1e} apart.")
    return (
        f"{clips} clips, with an untrained head. The peer ran on {len(theirs)} of them, and its time is scaled by "
        f"length of audio. Same predictions; probabilities within {max_difference:.0e}."
    )


# The function, its number of clips at a scale of 1, and its number of configs.
MEASUREMENTS = {
    "w2vbert": (_measure_w2vbert, 192, CONFIG_COUNT),
    "third-party": (_measure_third_party, 424, CONFIG_COUNT),
    "empty": (_measure_empty_model, 25_000, None),
    "memory": (_measure_memory, 25_000, None),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m perf.attributors", description=__doc__)
    parser.add_argument("--dataset", type=Path, required=True, help="a built dataset that every release can read")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of clips")
    parser.add_argument("--release", type=Path, help="a directory with another release's `fpdiag` package, to compare")
    parser.add_argument("--only", choices=MEASUREMENTS)
    for row in measure(**vars(parser.parse_args())):
        print(row, flush=True)
