import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

from fpdiag.core.audio.waveform import SAMPLE_RATE, compute_rms_db, decode_flac, encode_flac
from fpdiag.core.errors import FpdiagError
from fpdiag.core.perturbations.registry import (
    CHANNEL_CONDITIONS,
    OPERATORS,
    PAPER_CONDITIONS,
    load_perturbation,
    parse_condition,
    perturb,
)

CONDITIONS = (*PAPER_CONDITIONS, "pn-0.6", "hf-30", "nf-10", *CHANNEL_CONDITIONS)
NOISE = np.random.default_rng(0).normal(0, 0.05, 2 * SAMPLE_RATE).astype(np.float32)


def make_tone(hertz):
    return (0.1 * np.sin(2 * np.pi * hertz * np.arange(SAMPLE_RATE) / SAMPLE_RATE)).astype(np.float32)


def measure_gain_db(hertz, condition):
    middle = slice(2000, -2000)
    return compute_rms_db(perturb(make_tone(hertz), condition)[middle]) - compute_rms_db(make_tone(hertz)[middle])


def test_every_operator_is_among_the_tested_conditions():
    assert {parse_condition(name).operator for name in CONDITIONS} == set(OPERATORS)


@pytest.mark.parametrize("name", [*CONDITIONS, "pn-0.00001", "hf-12.5", "hf-0", "mp3-160", "opus-6"])
def test_names_and_records_round_trip(name):
    perturbation = parse_condition(name)
    assert perturbation.name == name
    assert load_perturbation(perturbation.model_dump(mode="json")) == perturbation
    assert perturbation.channel == name.startswith(("mp3", "opus", "phone"))


def test_a_name_has_one_canonical_form():
    assert [parse_condition(name).name for name in (" BD-10", "pn-.30", "hf-40.0")] == ["bd-10", "pn-0.3", "hf-40"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("bd10", "Did you mean 'bd-10'"),
        ("bd", "needs a number"),
        ("pn-nan", "needs a number"),
        ("pn-0,3", "needs a number"),
        ("bd-10.5", "integer"),
        ("bd-17", "16"),
        ("mp3-33", "8, 16, 24, 32"),
        ("phone-8", "no strength"),
    ],
)
def test_an_invalid_name_is_rejected_with_the_cause(name, cause):
    with pytest.raises(FpdiagError, match=cause):
        parse_condition(name)


@pytest.mark.parametrize("name", CONDITIONS)
@given(length=st.integers(1, 3000), level=st.sampled_from([0, 1, 8]), bits=st.sampled_from([16, 24]))
def test_any_clip_keeps_its_length_and_is_stored_exactly(name, length, level, bits):
    perturbed = perturb(np.clip(NOISE[:length] * level, -1, 1), name, bits=bits)
    assert perturbed.shape == (length,)
    assert perturbed.dtype == np.float32
    assert np.array_equal(decode_flac(encode_flac(perturbed, bits)), perturbed)


@pytest.mark.parametrize("name", [*CONDITIONS, "mp3-8", "mp3-40", "mp3-128"])
def test_alignment_is_preserved(name):
    assert scipy.signal.correlate(perturb(NOISE, name), NOISE).argmax() == len(NOISE) - 1


@pytest.mark.parametrize("name", CONDITIONS)
def test_only_the_seed_determines_the_noise(name):
    first, repeated, other = (perturb(NOISE, name, seed) for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert np.array_equal(first, other) != name.startswith(("pp", "hd", "bd", "bn", "pn", "hf"))


def test_phase_noise_shrinks_the_coherent_part_as_its_sigma_predicts():
    assert perturb(NOISE, "pn-0.6") @ NOISE / (NOISE @ NOISE) == pytest.approx(np.exp(-(0.6**2) / 2), abs=0.01)


def test_high_frequency_noise_has_its_snr_and_band():
    added = perturb(NOISE, "hf-30") - NOISE
    power = np.abs(np.fft.rfft(added)) ** 2
    assert compute_rms_db(NOISE) - compute_rms_db(added) == pytest.approx(30, abs=0.01)
    assert power[np.fft.rfftfreq(len(added), 1 / SAMPLE_RATE) <= 6000].sum() < 1e-4 * power.sum()


def test_smoothing_flattens_a_spectral_peak():
    assert measure_gain_db(1000, "es-10") < measure_gain_db(1000, "es-3") < -1


def test_bit_depth_has_its_step_and_the_noise_of_triangular_dither():
    perturbed, step = perturb(NOISE, "bd-10"), 2**-9
    assert not (perturbed % step).any()
    assert np.var(perturbed - NOISE) == pytest.approx(step**2 / 4, rel=0.03)


def test_notches_are_narrow_and_at_their_frequencies():
    assert max(measure_gain_db(hertz, "nf-30") for hertz in (2000, 4000, 6000)) < -40
    assert measure_gain_db(3000, "nf-30") > -0.1
    assert measure_gain_db(2100, "nf-10") < measure_gain_db(2100, "nf-30") - 3


def test_the_telephone_passes_only_its_band():
    assert abs(measure_gain_db(1000, "phone")) < 0.2
    assert max(measure_gain_db(100, "phone"), measure_gain_db(5000, "phone")) < -40


@pytest.mark.parametrize("name", ["mp3-8", "mp3-32", "mp3-56", "mp3-160", "opus-16", "opus-64"])
def test_codec_bitrate_matches_the_condition_name(name):
    codec = parse_condition(name)
    kbps = len(codec.encode(np.tile(NOISE, 3))) * 8 / 6000
    assert kbps == pytest.approx(codec.kbps, rel=0.04 if codec.operator == "mp3" else 0.25)


@pytest.mark.parametrize("samples", [[], [np.nan], np.zeros((2, 800)), np.ones(800, np.int64), NOISE * 32768])
def test_invalid_samples_are_rejected(samples):
    with pytest.raises(FpdiagError):
        perturb(samples, "bd-10")
