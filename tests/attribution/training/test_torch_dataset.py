import pickle

import numpy as np
import pytest
from torch.utils.data import DataLoader

from fpdiag.attribution import AttributionDataset
from fpdiag.attribution.architectures import Options
from fpdiag.attribution.training.data import plan_examples, plan_reference_examples
from fpdiag.core import FpdiagError, open_dataset, perturb
from support.imported_datasets import make_imported_dataset


@pytest.fixture(autouse=True)
def isolate_datasets_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")


@pytest.fixture(scope="module")
def imported_dataset(tmp_path_factory):
    return open_dataset(make_imported_dataset(tmp_path_factory.mktemp("imported"), sample=1))


def test_items_are_the_examples_of_the_baselines(toy_dataset):
    dataset, options = open_dataset(toy_dataset), {"augmentation": ["bd-8"], "augmentation_share": 0.5}
    clips, examples = dict(dataset.waveforms("default", "train")), plan_examples(dataset, Options(**options))
    items = [
        item
        for split in ("train", "validation")
        for item in AttributionDataset(dataset, split, window_samples=None, **options)
    ]
    assert len(items) > len(clips)
    for item, example in zip(items, sorted(examples, key=lambda example: example.validation), strict=True):
        clip = clips[example.id]
        assert (item["id"], item["labels"]) == (example.id, example.label)
        assert np.array_equal(item["input_values"], perturb(clip, "bd-8", example.seed) if example.condition else clip)


def test_validation_of_an_imported_dataset_holds_out_speakers_of_every_class(imported_dataset):
    examples = [*plan_examples(imported_dataset, Options()), *plan_reference_examples(imported_dataset, Options())]
    validation = [example for example in examples if example.validation]
    assert {example.label for example in validation} == {0, 1, 2, 3}
    assert {item.speaker for item in validation}.isdisjoint(item.speaker for item in examples if not item.validation)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_pickled_copy_gives_equal_batches_in_a_worker(imported_dataset):
    dataset = AttributionDataset(imported_dataset, "test", config="unknown")
    loader = DataLoader(pickle.loads(pickle.dumps(dataset)), 6, num_workers=1, multiprocessing_context="fork")
    (batch,) = loader
    assert batch["labels"].tolist() == [-1] * 6
    for window, (_, clip) in zip(batch["input_values"], imported_dataset.waveforms("unknown", "test"), strict=True):
        assert np.array_equal(window, np.resize(clip, 64_600))


def test_only_train_is_cropped_at_random(imported_dataset):
    for split, is_random in {"train": True, "validation": False}.items():
        dataset = AttributionDataset(imported_dataset, split, window_samples=100)
        assert (len({dataset[0]["input_values"].numpy().tobytes() for _ in range(4)}) > 1) == is_random
    with pytest.raises(FpdiagError, match="not default/test"):
        AttributionDataset(imported_dataset, "test", augmentation="channel")
