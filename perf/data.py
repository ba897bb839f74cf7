"""Conditioning and writing, reading, and starting up."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import datasets
import numpy as np

from fpdiag.core import open_dataset
from perf.command_profile import FPDIAG
from perf.ratio import Ratio, time_call
from perf.stand_ins import UTTERANCES, make_study


def measure(dataset: Path, corpus: Path) -> Iterator[Ratio]:
    datasets.disable_progress_bars()
    for utterances in UTTERANCES:
        with tempfile.TemporaryDirectory() as temporary_directory:
            yield _measure_writing(Path(temporary_directory), corpus, utterances)
            yield _measure_reading(Path(temporary_directory))
    yield Ratio(
        "`fpdiag --help`", None, np.median([time_python(*FPDIAG, "--help")[0] for _ in range(9)]), note="median of 9"
    )


def time_python(*arguments: object) -> tuple[float, bytes]:
    os.sync()  # so that neither side waits for the other's writes
    return time_call(lambda: subprocess.check_output([sys.executable, *map(str, arguments)], stderr=subprocess.DEVNULL))


def _measure_writing(directory: Path, corpus: Path, utterance_count: int) -> Ratio:
    with tempfile.TemporaryDirectory() as temporary_directory:  # both sides compile a function on their first run ever
        time_python(*FPDIAG, "build", *make_study(Path(temporary_directory), corpus, 50))
        time_python("-m", "perf.usual_writing", temporary_directory)
    ours, _ = time_python(*FPDIAG, "build", *make_study(directory, corpus, utterance_count))
    theirs, rows = time_python("-m", "perf.usual_writing", directory)
    shutil.rmtree(directory / "usual")
    configs = open_dataset(directory / "fpdiag" / "stand-ins").manifest.configs
    assert int(rows) == sum(split.rows for splits in configs.values() for split in splits.values())
    note = f"{int(rows):,} files at 24 kHz; both are whole commands, start-up included"
    return Ratio("Conditioning and writing", "`librosa.load`, `Dataset.from_generator`", ours, theirs, note)


def _measure_reading(directory: Path) -> Ratio:
    path = directory / "fpdiag" / "stand-ins"
    rows = datasets.load_dataset(str(path), split="train", cache_dir=str(directory / "hf"))
    # Each side imports on its first row.
    rows[0]["audio"]["array"]
    next(open_dataset(path).waveforms("reference", "test"))
    os.sync()
    theirs, their_sums = time_call(lambda: [float(row["audio"]["array"].sum()) for row in rows])
    ours, our_sums = time_call(
        lambda: [float(clip.sum()) for _, clip in open_dataset(path).waveforms("default", "train")]
    )
    assert our_sums == their_sums
    note = f"{len(rows):,} clips, equal samples; ours includes checking the shards' hashes"
    return Ratio("Reading clips", 'iterating `row["audio"]["array"]`', ours, theirs, note)
