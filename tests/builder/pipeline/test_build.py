import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import pytest

from fpdiag.benchmark import verify_dataset
from fpdiag.builder import build, plan_build
from fpdiag.core import FpdiagError, open_dataset
from fpdiag.core.audio.waveform import compute_rms_db
from fpdiag.core.filesystem import lock_output_directory
from support.corpora import format_hum_generator, make_vctk, write_audio, write_recipe

ALL_CONFIGS = {
    "top_level_toml": f"unknown = [{format_hum_generator('other', 3000)}]",
    "tables": "[reseed]\nutterances = 2\nseeds = 2\n[emotion]\nrepeats = 2\n",
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return make_vctk(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="module")
def initial_build(tmp_path_factory, corpus):
    out = tmp_path_factory.mktemp("first")
    return build(write_recipe(out, **ALL_CONFIGS), corpus, out, workers=2)


@pytest.fixture
def out(initial_build, tmp_path):
    """A copy of the initial build's output directory, including the cache."""
    return shutil.copytree(initial_build.path.parents[1], tmp_path / "out")


@pytest.fixture
def read_calls(tmp_path, monkeypatch):
    """A function that returns the logged `synthesize` calls as [generator, utterance id, variant]."""
    log = tmp_path / "calls"
    log.touch()
    monkeypatch.setenv("CALLS", str(log))
    return lambda: [line.split() for line in log.read_text().splitlines()]


def read_files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_rows_are_paired_conditioned_and_unique(initial_build):
    dataset = open_dataset(initial_build.path)
    assert list(initial_build.manifest.configs) == ["default", "reference", "unknown", "reseed", "emotion"]
    ids = [
        row_id
        for split_id in initial_build.manifest.split_ids
        for row_id in dataset.table(split_id.config, split_id.split)["id"].to_pylist()
    ]
    assert len(ids) == len(set(ids))
    for split in ("train", "test", "test_ood"):
        rows = dataset.table("default", split).to_pylist()
        utterances = dataset.table("reference", split)["utterance"].to_pylist()
        assert [(row["utterance"], row["generator"]) for row in rows] == [
            (utterance, name) for utterance in utterances for name in ("low", "high")
        ]
    for clip in dataset.read_clips("default", "train"):
        assert len(clip.decode()) % 320 == 0
        assert compute_rms_db(clip.decode()) == pytest.approx(-26, abs=0.01)
    assert set(dataset.table("unknown", "test")["unknown_generator"].to_pylist()) == {"other"}
    assert len(set(dataset.table("reseed", "test")["seed"].to_pylist())) == 8
    assert verify_dataset(initial_build.path) == []


def test_dataset_files_contain_no_local_paths(initial_build, corpus):
    for content in read_files(initial_build.path).values():
        assert str(initial_build.path.parents[2]).encode() not in content
        assert str(corpus).encode() not in content


def test_a_build_killed_midway_resumes_to_the_same_bytes_on_one_worker(initial_build, corpus, tmp_path, read_calls):
    recipe = write_recipe(tmp_path, **ALL_CONFIGS)
    command = [sys.executable, "-m", "fpdiag.cli", "build", recipe, "--corpus", corpus, "--out", tmp_path]
    with subprocess.Popen([*command, "--workers", "1"], stderr=subprocess.DEVNULL, start_new_session=True) as process:
        while len(read_calls()) < 10 and process.poll() is None:
            time.sleep(0.002)
        os.killpg(process.pid, signal.SIGKILL)
    assert not (tmp_path / "fpdiag" / "hums").exists()
    resumed = build(recipe, corpus, tmp_path, workers=1)
    assert read_files(resumed.path) == read_files(initial_build.path)
    assert sum(count - 1 for count in Counter(map(tuple, read_calls())).values()) <= 1


def test_a_rebuild_computes_nothing_and_repairs_a_truncated_shard(initial_build, corpus, out, read_calls):
    shard = out / "fpdiag" / "hums" / initial_build.manifest.configs["default"]["test"].shards[0].path
    shard.write_bytes(shard.read_bytes()[:-9])
    assert shard.name in verify_dataset(shard.parents[2])[0]
    assert read_files(build(out / "hums.toml", corpus, out).path) == read_files(initial_build.path)
    assert read_calls() == []


def test_an_extended_recipe_computes_only_its_new_generator(initial_build, corpus, out, read_calls):
    (out / "more.toml").write_text(
        f'name = "more"\nextends = "hums.toml"\nadd_generators = [{format_hum_generator("mid", 2200)}]'
    )
    extended = build(out / "more.toml", corpus, out, workers=1)
    assert extended.manifest.labels == ["low", "high", "mid"]
    assert {name for name, *_ in read_calls()} == {"mid"}


def test_a_new_condition_preserves_the_content_hashes_of_other_configs(initial_build, corpus, out, read_calls):
    tables = ALL_CONFIGS["tables"] + "[gate]\nrecogniser = false"
    recipe = write_recipe(
        out, top_level_toml=ALL_CONFIGS["top_level_toml"] + '\nconditions = ["BD-10", "es-10", "phone"]', tables=tables
    )
    manifest = build(recipe, corpus, out, only=["bd-10"], workers=1).manifest
    assert read_calls() == []
    for split_id in initial_build.manifest.split_ids:
        assert (
            manifest.configs[split_id.config][split_id.split].content_hash
            == initial_build.manifest.configs[split_id.config][split_id.split].content_hash
        )
    assert [str(split_id) for split_id in manifest.tracks["transparent"]] == ["default/test", "bd-10/test"]
    assert manifest.conditions["phone"].summary is None
    dataset = open_dataset(out / "fpdiag" / "hums")
    clean = {row["id"]: row for row in dataset.table("default", "test").to_pylist()}
    for row in dataset.table("bd-10", "test").to_pylist():
        assert row["delta_dnsmos"] == pytest.approx(clean[row["source_id"]]["dnsmos"] - row["dnsmos"])
        assert row["transparent"] == (row["stoi"] > 0.95 and abs(row["delta_dnsmos"]) < 0.8)
        assert row["wer"] is None


def test_a_changed_recording_is_regenerated_and_user_files_are_preserved(
    initial_build, corpus, out, tmp_path, read_calls
):
    changed = shutil.copytree(corpus, tmp_path / "corpus")
    utterance = next(item for item in initial_build.manifest.utterances if item.split == "train")
    write_audio(next(changed.rglob(f"{utterance.id}_mic1.flac")), seconds=0.9)
    user_files = [out / "fpdiag/hums/notes.txt", out / "fpdiag/hums/data/default/train-00000-0123456789abcdef.parquet"]
    for path in user_files:
        path.write_text("user data")
    rebuilt = build(out / "hums.toml", changed, out, workers=1)
    assert sorted(read_calls()) == [["high", utterance.id, "None"], ["low", utterance.id, "None"]]
    assert not (rebuilt.path / initial_build.manifest.configs["default"]["train"].shards[0].path).exists()
    assert [path.read_text() for path in user_files] == ["user data", "user data"]
    assert verify_dataset(rebuilt.path) == []


def test_invalid_output_is_retried_and_then_dropped_for_every_generator(initial_build, corpus, tmp_path):
    train = [item.id for item in initial_build.manifest.utterances if item.split == "train"]
    faults = dict(zip(train, ["empty", "silent", "non-finite", "runaway"], strict=False))
    fault_table = ", ".join(f'{utterance} = "{fault}"' for utterance, fault in faults.items())
    generators = [
        format_hum_generator("low", 1500, f", faults = {{ {fault_table} }}"),
        format_hum_generator("high", 5000, ", fail_even_seeds = true"),
    ]
    recipe = write_recipe(tmp_path, generators, tables="[checks]\nattempts = 20\n[emotion]\nrepeats = 4")
    built = build(recipe, corpus, tmp_path, workers=1)
    assert {item.utterance: item.reason for item in built.manifest.dropped} == faults
    assert built.manifest.generators[0].rejections == dict.fromkeys(faults.values(), 20)
    assert built.manifest.generators[1].rejections["silent"] > 0
    dataset = open_dataset(built.path)
    for config in ("default", "reference"):
        assert set(dataset.table(config, "train")["utterance"].to_pylist()) == set(train) - faults.keys()
    emotion_rows = dataset.table("emotion", "test_ood").to_pandas().query("generator == 'high'")
    repeats = emotion_rows.groupby(["utterance", "repeat"])["seed"]
    assert (repeats.nunique() == 1).all()
    assert (repeats.size() == 4).all()
    assert (emotion_rows["seed"] % 2 == 1).all()


def test_a_generator_that_always_fails_stops_the_build(tmp_path):
    recipe = write_recipe(
        tmp_path,
        [format_hum_generator("low", 1500, ', faults = { "*" = "silent" }'), format_hum_generator("high", 5000)],
    )
    with pytest.raises(FpdiagError, match=r"low failed on 20 consecutive clips \(silent\)"):
        build(recipe, make_vctk(tmp_path / "corpus", utterances_per_speaker=12), tmp_path, workers=1)
    assert not (tmp_path / "fpdiag" / "hums").exists()


def test_references_are_unsampled_utterances_of_the_same_speaker_and_disjoint_by_split(tmp_path):
    generators = [format_hum_generator("low", 1500, class_name="Cloner"), format_hum_generator("high", 5000)]
    recipe = write_recipe(tmp_path, generators, tables="[splits]\nmax_per_speaker = 4")
    built = build(recipe, make_vctk(tmp_path / "corpus", utterances_per_speaker=9, seconds=3.2), tmp_path, workers=1)
    reference_ids = {}
    for split in ("train", "test", "test_ood"):
        rows = open_dataset(built.path).table("default", split).to_pylist()
        assert all(bool(row["references"]) == (row["generator"] == "low") for row in rows)
        assert all(name.startswith(row["speaker"]) for row in rows for name in row["references"])
        reference_ids[split] = {name for row in rows for name in row["references"]}
    assert not reference_ids["train"] & (reference_ids["test"] | reference_ids["test_ood"])
    assert not set().union(*reference_ids.values()) & {item.id for item in built.manifest.utterances}


def test_a_foreign_directory_and_a_concurrent_build_are_rejected(corpus, out, tmp_path):
    user_file = tmp_path / "foreign" / "fpdiag" / "hums" / "README.md"
    user_file.parent.mkdir(parents=True)
    user_file.write_text("user data")
    with pytest.raises(FpdiagError, match="not fpdiag's dataset"):
        build(out / "hums.toml", corpus, tmp_path / "foreign")
    assert user_file.read_text() == "user data"
    with (
        lock_output_directory(out / "fpdiag" / ".hums-building", "build"),
        pytest.raises(FpdiagError, match="Another fpdiag"),
    ):
        build(out / "hums.toml", corpus, out)


def test_pinned_ids_give_the_same_splits_from_a_larger_copy(initial_build, tmp_path):
    larger = make_vctk(tmp_path / "corpus", utterances_per_speaker=15)
    recipe = write_recipe(tmp_path, **ALL_CONFIGS)
    planned = plan_build(recipe, larger, tmp_path, ids=initial_build.path / "manifest.json").utterances
    assert planned == Counter(item.split for item in initial_build.manifest.utterances)
    assert planned != plan_build(recipe, larger, tmp_path).utterances


def test_conditioning_can_be_disabled(corpus, tmp_path):
    steps = ("trim", "whole_frames", "normalise", "prevent_clipping", "quantize")
    unaligned_corpus = shutil.copytree(corpus, tmp_path / "corpus")
    for path in unaligned_corpus.rglob("*.flac"):
        write_audio(path, seconds=0.51)
    recipe = write_recipe(tmp_path, tables="[conditioning]\n" + "\n".join(f"{step} = false" for step in steps))
    dataset = open_dataset(build(recipe, unaligned_corpus, tmp_path, workers=1).path)
    clip, row = next(dataset.read_clips("default", "test")).decode(), dataset.table("default", "test").to_pylist()[0]
    assert len(clip) == 8160
    assert compute_rms_db(clip) == pytest.approx(row["native_level"], abs=1e-3)
    assert not np.array_equal(clip * 32768, np.rint(clip * 32768))


LOAD_SCRIPT = """
import json, sys
from datasets import load_dataset

def summarize_first_row(rows):
    row = next(iter(rows))
    return [rows.features["generator"].int2str(row["generator"]), len(row["audio"]["array"]), row["seed"]]

for out in sys.argv[1:]:
    __import__("os").chdir(out)
    splits = [load_dataset("fpdiag/hums", split="test", streaming=streaming) for streaming in (False, True)]
    print(json.dumps([summarize_first_row(rows) for rows in splits]))
assert not any(name.startswith("fpdiag") for name in sys.modules)
"""


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="`datasets` needs FFmpeg to decode")
def test_load_dataset_without_fpdiag_decodes_and_never_returns_stale_rows(initial_build, corpus, out, tmp_path):
    reseeded = build(write_recipe(out, top_level_toml="seed = 1"), corpus, out, workers=1)
    environment = os.environ | {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-c", LOAD_SCRIPT, initial_build.path.parents[1], out]
    lines = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout.splitlines()
    for built, line in zip((initial_build, reseeded), lines, strict=True):
        row = open_dataset(built.path).table("default", "test").to_pylist()[0]
        assert json.loads(line) == [["low", 11200, row["seed"]]] * 2
    assert lines[0] != lines[1]
