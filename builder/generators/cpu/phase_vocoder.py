"""The source time-stretched by a phase vocoder, and then compressed back to its original duration."""

from pydantic import Field

from fpdiag.builder.generators.base import Request, Speech
from fpdiag.builder.generators.cpu.base import ANALYSIS_RATE, FFT_SIZE, HOP_LENGTH, CpuGenerator, load_source
from fpdiag.core.schemas.base import Record


class PhaseVocoder(CpuGenerator):
    kind = "time-scale resynthesis"
    keeps_speaker = True
    packages = ("torch", "torchaudio")

    class Settings(Record):
        stretch: float = Field(1.25, gt=1, le=4)

    def synthesize(self, request: Request) -> Speech:
        import torch
        from torchaudio.transforms import InverseSpectrogram, Spectrogram, TimeStretch

        samples = torch.from_numpy(load_source(request))
        stft = Spectrogram(FFT_SIZE, hop_length=HOP_LENGTH, power=None)
        for rate in (1 / self.settings.stretch, self.settings.stretch):
            spectrum = TimeStretch(HOP_LENGTH, FFT_SIZE // 2 + 1, rate)(stft(samples))
            samples = InverseSpectrogram(FFT_SIZE, hop_length=HOP_LENGTH)(spectrum)
        return Speech(samples.numpy(), ANALYSIS_RATE)
