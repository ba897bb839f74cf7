"""The base class of the generators that run in Praat."""

from abc import abstractmethod
from typing import Any

import numpy as np

from fpdiag.builder.generators.base import Rejected, Request, Speech
from fpdiag.builder.generators.cpu.base import ANALYSIS_RATE, CpuGenerator, load_source

PITCH_FLOOR, PITCH_CEILING = 75, 600

# Praat draws Gaussian values in pairs, and seeding does not clear the cached second value. If a draw advances the
# uniform stream, it started a new pair, so a second draw is needed to empty the cache.
_SEED_SCRIPT = """
random_initializeWithSeedUnsafelyButPredictably(1)
first_uniform = randomUniform(0, 1)
random_initializeWithSeedUnsafelyButPredictably(1)
discarded = randomGauss(0, 1)
if randomUniform(0, 1) <> first_uniform
    discarded = randomGauss(0, 1)
endif
random_initializeWithSeedUnsafelyButPredictably({seed})
"""


class PraatGenerator(CpuGenerator):
    keeps_speaker = True
    packages = ("praat-parselmouth",)
    extra = "gpl"

    @abstractmethod
    def resynthesize(self, sound: Any, request: Request) -> tuple[Any, str | None]:
        """Return the resynthesized `parselmouth.Sound` and the prosody setting that was applied."""

    def synthesize(self, request: Request) -> Speech:
        import parselmouth

        parselmouth.praat.run(_SEED_SCRIPT.format(seed=request.seed))
        try:
            sound, prompt = self.resynthesize(parselmouth.Sound(load_source(request), ANALYSIS_RATE), request)
        except parselmouth.PraatError:
            raise Rejected("no pitch found") from None
        return Speech(sound.values[0].astype(np.float32), round(sound.sampling_frequency), prompt=prompt)
