"""The source encoded and decoded by Codec 2, a sinusoidal vocoder at 8 kHz."""

from typing import Literal

import numpy as np

from fpdiag.builder.generators.base import Request, Speech
from fpdiag.builder.generators.cpu.base import CpuGenerator, load_source, run_worker_script
from fpdiag.core.schemas.base import Record

CODEC_RATE = 8000
_PEAK_AMPLITUDE = 16_000  # half of full scale: the decoder overshoots its input


class Codec2(CpuGenerator):
    kind = "speech codec"
    keeps_speaker = True
    packages = ("pycodec2",)
    extra = "lite"

    class Settings(Record):
        bitrate: Literal[1200, 1300, 1400, 1600, 2400, 3200] = 3200

    def synthesize(self, request: Request) -> Speech:
        source = load_source(request, CODEC_RATE)
        pcm = np.rint(source * (_PEAK_AMPLITUDE / np.abs(source).max())).astype("<i2")
        return Speech(run_worker_script("codec2_clip", self.settings.bitrate, data=pcm.tobytes()), CODEC_RATE)
