"""The source of a plug-in operator."""

OPERATOR_PLUGIN = """
from __future__ import annotations

from fpdiag.core import Perturbation

SCALE = 1


class Hiss(Perturbation):
    operator: str = "hiss"
    level: float

    @property
    def description(self):
        return f"<b>white</b> noise at level {self.level:g}"

    def apply(self, samples, rng):
        return samples + SCALE * self.level * rng.standard_normal(len(samples))
"""
