"""Praat's pitch-synchronous overlap-add, with a small formant shift so that it always resynthesizes."""

from typing import Any

from pydantic import Field

from fpdiag.builder.generators.base import Request
from fpdiag.builder.generators.cpu.base import PROSODY
from fpdiag.builder.generators.cpu.praat import PITCH_CEILING, PITCH_FLOOR, PraatGenerator
from fpdiag.core.schemas.base import Record


class Psola(PraatGenerator):
    kind = "voice modification"
    emotion_control = "prosody"

    class Settings(Record):
        formant_shift: float = Field(1.1, ge=0.5, le=2)

    def resynthesize(self, sound: Any, request: Request) -> tuple[Any, str | None]:
        from parselmouth.praat import call

        pitch, pitch_range, rate = PROSODY[request.emotion]
        shift = self.settings.formant_shift
        modified_sound = call(sound, "Change speaker", PITCH_FLOOR, PITCH_CEILING, shift, pitch, pitch_range, 1 / rate)
        return modified_sound, request.emotion and f"pitch x{pitch}, range x{pitch_range}, rate x{rate}"
