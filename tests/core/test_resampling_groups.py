import pyarrow as pa

from fpdiag.core.dataset import open_dataset
from fpdiag.core.resampling_groups import get_resampling_groups
from support.imported_datasets import make_imported_dataset


def test_group_is_the_utterance_else_the_speaker_else_the_clip():
    rows = pa.table({"id": ["a", "b", "c"], "utterance": ["u", None, None], "speaker": ["s", "s", None]})
    assert get_resampling_groups(rows).to_pylist() == ["u", "speaker:s", "clip:c"]


def test_perturbed_row_has_the_group_of_its_source(tmp_path):
    dataset = open_dataset(make_imported_dataset(tmp_path, speakers=False, sample=2, train=2, test=3))
    clean, perturbed = (get_resampling_groups(dataset.table(name, "test")).to_pylist() for name in ("default", "bd-10"))
    assert len(set(clean)) == len(clean) == 15
    assert len(perturbed) == dataset.manifest.condition_sample == 6
    assert set(perturbed) < set(clean)
