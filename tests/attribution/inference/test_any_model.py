import json
import shutil
import threading
from functools import partial

import numpy as np
import pytest
import soxr
import torch
from safetensors.torch import load_file
from transformers import pipeline

from fpdiag.attribution.inference.attributor import load_attributor
from fpdiag.attribution.inference.batch import score_clips, score_encoded_clips
from fpdiag.attribution.metadata import read_model_metadata
from fpdiag.core.audio.waveform import encode_flac
from fpdiag.core.dataset import Clip, open_dataset
from fpdiag.core.errors import FpdiagError
from fpdiag.core.inference.model_files import fetch_model
from fpdiag.core.runtime.options import RuntimeOptions
from support.datasets import LABELS, make_voiced_signal
from support.models import save_classifier


@pytest.fixture
def classifier(tmp_path):
    return save_classifier(tmp_path / "external")


def test_scoring_disables_and_restores_tf32(classifier):
    def get_precisions():
        cudnn = torch.backends.cudnn
        return cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision, torch.backends.cuda.matmul.fp32_precision

    attributor, before, during = load_attributor(classifier), get_precisions(), []
    attributor.model.register_forward_hook(lambda *_: during.append(get_precisions()))
    attributor.predict([make_voiced_signal(0)])
    assert during == [("ieee",) * 3]
    assert get_precisions() == before != during[0]


def edit_config(directory, **changes):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("rate", [8000, 16000, 48000])
def test_audio_is_resampled_to_the_classifier_rate(tmp_path, rate):
    directory, clip = save_classifier(tmp_path, rate=rate), make_voiced_signal(0, 2)
    outputs = pipeline("audio-classification", model=str(directory))(soxr.resample(clip, 16000, rate), top_k=None)
    attributor = load_attributor(directory)
    probabilities, unknown = attributor.score([clip])
    assert dict(zip(attributor.labels, probabilities[0], strict=True)) == pytest.approx(
        {item["label"]: item["score"] for item in outputs}, abs=1e-5
    )
    assert (unknown, attributor.conditioning, attributor.record.augmentation) == (None, None, None)


def test_scores_are_independent_of_order_and_workers(classifier, toy_dataset):
    clips = list(open_dataset(toy_dataset).read_clips("default", "test"))
    attributor = load_attributor(classifier)
    expected = np.concatenate([attributor.predict([clip.decode()]) for clip in clips])
    assert expected.std(axis=0).min() > 1e-3
    reversed_result = attributor.predict([clip.decode() for clip in clips[::-1]])
    np.testing.assert_allclose(reversed_result[::-1], expected, atol=1e-5)
    rows = {row_id: row for row_id, *row in score_clips(fetch_model(classifier), clips, RuntimeOptions("cpu", 1))}
    probabilities, unknown = zip(*(rows[clip.id] for clip in clips), strict=True)
    assert (len(rows), set(unknown)) == (len(clips), {None})
    np.testing.assert_allclose(probabilities, expected, atol=1e-5)


@pytest.mark.parametrize("arch", [None, "w2vbert-mlp"])
def test_replicas_agree_with_one_clip_scoring_and_restore_the_thread_count(trained, classifier, arch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    attributor = load_attributor(trained(arch).folder if arch else classifier, device="cpu")
    clips = [make_voiced_signal(seed)[: 8000 + 320 * (seed % 4)] for seed in range(8)]
    expected = [attributor.score_clips([clip], apply_conditioning=False)[0] for clip in clips]
    attributor.scorer.max_batch_samples = 18_000
    thread_ids = set()
    next(attributor.model.children() if arch is None else iter([attributor.model.head])).register_forward_hook(
        lambda *_: thread_ids.add(threading.get_ident())
    )
    for actual, single in zip(attributor.score_clips(clips, apply_conditioning=False), expected, strict=True):
        np.testing.assert_allclose(actual.probabilities, single.probabilities, atol=1e-4)
        assert actual.unknown_score == (pytest.approx(single.unknown_score, rel=1e-3) if arch else None)
        assert actual.embedding == (pytest.approx(single.embedding, abs=1e-3) if arch else None)
    assert thread_ids - {threading.get_ident()}
    assert (torch.get_num_threads(), attributor.scorer.backend.supports_batches) == (2, True)


def test_labels_are_ordered_by_index(classifier):
    edit_config(classifier, id2label={"2": "c", "0": "a", "1": "b"})
    assert read_model_metadata(fetch_model(classifier)).labels == ["a", "b", "c"]


@pytest.mark.parametrize("labels", [{"0": "a", "1": "a", "2": "b"}, {"1": "a", "2": "b", "3": "c"}, ["a", "b"]])
def test_invalid_labels_are_rejected(classifier, labels):
    edit_config(classifier, id2label=labels)
    with pytest.raises(FpdiagError, match="label"):
        load_attributor(classifier)


def test_pickles_are_read_only_when_allowed(classifier):
    expected = load_attributor(classifier).predict([make_voiced_signal(0)])
    torch.save(load_file(classifier / "model.safetensors"), classifier / "pytorch_model.bin")
    (classifier / "model.safetensors").unlink()
    with pytest.raises(FpdiagError, match="allow pickles"):
        load_attributor(classifier)
    np.testing.assert_allclose(
        load_attributor(classifier, allow_pickle=True).predict([make_voiced_signal(0)]), expected, atol=1e-6
    )


def test_remote_code_does_not_run_by_default(trained, tmp_path):
    directory = shutil.copytree(trained("residual").folder, tmp_path / "model")
    (directory / "residual.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert load_attributor(directory).labels == LABELS  # the installed class is used
    edit_config(directory, model_type="someone-elses")
    with pytest.raises(FpdiagError, match="trust remote code"):
        load_attributor(directory)
    assert not (tmp_path / "ran").exists()


def test_newer_model_format_is_rejected(trained, tmp_path):
    directory = shutil.copytree(trained("residual").folder, tmp_path / "model")
    edit_config(directory, fpdiag={"format": 3})
    with pytest.raises(FpdiagError, match="Upgrade fpdiag"):
        read_model_metadata(fetch_model(directory))


@pytest.mark.parametrize(
    ("waveform", "message"),
    [
        (np.zeros(0, np.float32), "empty"),
        (np.full(16000, np.nan, np.float32), "NaN"),
        (np.zeros((2, 16000), np.float32), "one channel"),
        (np.zeros(16000, np.int64), "PCM dtype"),
        (np.ones(3, np.float32), "failed on a clip of 0.0001875 s"),
        (np.ones(121 * 16000, np.float32), "the limit is 120 s"),
    ],
)
def test_invalid_waveforms_are_rejected(classifier, waveform, message):
    with pytest.raises(FpdiagError, match=message):
        load_attributor(classifier).predict([waveform])


@pytest.mark.parametrize("arch", ["shortcut", "residual", "w2vbert-mlp", "robust", "rawnet2", "wavlm-aasist"])
def test_scores_are_finite_for_one_sample_and_for_silence(trained, arch):
    clips = [np.ones(1, np.float32), np.zeros(500, np.float32)]
    probabilities = load_attributor(trained(arch).folder).predict(clips, apply_conditioning=False)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


@pytest.mark.parametrize("owner", ["fpdiag", "third party"])
def test_scores_are_equal_for_every_input_type(trained, classifier, owner):
    attributor = load_attributor(trained("residual").folder if owner == "fpdiag" else classifier)
    pcm = (make_voiced_signal(0) * 2**15).astype(np.int16)
    clip = pcm / np.float32(2**15)
    expected = attributor.predict([clip])
    forms = [clip, pcm, clip[None], clip[:, None], torch.from_numpy(clip)]
    for waveforms in [*forms, *([form] for form in forms), clip.tolist(), iter([clip])]:
        np.testing.assert_array_equal(attributor.predict(waveforms), expected)
    np.testing.assert_allclose(attributor.predict(np.stack([clip, clip])), np.tile(expected, (2, 1)), atol=1e-5)
    with pytest.raises(FpdiagError, match="one channel"):
        attributor.predict(np.column_stack([clip, clip]))


def test_evaluation_scores_rows_as_stored_and_predict_agrees_on_clean_ones(trained, toy_dataset):
    directory, dataset = trained("residual").folder, open_dataset(toy_dataset)
    attributor, clean = load_attributor(directory), list(dataset.read_clips("default", "test"))
    padded = [Clip("padded", encode_flac(np.pad(clean[0].decode(), 8000)))]
    by_id = {row_id: score for row_id, _, score in score_encoded_clips(attributor, clean + padded, prefetch=True)}
    scores = [by_id[clip.id] for clip in clean + padded]
    assert attributor.score(clip.decode() for clip in clean)[1] == pytest.approx(scores[:-1], rel=1e-4)
    assert attributor.score(padded[0].decode(), apply_conditioning=False)[1] == pytest.approx(scores[-1:], rel=1e-4)
    assert attributor.score(padded[0].decode())[1] != pytest.approx(scores[-1:], rel=0.1)
