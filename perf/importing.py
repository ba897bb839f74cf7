"""Importing directories of labeled clips, and planning a large protocol: `python -m perf.importing CORPUS`."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import soundfile

from fpdiag.core import open_dataset
from fpdiag.core.audio.files import list_audio_files, read_audio
from fpdiag.core.audio.waveform import resample
from perf.command_profile import FPDIAG, profile_command
from perf.data import time_python
from perf.ratio import Ratio
from perf.stand_ins import NAMES, NATIVE_RATE

FILE_COUNTS = (2_500, 25_000)
PROTOCOL_ROWS = 700_000
_RECORDINGS = 200


def measure(dataset: Path | None, corpus: Path) -> Iterator[Ratio]:
    measure_importing(corpus, 100)  # both sides compile a function on their first run ever
    yield from (measure_importing(corpus, file_count) for file_count in FILE_COUNTS)
    yield measure_planning()


def write_classes(directory: Path, corpus: Path, file_count: int) -> None:
    """Write a directory for each stand-in. Every file has its own echo, so that none is left out as a duplicate."""
    recordings = [resample(*read_audio(path), NATIVE_RATE) for path in list_audio_files(corpus)[:_RECORDINGS]]
    for name in NAMES:
        (directory / name).mkdir(parents=True)
    for number in range(file_count):
        utterance, class_index = divmod(number, len(NAMES))
        cycle, index = divmod(utterance, len(recordings))
        samples, delay = recordings[index], 1 + class_index + cycle * len(NAMES)
        output_path = directory / NAMES[class_index] / f"u{utterance}.wav"
        soundfile.write(output_path, 0.5 * samples[delay:] + 0.25 * samples[:-delay], NATIVE_RATE)


def measure_importing(corpus: Path, file_count: int) -> Ratio:
    with tempfile.TemporaryDirectory() as temporary_directory:
        source, output_directory = Path(temporary_directory, "source"), Path(temporary_directory, "out")
        write_classes(source, corpus, file_count)
        os.sync()
        arguments = ["import", source, "--name", "stand-ins", "--out", output_directory]
        ours, gigabytes = profile_command(*FPDIAG, *arguments)
        configs = open_dataset(output_directory / "fpdiag" / "stand-ins").manifest.configs
        shutil.rmtree(output_directory)
        theirs, row_count = time_python("-m", "perf.usual_writing", source)
    assert int(row_count) == sum(split.rows for split in configs["default"].values()) == file_count
    note = f"{file_count:,} files at 24 kHz; both are whole commands, start-up included; {gigabytes:.2f} GB"
    return Ratio("Importing", "`librosa.load`, `Dataset.from_generator`", ours, theirs, note)


def write_protocol(directory: Path, row_count: int) -> None:
    """Write ASVspoof 5's layout, with empty audio files: a quarter in train and the rest in eval."""
    for prefix, audio_directory, protocol, numbers in (
        ("T", "flac_T", "ASVspoof5.train.tsv", range(row_count // 4)),
        ("E", "flac_E_eval", "ASVspoof5.eval.track_1.tsv", range(row_count // 4, row_count)),
    ):
        (directory / audio_directory).mkdir()
        with (directory / protocol).open("w") as file:
            for number in numbers:
                attack = f"A{number % 8 + (1 if prefix == 'T' else 17):02}"
                file.write(f"{prefix}_{number % 401:04} {prefix}_{number:010} F - - - AC1 {attack} spoof -\n")
                (directory / audio_directory / f"{prefix}_{number:010}.flac").touch()


def measure_planning() -> Ratio:
    with tempfile.TemporaryDirectory() as directory:
        write_protocol(Path(directory), PROTOCOL_ROWS)
        seconds, report = time_python(*FPDIAG, "import", directory, "--name", "stand-ins", "--plan", "--json")
    assert sum(json.loads(report)["rows"].values()) == PROTOCOL_ROWS
    return Ratio("`fpdiag import --plan`", None, seconds, note=f"{PROTOCOL_ROWS:,} rows in ASVspoof 5's layout")


if __name__ == "__main__":
    for row in measure(None, Path(sys.argv[1])):
        print(row, flush=True)
