"""eSpeak NG, a formant synthesizer."""

from fpdiag.builder.generators.base import Request, Speech
from fpdiag.builder.generators.cpu.base import CpuGenerator, run_worker_script, strip_markup
from fpdiag.core.schemas.base import Record

ESPEAK_RATE = 22_050


class Espeak(CpuGenerator):
    kind = "formant TTS"
    keeps_speaker = False
    packages = ("espeakng-loader",)
    extra = "gpl"
    recognisable = False

    class Settings(Record):
        voice: str = "en-us"

    def synthesize(self, request: Request) -> Speech:
        text, voice = strip_markup(request.source.text), self.settings.voice
        samples = run_worker_script("espeak_clip", voice, request.seed, ESPEAK_RATE, data=text.encode())
        return Speech(samples, ESPEAK_RATE, voice)
