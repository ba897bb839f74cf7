"""Praat's linear-prediction vocoder: pulse and noise excitation through the source's LPC filter."""

from typing import Any

from fpdiag.builder.generators.base import Request
from fpdiag.builder.generators.cpu.praat import PITCH_CEILING, PITCH_FLOOR, PraatGenerator


class Lpc(PraatGenerator):
    kind = "LPC vocoder"

    def resynthesize(self, sound: Any, request: Request) -> tuple[Any, str | None]:
        from parselmouth.praat import call

        return call(call(sound, "To Manipulation", 0.01, PITCH_FLOOR, PITCH_CEILING), "Get resynthesis (LPC)"), None
