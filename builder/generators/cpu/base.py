"""The base class, audio helpers and prosody presets of the CPU generators."""

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fpdiag.builder.generators.base import Generator, Request, TransientGeneratorError
from fpdiag.core.audio.files import read_audio
from fpdiag.core.audio.waveform import Waveform, resample
from fpdiag.core.schemas.license import Licence

# Above 16 kHz, so that copy synthesis passes through the same resampler as every other generator.
ANALYSIS_RATE = 22_050
FFT_SIZE, HOP_LENGTH = 1024, 256
_WORKER_TIMEOUT_SECONDS = 120


class CpuGenerator(Generator):
    evidence = "real engine, on real speech"
    licence = Licence(name="No terms on the audio", terms="permissive")
    trained_on_vctk: bool | None = False


def load_source(request: Request, rate: int = ANALYSIS_RATE) -> Waveform:
    return resample(*read_audio(request.source.path), rate)


def strip_markup(text: str) -> str:
    """Remove the brackets of `<tags>` and `[[phonemes]]`, which TTS engines would interpret as commands."""
    return re.sub(r"[<>\[\]]", " ", text)


def decode_pcm16(data: bytes) -> Waveform:
    return np.frombuffer(data, "<i2") / np.float32(32768)


def run_worker_script(script_name: str, *arguments: object, data: bytes) -> Waveform:
    """Run a script in a new process with `data` as its stdin, and decode its stdout as 16-bit PCM.

    This isolates engines whose C library has global state that cannot be reset.
    """
    script_path = Path(__file__).parents[1] / "workers" / f"{script_name}.py"
    command = [sys.executable, "-P", str(script_path), *map(str, arguments)]
    try:
        pcm = subprocess.check_output(command, input=data, stderr=subprocess.PIPE, timeout=_WORKER_TIMEOUT_SECONDS)
    except subprocess.SubprocessError as error:
        raise TransientGeneratorError("hung" if isinstance(error, subprocess.TimeoutExpired) else "crashed") from None
    return decode_pcm16(pcm)


class Prosody(NamedTuple):
    pitch: float = 1.0
    range: float = 1.0
    rate: float = 1.0


PROSODY = {
    None: Prosody(),
    "neutral": Prosody(),
    "happy": Prosody(pitch=1.2, range=1.5, rate=1.1),
    "sad": Prosody(pitch=0.9, range=0.5, rate=0.8),
    "angry": Prosody(pitch=1.1, range=1.8, rate=1.2),
}
