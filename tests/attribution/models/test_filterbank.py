import pytest
import torch
from transformers import SeamlessM4TFeatureExtractor

from fpdiag.attribution.models.filterbank import compute_filterbank
from fpdiag.core.perturbations.registry import perturb
from support.recognizers import make_syllables


@pytest.mark.parametrize("length", [1600, 16_000, 16_160, 16_321])  # even and odd numbers of frames
def test_filterbank_equals_the_transformers_extractor(length):
    clip = make_syllables(1.1)[:length]
    with_silence = clip.copy()
    with_silence[: length // 2] = 0
    clips = [clip, clip / 1000, with_silence, perturb(make_syllables(1.1), "phone")[:length]]
    expected = SeamlessM4TFeatureExtractor()(clips, sampling_rate=16_000, pad_to_multiple_of=None, return_tensors="pt")
    actual = compute_filterbank(torch.stack([torch.from_numpy(clip) for clip in clips]))
    torch.testing.assert_close(actual, expected["input_features"], atol=2e-5, rtol=0)


def test_filterbank_stays_on_the_device_of_its_input():
    features = compute_filterbank(torch.empty(2, 16_000, device="meta"))
    assert (features.device.type, features.dtype, features.shape) == ("meta", torch.float32, (2, 49, 160))
