import pytest

from fpdiag.benchmark.scoring.labels import LabelMatch, read_label_map
from fpdiag.core.errors import FpdiagError

GENERATORS = ["hifigan", "gpt-sovits"]


def test_labels_match_by_name_and_not_by_position():
    assert LabelMatch(["GPT_SoVITS", "HiFi-GAN"], GENERATORS).apply([[0.9, 0.1]]).tolist() == [[0.1, 0.9]]


def test_accents_match_however_they_are_encoded():
    assert LabelMatch(["é", "hifigan"], GENERATORS, {"e\u0301": "gpt-sovits"}).generator_by_label["é"] == "gpt-sovits"


def test_label_map_merges_and_excludes_labels():
    match = LabelMatch(["v1", "v2", "gpt-sovits", "real"], GENERATORS, "v1=hifigan, V2=HiFiGAN, real=none")
    assert match.apply([[0.1, 0.2, 0.2, 0.5], [0, 0, 0, 1]]).ravel() == pytest.approx([0.6, 0.4, 0.5, 0.5])


@pytest.mark.parametrize(
    ("labels", "label_map", "cause"),
    [
        (["LABEL_0", "LABEL_1"], None, "No generator is called 'LABEL_0'"),
        (["hifigan", "a"], "a=hifigan", "no label for gpt-sovits"),
        (["hifigan", "a"], "a=melgan", "'melgan', which is no generator"),
        (GENERATORS, "typo=hifigan", "names 'typo'"),
    ],
)
def test_mismatch_error_lists_labels_generators_and_remedy(labels, label_map, cause):
    with pytest.raises(FpdiagError, match=cause) as raised:
        LabelMatch(labels, GENERATORS, label_map)
    assert all(text in str(raised.value) for text in (", ".join(labels), "hifigan, gpt-sovits", "--label-map"))


@pytest.mark.parametrize(
    ("name", "text"),
    [("map.json", '{"01": "hifigan", "NA": null}'), ("map.csv", "My map\n\nLabel;Generator\n01;hifigan\nNA;None\n")],
)
def test_label_map_files(tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-16")
    assert read_label_map(str(tmp_path / name)) == {"01": "hifigan", "NA": None}


def test_a_label_cannot_have_two_generators(tmp_path):
    (tmp_path / "map.json").write_text('{"a": "hifigan", "a": "melgan"}')
    with pytest.raises(FpdiagError, match="two generators"):
        read_label_map(tmp_path / "map.json")


@pytest.mark.parametrize("depth", [2, 2_000, 500_000])
def test_nested_label_map_is_refused(tmp_path, depth):
    (tmp_path / "map.json").write_text('{"a":' + "[" * depth + "]" * depth + "}")
    with pytest.raises(FpdiagError, match="no nesting"):
        read_label_map(tmp_path / "map.json")
