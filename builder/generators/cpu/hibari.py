"""hibari, a small neural synthesizer distilled from Kokoro, with the voice bundled in its wheel."""

from functools import cached_property
from typing import Any

from fpdiag.builder.generators.base import Request, Speech
from fpdiag.builder.generators.cpu.base import CpuGenerator, strip_markup
from fpdiag.core.inference.onnx_runtime import import_onnxruntime


class Hibari(CpuGenerator):
    kind = "neural TTS"
    keeps_speaker = False
    packages = ("hibari-tts", "onnxruntime")
    extra = "lite"
    trained_on_vctk = None

    @cached_property
    def engine(self) -> Any:
        import_onnxruntime()
        import hibari

        return hibari.Hibari(threads=1)

    def synthesize(self, request: Request) -> Speech:
        samples = self.engine(strip_markup(request.source.text), seed=request.seed)
        return Speech(samples, self.engine.sample_rate, self.engine.voice)
