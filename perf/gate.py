"""DNSMOS and the whole gate, beside speechmos, pystoi and a transformers pipeline. Every side gets every core.

    python -m perf.gate --corpus SPEECH_DIRECTORY [--release CHECKOUT] [--clips N]

The sides take turns on a few clips at a time, in alternating order, so that a drift in the machine's speed affects
them equally. No side is timed twice on a clip: a kernel cache would favor the second time.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from fpdiag.core import condition, load_waveform, perturb
from perf.gate_runner import SAMPLE_RATE, Waveform
from perf.ratio import Ratio

CONDITIONS = ("pp-0.4", "hd-10", "es-5", "bd-10", "mp3-32", "phone")
CLIP_COUNT = 24
_CLIPS_PER_CORE = 2  # in one turn
_MAX_CLIP_SAMPLES = 9 * SAMPLE_RATE  # the gate measures a longer clip in windows, which the peers do not

type Sides = dict[str, Connection]


def measure(
    dataset: Path | None, corpus: Path, clip_count: int = CLIP_COUNT, release: Path | None = None
) -> list[Ratio]:
    rng = np.random.default_rng(0)
    paths = sorted(path for path in corpus.rglob("*") if path.suffix in (".flac", ".wav"))
    indices = rng.choice(len(paths), clip_count, replace=False)
    clips = [condition(load_waveform(paths[index]), SAMPLE_RATE)[:_MAX_CLIP_SAMPLES] for index in indices]
    lengths = np.linspace(SAMPLE_RATE, 30 * SAMPLE_RATE, clip_count // 4).astype(int)
    long_clips = [np.resize(np.concatenate(clips), length - rng.integers(160)) for length in lengths]
    with ExitStack() as stack:
        sources = {"current": None, **({"release": release} if release else {}), "peer": None}
        sides = {name: stack.enter_context(_start_side(name, source)) for name, source in sources.items()}
        warm_up_clip = np.resize(clips[0], 2 * SAMPLE_RATE)
        for connection in sides.values():
            connection.send(("warm_up", [(warm_up_clip, warm_up_clip, "Some words.")]))
        for connection in sides.values():
            connection.recv()
        rows = _measure_dnsmos("DNSMOS, conditioned clips", sides, clips)
        if long_clips:
            rows += _measure_dnsmos("DNSMOS, clips of 1 to 30 s", sides, long_clips)
        return rows + _measure_gate(sides, clips)


@contextmanager
def _start_side(name: str, checkout: Path | None) -> Iterator[Connection]:
    """Run `perf.gate_runner`, with `checkout` as its `fpdiag` if there is one."""
    connection, child_connection = Pipe()
    environment = dict(os.environ)
    with TemporaryDirectory() as directory:
        if checkout:
            Path(directory, "fpdiag").symlink_to(checkout.resolve())
            environment["PYTHONPATH"] = directory
        descriptor = child_connection.fileno()
        command = [sys.executable, "-m", "perf.gate_runner", name, str(descriptor)]
        with subprocess.Popen(command, env=environment, pass_fds=[descriptor]), connection:
            child_connection.close()
            yield connection


def _call_side(connection: Connection, method: str, items: list[Any]) -> tuple[float, list[Any]]:
    time.sleep(1)  # the threads of the previous side spin for a while after their last task
    connection.send((method, items))
    return connection.recv()


def _time_sides(sides: Sides, method: str, items: list[Any]) -> tuple[dict[str, float], dict[str, Any]]:
    """Return each side's total seconds, and an array of its results."""
    seconds = dict.fromkeys(sides, 0.0)
    results: dict[str, list[Any]] = {name: [] for name in sides}
    turn_count = max(len(items) // (_CLIPS_PER_CORE * len(os.sched_getaffinity(0))), 2)
    for turn in range(turn_count):
        for name in list(sides)[:: -1 if turn % 2 else 1]:
            turn_seconds, turn_results = _call_side(sides[name], method, items[turn::turn_count])
            seconds[name] += turn_seconds
            results[name] += turn_results
    return seconds, {name: np.array(values, float) for name, values in results.items()}


def _create_ratios(work: str, peer: str, seconds: dict[str, float], note: str) -> list[Ratio]:
    titles = {"current": work, "release": f"{work}, release 0.1.0"}
    return [Ratio(titles[name], peer, seconds[name], seconds["peer"], note) for name in titles if name in seconds]


def _measure_dnsmos(work: str, sides: Sides, clips: list[Waveform]) -> list[Ratio]:
    seconds, scores = _time_sides(sides, "score_dnsmos", clips)
    max_difference = max(np.abs(values - scores["peer"]).max() for values in scores.values())
    assert max_difference < 1e-3, max_difference
    note = f"{len(clips)} clips; outputs within {max_difference:.0e}; speechmos always computes P.808 as well"
    return _create_ratios(work, "speechmos", seconds, note)


def _measure_gate(sides: Sides, clips: list[Waveform]) -> list[Ratio]:
    # The reference text is the recognizer's transcript of the clean clip, so the corpus needs none.
    texts = _call_side(sides["peer"], "transcribe_clips", clips)[1]
    variants = [(clip, perturb(clip, name), text) for clip, text, name in zip(clips, texts, cycle(CONDITIONS))]
    seconds, values = _time_sides(sides, "run_gate", variants)
    peer_dnsmos, peer_stoi, peer_wer = values["peer"].T
    for dnsmos, stoi, wer in (side_values.T for side_values in values.values()):
        assert np.nanmax(np.abs(dnsmos - peer_dnsmos)) < 1e-3
        assert np.nanmax(np.abs(stoi - peer_stoi)) < 1e-9
        # The gate normalizes text, which changes a rate but cannot add an error to an exact transcript.
        assert not (wer[peer_wer == 0] > 0).any()
    note = f"{len(variants)} variants, models loaded; STOI within 1e-9, DNSMOS within 1e-3"
    strict_seconds = _call_side(sides["current"], "run_strict_checks", variants)[0]
    return [
        *_create_ratios("The paper's gate", "speechmos, pystoi and a pipeline", seconds, note),
        Ratio("What the strict gate adds", None, strict_seconds, note=f"{len(variants)} variants"),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m perf.gate", description=__doc__.partition("\n")[0])
    parser.add_argument("--corpus", type=Path, required=True, help="a directory of English speech, as WAV or FLAC")
    parser.add_argument("--release", type=Path, help="a checkout of release 0.1.0, to time in the same run")
    parser.add_argument("--clips", type=int, default=CLIP_COUNT, help="clips per row")
    arguments = parser.parse_args()
    for row in measure(None, arguments.corpus, arguments.clips, arguments.release):
        print(row)
