"""The definitions of the paper's pp, hd and bn operators, and the paper's list of conditions."""

from typing import Literal

import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

from fpdiag.core.audio.waveform import SAMPLE_RATE
from fpdiag.core.perturbations import operators
from fpdiag.core.perturbations.registry import OPERATORS, PAPER_CONDITIONS, TRANSPARENT_CONDITIONS, parse_condition

NOISE = np.random.default_rng(0).normal(0, 0.05, 2 * SAMPLE_RATE)
SEEDS = st.integers(0, 2**32)


def apply_condition(name, samples, seed):
    return parse_condition(name).apply(samples, np.random.default_rng(seed))


def transform_spectrum(name, spectrum, seed):
    """Apply an STFT operator to `spectrum` itself, because resynthesis averages the noise of overlapping frames."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(operators, "_transform_spectrum", lambda samples, transform: transform(samples))
        return apply_condition(name, spectrum, seed)


def make_spectrum(frame_count):
    """257 bins, with a gain per frame that spans 60 dB."""
    real, imaginary = np.random.default_rng(1).standard_normal((2, 257, frame_count))
    return (real + 1j * imaginary) * np.logspace(-3, 0, frame_count)


def test_paper_conditions_and_transparent_subset():
    assert " ".join(PAPER_CONDITIONS) == "pp-0.2 pp-0.4 hd-20 hd-10 es-5 es-10 bd-10 bd-8 bn-40 bn-20"
    assert set(PAPER_CONDITIONS) - set(TRANSPARENT_CONDITIONS) == {"es-10"}


@given(sigma=st.sampled_from([0.2, 0.4, 3]), seed=SEEDS)
def test_pp_adds_uniform_phase_noise_and_preserves_magnitude(sigma, seed):
    spectrum = make_spectrum(100)
    ratio = transform_spectrum(f"pp-{sigma}", spectrum, seed) / spectrum
    np.testing.assert_allclose(np.abs(ratio), 1)
    quantiles = np.quantile(np.angle(ratio), [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(quantiles / sigma, [-1, -0.5, 0, 0.5, 1], atol=0.03)


@pytest.mark.parametrize("sigma", [0.2, 0.4, 2])
def test_pp_scales_the_coherent_component_by_sinc_sigma(sigma):
    gain = apply_condition(f"pp-{sigma}", NOISE, 0) @ NOISE / (NOISE @ NOISE)
    assert gain == pytest.approx(np.sin(sigma) / sigma, abs=0.005 * sigma)


@given(snr_db=st.sampled_from([0, 10, 20]), seed=SEEDS)
def test_hd_noise_is_circular_and_follows_each_frames_band_power(snr_db, seed):
    spectrum = make_spectrum(400)
    spectrum[:192] *= 100  # power below 6 kHz must not affect the noise level
    noise = transform_spectrum(f"hd-{snr_db}", spectrum, seed) - spectrum
    assert not noise[:192].any()
    assert noise[192:].all()  # bin 192 is exactly 6 kHz
    normalized = noise[192:] / np.sqrt(np.mean(np.abs(spectrum[192:]) ** 2, axis=0)) * 10 ** (snr_db / 20)
    for frames in np.split(normalized, 2, axis=1):
        assert [frames.real.var(), frames.imag.var()] == pytest.approx([0.5, 0.5], rel=0.07)


def test_hd_leaves_silence_and_low_frequencies_unchanged():
    samples = np.concatenate([NOISE, np.zeros(SAMPLE_RATE)])
    noise = apply_condition("hd-10", samples, 0) - samples
    assert not noise[len(NOISE) + 512 :].any()
    frequencies, power = scipy.signal.periodogram(noise, SAMPLE_RATE)
    assert power[frequencies < 5900].sum() < 1e-3 * power.sum()


def measure_notch(q, seed):
    """Return the center and the -3 dB width of the only stopband, in Hz."""
    gain = np.abs(np.fft.rfft(apply_condition(f"bn-{q}", scipy.signal.unit_impulse(4 * SAMPLE_RATE), seed)))
    assert gain.min() < 0.03
    assert gain.max() == pytest.approx(1)
    stopband = np.flatnonzero(gain < 0.5**0.5)
    assert (np.diff(stopband) == 1).all()
    return gain.argmin() / 4, len(stopband) / 4


@given(q=st.sampled_from([20, 40]), seed=SEEDS)
def test_bn_is_one_notch_with_a_width_of_center_over_q(q, seed):
    center, width = measure_notch(q, seed)
    assert 500 <= center <= 7500
    assert center / width == pytest.approx(q, rel=0.03)


def test_bn_centers_cover_the_band():
    centers = [measure_notch(20, seed)[0] for seed in range(40)]
    assert np.histogram(centers, 4, (500, 7500))[0].min() >= 4


@pytest.mark.parametrize("operator", OPERATORS)
def test_builtin_description_states_the_strength(operator):
    strength = {"phone": "", "mp3": "24", "opus": "24", "pp": "0.25", "pn": "0.25"}.get(operator, "13")
    description = parse_condition(f"{operator}-{strength}".rstrip("-")).description
    assert strength in description
    assert "operator" not in description


def test_default_description_names_the_operator_and_strength():
    class Clipping(operators.Perturbation):
        operator: Literal["clip"] = "clip"
        peak: float

        def apply(self, samples, rng):
            return np.clip(samples, -self.peak, self.peak)

    assert Clipping(peak=0.1).description == "the clip operator with peak 0.1"
