import shutil

import pytest
from datasets import load_dataset

from fpdiag.builder import build, plan_build
from fpdiag.builder.planning.plan import SYNTHESIZED_CONFIGS
from fpdiag.core import FpdiagError, open_dataset
from fpdiag.core.schemas.manifest import EMOTIONS
from support.corpora import make_vctk, write_audio

NAMES = [f"stand-in-{index}" for index in range(10)]
VARIANTS = ["", "__seed-0", *(f"__{emotion}-0" for emotion in EMOTIONS)]


def format_generator_spec(name, settings=""):
    return f'{{ name = "{name}", use = "folder", settings = {{ origin = "tones", stand_in = true{settings} }} }}'


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    """Write a reduced `vctk10` recipe whose generators are directories of tones."""
    directory = tmp_path_factory.mktemp("study")
    corpus = make_vctk(directory / "corpus", ["p236", "p311"], 3)
    for index, name in enumerate([*NAMES, "stand-in-unknown"]):
        for path in corpus.rglob("*.txt"):
            for variant in VARIANTS:
                write_audio(directory / name / path.parent.name / f"{path.stem}{variant}.wav", 0.5 + index / 50, 24000)
    generators = [format_generator_spec(name, ', emotion_control = "prompt"' * (name in NAMES[:2])) for name in NAMES]
    (directory / "small.toml").write_text(f"""
        name = "small"
        extends = "vctk10"
        generators = [{", ".join(generators)}]
        unknown = [{format_generator_spec("stand-in-unknown")}]
        conditions = ["hf-30", "opus-16"]
        splits = {{ train = 1, test = 1, test_ood = 1, speakers = ["p236", "p311"] }}
        checks = {{ max_extra_wer = false }}
        gate = {{ recogniser = false }}
        reseed = {{ seeds = 1 }}
        emotion = {{ repeats = 1, recogniser = false }}
    """)
    sections = "".join(f'[generators.{name}]\nfolder = "{name}"\n' for name in [*NAMES, "stand-in-unknown"])
    (directory / "machine.toml").write_text("workers = 1\n" + sections)
    return directory


def get_build_arguments(directory):
    return {
        "recipe": directory / "small.toml",
        "corpus": directory / "corpus",
        "out": directory,
        "machine": directory / "machine.toml",
    }


def test_every_config_of_a_small_vctk10_loads_and_is_labeled_as_a_stand_in(project_directory, tmp_path):
    planned_counts = plan_build(**get_build_arguments(project_directory)).clips
    result = build(**get_build_arguments(project_directory))
    assert planned_counts.keys() == {*SYNTHESIZED_CONFIGS, "reference", "hf-30", "opus-16"}
    for config, clip_count in planned_counts.items():
        splits = load_dataset(str(result.path), config, cache_dir=tmp_path)
        assert sum(map(len, splits.values())) == clip_count
    assert "These generators are stand-ins" in (result.path / "README.md").read_text()
    assert result.manifest.licence.terms == "private"
    rows = open_dataset(result.path).table("emotion", "test_ood").to_pylist()
    assert {(row["seed"], row["recognised_emotion"], row["native_rate"]) for row in rows} == {(None, None, 24000)}


def test_dataset_with_only_a_test_split_has_its_emotion_config_there(project_directory, tmp_path):
    (recipe := tmp_path / "test-only.toml").write_text(f"""
        name = "test-only"
        extends = '{project_directory / "small.toml"}'
        conditions = []
        splits = {{ train = 0, test_ood = 0 }}
    """)
    result = build(**get_build_arguments(project_directory) | {"recipe": recipe, "out": tmp_path}, only=["emotion"])
    assert [str(split_id) for split_id in result.manifest.tracks["emotion"]] == ["emotion/test"]
    assert len(open_dataset(result.path).table("emotion", result.manifest.emotion_split)) == 2 * 4


def test_missing_and_duplicate_files_stop_the_build_before_synthesis(project_directory, tmp_path):
    directory = shutil.copytree(
        project_directory, tmp_path / "copy", ignore=shutil.ignore_patterns("fpdiag", ".fpdiag-cache")
    )
    shutil.rmtree(directory / "stand-in-3" / "p311")
    shutil.copytree(directory / "stand-in-4" / "p236", directory / "stand-in-4" / "again")
    with pytest.raises(FpdiagError, match=r"(?s)stand-in-3: .* no audio file for p311_.*stand-in-4: .* several files"):
        build(**get_build_arguments(directory))
    assert not (directory / ".fpdiag-cache").exists()


def test_truncated_and_unreadable_files_are_rejected_and_listed(tmp_path):
    corpus = make_vctk(tmp_path / "corpus", ["p236"], 40)
    stems = sorted(path.stem for path in corpus.rglob("*.txt"))
    for index, name in enumerate(NAMES[:2]):
        for stem in stems:
            write_audio(tmp_path / name / f"{stem}.wav", 0.5 + index / 50, 24000)
    truncated_path = tmp_path / NAMES[0] / f"{stems[0]}.wav"
    truncated_path.write_bytes(truncated_path.read_bytes()[:12000])
    unreadable_path = tmp_path / NAMES[1] / f"{stems[1]}.wav"
    unreadable_path.unlink()
    unreadable_path.symlink_to(unreadable_path.name)  # unlike mode 000, a symlink loop is an OSError for root too
    (tmp_path / "small.toml").write_text(f"""
        name = "small"
        corpus = {{ kind = "vctk" }}
        generators = [{", ".join(map(format_generator_spec, NAMES[:2]))}]
        splits = {{ train = 20, test = 20, test_ood = 0, exact = true }}
    """)
    sections = "".join(f'[generators.{name}]\nfolder = "{name}"\n' for name in NAMES[:2])
    (tmp_path / "machine.toml").write_text("workers = 1\n" + sections)
    dropped = build(**get_build_arguments(tmp_path)).manifest.dropped
    assert {(entry.utterance, entry.generator, entry.reason) for entry in dropped} == {
        (stems[0], NAMES[0], "truncated"),
        (stems[1], NAMES[1], "unreadable"),
    }
