"""The operator registry: parsing condition names and applying perturbations."""

import re
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from fpdiag.core.audio.waveform import Waveform, as_waveform, quantize
from fpdiag.core.errors import FpdiagError, make_unknown_name_error
from fpdiag.core.perturbations.channels import Mp3, Opus, Telephone
from fpdiag.core.perturbations.operators import (
    BandNotch,
    BitDepth,
    EnvelopeSmoothing,
    HighFrequencyDither,
    HighFrequencyNoise,
    NotchFilter,
    Perturbation,
    PhaseNoise,
    PhasePerturbation,
)
from fpdiag.core.perturbations.plugins import is_plugin, load_operator_class

OPERATORS: dict[str, type[Perturbation]] = {
    operator_class.model_fields["operator"].default: operator_class
    for operator_class in (
        PhasePerturbation,
        HighFrequencyDither,
        EnvelopeSmoothing,
        BitDepth,
        BandNotch,
        PhaseNoise,
        HighFrequencyNoise,
        NotchFilter,
        Mp3,
        Opus,
        Telephone,
    )
}
PAPER_CONDITIONS = ("pp-0.2", "pp-0.4", "hd-20", "hd-10", "es-5", "es-10", "bd-10", "bd-8", "bn-40", "bn-20")
AUDIBLE_CONDITION = "es-10"  # detected in the paper's listening test
TRANSPARENT_CONDITIONS = tuple(name for name in PAPER_CONDITIONS if name != AUDIBLE_CONDITION)
CHANNEL_CONDITIONS = ("mp3-32", "opus-16", "phone")

_MAX_PEAK = 2.0  # decoders and resamplers overshoot full scale slightly


def parse_condition(name: str) -> Perturbation:
    """Parse a condition name.

    Args:
        name: An operator and its strength, such as "bd-10", or an operator that has no strength, such as "phone".
            The operator may be a plug-in, as in "ops.py:Tilt-3" or "module:Tilt-3", whose code is then imported.

    Returns:
        The perturbation. Its `name` is the canonical name of the condition.

    Raises:
        FpdiagError: If the operator is unknown or not a valid plug-in, or the strength is missing, unexpected or out
            of range.
    """
    operator, strength = split_condition(name)
    if is_plugin(operator):
        operator_class = load_operator_class(operator, OPERATORS)
    elif operator in OPERATORS:
        operator_class = OPERATORS[operator]
    else:
        raise make_unknown_name_error("condition", name, PAPER_CONDITIONS + CHANNEL_CONDITIONS)
    fields = [field for field in operator_class.model_fields if field != "operator"]
    if strength is not None and not fields:
        raise FpdiagError(f"The condition {operator!r} has no strength. Write {operator!r}, not {name!r}.")
    if fields and not re.fullmatch(r"[0-9]*\.?[0-9]+", strength or ""):
        raise FpdiagError(f"The condition {name!r} needs a number after '{operator}-': its {fields[0]}.")
    return operator_class.parse(dict.fromkeys(fields, strength), f"The condition {name!r}")


def split_condition(name: str) -> tuple[str, str | None]:
    """Return the operator or plug-in of a condition name, and the text of its strength. No code is imported."""
    module, colon, rest = name.strip().rpartition(":")
    operator, dash, strength = rest.partition("-")
    return f"{module}:{operator}" if colon else operator.lower(), strength if dash else None


def load_perturbation(data: Mapping[str, object]) -> Perturbation:
    """Return the built-in perturbation that `model_dump` serialized as `data`."""
    operator = str(data.get("operator"))
    if operator not in OPERATORS:
        raise make_unknown_name_error("operator", operator, OPERATORS)
    return OPERATORS[operator].parse(dict(data), f"The perturbation {dict(data)}")


def perturb(waveform: ArrayLike, perturbation: str | Perturbation, seed: int = 0, bits: int = 16) -> Waveform:
    """Apply a perturbation to a waveform.

    Args:
        waveform: Mono samples at 16 kHz, as integer PCM or as floats with a full scale of 1.
        perturbation: A condition name, such as "bd-10", or a `Perturbation`.
        seed: The non-negative seed of the operator's noise.
        bits: The bit depth to which the result is rounded.

    Returns:
        Float32 samples with the length and alignment of `waveform`, exactly as FLAC would store them.

    Raises:
        FpdiagError: If the name or `seed` is invalid, or the audio is not mono, empty, non-finite or peaks above 2,
            or the operator fails or returns another length or non-finite samples.
    """
    if isinstance(perturbation, str):
        perturbation = parse_condition(perturbation)
    if seed < 0:
        raise FpdiagError(f"The seed must be 0 or more, not {seed}.")
    samples = validate_full_scale(waveform).astype(np.float64)
    try:
        perturbed = np.asarray(perturbation.apply(samples, np.random.default_rng(seed)), np.float32)
    except Exception as error:  # plug-in code can raise any exception
        raise FpdiagError(f"The condition {perturbation.name} failed: {error!r}") from error
    if perturbed.shape != samples.shape or not np.isfinite(perturbed).all():
        problem = "NaN or infinity" if perturbed.shape == samples.shape else f"shape {perturbed.shape}"
        raise FpdiagError(
            f"The condition {perturbation.name} returned {problem}. `apply` must return {len(samples)} finite samples."
        )
    return quantize(perturbed, bits)


def validate_full_scale(samples: ArrayLike) -> Waveform:
    """Return `samples` as a waveform; raise if their full scale is not 1. Bit depth and DNSMOS depend on level."""
    waveform = as_waveform(samples)
    if (peak := np.abs(waveform).max()) > _MAX_PEAK:
        raise FpdiagError(f"The samples reach {peak:,.1f}, and full scale is 1. Scale them down first.")
    return waveform
