"""Copy synthesis from an 80-band mel spectrogram, with the phase estimated by Griffin-Lim."""

from functools import cached_property
from typing import TYPE_CHECKING

from pydantic import Field

from fpdiag.builder.generators.base import Request, Speech
from fpdiag.builder.generators.cpu.base import ANALYSIS_RATE, FFT_SIZE, HOP_LENGTH, CpuGenerator, load_source
from fpdiag.core.schemas.base import Record

if TYPE_CHECKING:
    from torch import Tensor


class GriffinLim(CpuGenerator):
    kind = "mel vocoder"
    keeps_speaker = True
    packages = ("torch", "torchaudio")

    class Settings(Record):
        mels: int = Field(80, ge=20, le=128)
        iterations: int = Field(32, ge=1, le=1000)

    @cached_property
    def mel_projection(self) -> Tensor:
        """The matrix that projects a magnitude spectrum onto mel bands and back."""
        import torch
        from torchaudio.functional import melscale_fbanks

        filterbank = melscale_fbanks(FFT_SIZE // 2 + 1, 0, ANALYSIS_RATE / 2, self.settings.mels, ANALYSIS_RATE).T
        return torch.linalg.pinv(filterbank) @ filterbank

    def synthesize(self, request: Request) -> Speech:
        import torch
        from torchaudio.transforms import GriffinLim, Spectrogram

        source = torch.from_numpy(load_source(request))
        magnitude = (self.mel_projection @ Spectrogram(FFT_SIZE, hop_length=HOP_LENGTH, power=1)(source)).clamp(min=0)
        torch.manual_seed(request.seed)
        griffin_lim = GriffinLim(FFT_SIZE, self.settings.iterations, hop_length=HOP_LENGTH, power=1, length=len(source))
        return Speech(griffin_lim(magnitude).numpy(), ANALYSIS_RATE)
