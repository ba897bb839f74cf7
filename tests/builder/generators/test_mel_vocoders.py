import pickle

import librosa
import numpy as np
import pytest
import torch
from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

from fpdiag.builder.generators.pretrained.hifigan import HifiGan
from fpdiag.builder.generators.pretrained.mel_networks import build_melgan
from fpdiag.builder.generators.pretrained.melgan import MelGan
from fpdiag.builder.machine import GeneratorSetup
from fpdiag.core.audio.files import read_audio
from fpdiag.core.audio.waveform import resample
from fpdiag.core.errors import FpdiagError
from fpdiag.core.filesystem import hash_file
from support.signals import make_request


def make_weight_norm_state(network):
    """Initialize `network` randomly, and return its state dict in weight norm form."""
    torch.manual_seed(0)
    state = {}
    for key, value in network.named_parameters():
        value.data.normal_(std=0.7 / value[0].numel() ** 0.5 if value.ndim > 1 else 0.01)
        if value.ndim > 1:
            kernel = value.data.flatten(2)
            state |= {f"{key}_v": 3 * kernel, f"{key}_g": kernel.norm(dim=(1, 2), keepdim=True)}
        else:
            state[key] = value.data
    return state


def compute_log_mel(path, max_frequency, log, offset):
    padded = np.pad(resample(*read_audio(path), 22_050), 384, mode="reflect")
    magnitude = np.sqrt(np.abs(librosa.stft(padded, n_fft=1024, hop_length=256, center=False)) ** 2 + offset)
    mel = librosa.filters.mel(sr=22_050, n_fft=1024, n_mels=80, fmax=max_frequency) @ magnitude
    return torch.from_numpy(log(np.maximum(mel, 1e-5)))[None]


def save_tiny_hifigan(path):
    sizes = {"upsample_rates": [8, 8, 2, 2], "upsample_kernel_sizes": [16, 16, 4, 4], "upsample_initial_channel": 32}
    network = SpeechT5HifiGan(SpeechT5HifiGanConfig(normalize_before=False, **sizes))
    state = make_weight_norm_state(network)
    torch.save({"generator": {key.replace("upsampler.", "ups."): value for key, value in state.items()}}, path)
    return lambda source: network(compute_log_mel(source, 8000, np.log, 1e-9).transpose(1, 2))


def save_tiny_melgan(path):
    network = build_melgan(32)
    torch.save({f"model.{key}": value for key, value in make_weight_norm_state(network).items()}, path)
    return lambda source: network(compute_log_mel(source, 11_025, np.log10, 0).unsqueeze(2))


def create_custom_vocoder(generator_class, path, **setup):
    return generator_class("vocoder", {"variant": "custom"}, GeneratorSetup(weights=path, **setup))


@pytest.mark.parametrize(("generator_class", "save"), [(HifiGan, save_tiny_hifigan), (MelGan, save_tiny_melgan)])
def test_output_matches_network_on_librosa_mel(tmp_path, generator_class, save):
    request, weights = make_request(tmp_path), tmp_path / "weights"
    expected = save(weights)(request.source.path).detach().flatten().numpy()
    generator = create_custom_vocoder(generator_class, weights)
    assert generator.provenance()["weights"]["sha256"] == hash_file(weights)
    speech = generator.synthesize(request)
    assert (speech.rate, len(speech.samples)) == (22_050, 22_050 // 256 * 256)
    np.testing.assert_allclose(speech.samples, expected, atol=0.01 * expected.std())
    other = generator.synthesize(make_request(tmp_path, pitch=200)).samples
    assert np.abs(other - expected).max() > 0.1 * expected.std()


@pytest.mark.parametrize(("generator_class", "save"), [(HifiGan, save_tiny_hifigan), (MelGan, save_tiny_melgan)])
def test_legacy_format_loads_without_allow_pickle(tmp_path, generator_class, save):
    request, current, legacy = make_request(tmp_path), tmp_path / "current", tmp_path / "legacy"
    save(current)
    torch.save(torch.load(current), legacy, _use_new_zipfile_serialization=False)
    expected = create_custom_vocoder(generator_class, current).synthesize(request).samples
    np.testing.assert_array_equal(create_custom_vocoder(generator_class, legacy).synthesize(request).samples, expected)


@pytest.mark.parametrize(("generator_class", "save"), [(HifiGan, save_tiny_hifigan), (MelGan, save_tiny_melgan)])
def test_chunked_synthesis_equals_one_pass(tmp_path, monkeypatch, generator_class, save):
    save(tmp_path / "weights")
    generator, request = create_custom_vocoder(generator_class, tmp_path / "weights"), make_request(tmp_path)
    expected = generator.synthesize(request).samples
    for chunk_frames in (17, 43):
        monkeypatch.setattr("fpdiag.builder.generators.pretrained.mel_networks._CHUNK_FRAMES", chunk_frames)
        np.testing.assert_allclose(generator.synthesize(request).samples, expected, atol=1e-4 * expected.std())


def test_legacy_file_with_other_objects_requires_allow_pickle(tmp_path):
    save_tiny_hifigan(path := tmp_path / "weights")
    torch.save(torch.load(path) | {"log_directory": tmp_path}, path, _use_new_zipfile_serialization=False)
    with pytest.raises(FpdiagError, match="tensor-only"):
        create_custom_vocoder(HifiGan, path).provenance()
    assert create_custom_vocoder(HifiGan, path, allow_pickle=True).provenance()["weights"]["sha256"] == hash_file(path)


def test_melgan_parameter_count_matches_paper():
    # Its paper gives 4.26 million.
    assert sum(parameter.numel() for parameter in build_melgan(512).parameters()) // 10_000 == 426


def test_checkpoint_of_other_width_is_rejected(tmp_path):
    save_tiny_hifigan(tmp_path / "weights")
    with pytest.raises(FpdiagError, match="variant 'VCTK_V2'"):
        HifiGan("hifigan", {"variant": "VCTK_V2"}, GeneratorSetup(weights=tmp_path / "weights")).provenance()


@pytest.mark.parametrize(
    ("generator_class", "save", "save_other"),
    [(HifiGan, save_tiny_hifigan, save_tiny_melgan), (MelGan, save_tiny_melgan, save_tiny_hifigan)],
)
def test_invalid_checkpoint_raises_without_executing_code(tmp_path, generator_class, save, save_other):
    class FileCreator:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    files = {name: tmp_path / name for name in ("cut", "other", "pickle", "empty", "page", "list")}
    files |= {name: tmp_path / name for name in ("legacy pickle", "legacy cut", "legacy header")}
    save(files["cut"])
    torch.save(torch.load(files["cut"]), files["legacy cut"], _use_new_zipfile_serialization=False)
    files["legacy cut"].write_bytes(files["legacy cut"].read_bytes()[:-100])
    torch.save({"generator": FileCreator()}, files["legacy pickle"], _use_new_zipfile_serialization=False)
    files["legacy header"].write_bytes(files["legacy cut"].read_bytes()[:15] + pickle.dumps(FileCreator()))
    files["cut"].write_bytes(files["cut"].read_bytes()[:5000])
    save_other(files["other"])
    torch.save({"generator": FileCreator()}, files["pickle"])
    torch.save([1, 2], files["list"])
    files["empty"].touch()
    files["page"].write_text("<!DOCTYPE html><title>Download quota exceeded</title>")
    for path in files.values():
        with pytest.raises(FpdiagError, match="Download it again"):
            create_custom_vocoder(generator_class, path).provenance()
    assert not (tmp_path / "ran").exists()
