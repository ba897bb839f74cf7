"""SVOX Pico, a parametric synthesizer."""

from typing import Literal

from fpdiag.builder.generators.base import Request, Speech
from fpdiag.builder.generators.cpu.base import PROSODY, CpuGenerator, decode_pcm16, strip_markup
from fpdiag.core.schemas.base import Record

PICO_RATE = 16_000
_VOLUME = 0.5  # the default volume clips


class Pico(CpuGenerator):
    kind = "parametric TTS"
    keeps_speaker = False
    packages = ("py-nanotts",)
    extra = "lite"
    emotion_control = "prosody"

    class Settings(Record):
        voice: Literal["en-US", "en-GB"] = "en-US"

    def synthesize(self, request: Request) -> Speech:
        from py_nanotts import NanoTTS

        pitch, _, rate = PROSODY[request.emotion]  # Pico has no range control
        text, voice = strip_markup(request.source.text), self.settings.voice
        pcm = NanoTTS().speak(text, voice, speed=rate, pitch=pitch, volume=_VOLUME)
        return Speech(decode_pcm16(pcm), PICO_RATE, voice, request.emotion and f"pitch x{pitch}, rate x{rate}")
