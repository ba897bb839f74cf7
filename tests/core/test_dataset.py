import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Audio, load_dataset

from fpdiag.core.dataset import open_dataset
from fpdiag.core.errors import FpdiagError
from fpdiag.core.filesystem import hash_file
from fpdiag.hub_cards.dataset_card import render_dataset_card
from support.hub_client import connect_loopback_hub

# The hook blocks each attempt and records it, because `datasets` ignores the exception.
OFFLINE_COMMANDS = """
import json, sys
attempts = []

def block_network(event, arguments):
    if event == "socket.getaddrinfo" or event == "socket.connect" and isinstance(arguments[1], tuple):
        attempts.append(arguments)
        raise OSError("blocked")

sys.addaudithook(block_network)
from fpdiag.core import open_dataset
assert dict(open_dataset(sys.argv[1]).waveforms("default", "test"))
from fpdiag.cli.main import app
for arguments in json.loads(sys.argv[2]):
    assert not app(arguments, standalone_mode=False), arguments
assert not attempts, attempts
"""


@pytest.fixture
def dataset_directory(toy_dataset, tmp_path):
    directory = shutil.copytree(toy_dataset, tmp_path / "fpdiag" / "demo")
    (directory / "README.md").write_text(render_dataset_card(open_dataset(directory).manifest, "fpdiag/demo"))
    return directory


def test_the_reader_returns_the_rows_of_load_dataset(dataset_directory):
    dataset = open_dataset(dataset_directory)
    for split_id in dataset.manifest.split_ids:
        rows = load_dataset(str(dataset_directory), split_id.config, split=split_id.split, streaming=True)
        expected = [(row["id"], row["audio"]["bytes"]) for row in rows.cast_column("audio", Audio(decode=False))]
        assert [(clip.id, clip.flac) for clip in dataset.read_clips(split_id.config, split_id.split)] == expected
        subset = dict(expected[1::3])
        assert {clip.id: clip.flac for clip in dataset.read_clips(split_id.config, split_id.split, subset)} == subset


def test_the_reader_buffers_only_part_of_a_shard(dataset_directory):
    manifest = json.loads((dataset_directory / "manifest.json").read_text())
    shard = manifest["configs"]["default"]["test"]["shards"][0]
    path, ids = dataset_directory / shard["path"], list(map(str, range(2000)))
    table = pq.read_table(path).take([0] * len(ids))
    table = table.set_column(table.column_names.index("id"), "id", [ids])
    pq.write_table(table, path, row_group_size=100, compression="none", use_dictionary=False)
    shard |= {"sha256": hash_file(path), "size": path.stat().st_size}
    (dataset_directory / "manifest.json").write_text(json.dumps(manifest))
    initial_bytes, clips = pa.total_allocated_bytes(), open_dataset(dataset_directory).read_clips("default", "test")
    first_clip = next(clips)
    time.sleep(0.5)  # PyArrow reads ahead in other threads
    assert pa.total_allocated_bytes() - initial_bytes < shard["size"] / 3
    assert [first_clip.id, *(clip.id for clip in clips)] == ids


def test_a_card_that_lacks_the_config_is_reported(dataset_directory):
    (dataset_directory / "README.md").write_text("Notes")
    with pytest.raises(FpdiagError, match="cannot load config 'bd-10' from the README"):
        next(open_dataset(dataset_directory).read_clips("bd-10", "test"))


def test_only_the_requested_split_is_downloaded(dataset_directory, tmp_path):
    files = {str(path.relative_to(dataset_directory)): path.read_bytes() for path in dataset_directory.rglob("*.*")}
    with connect_loopback_hub(tmp_path) as hub:
        hub.add_repo("datasets", "lab/toy", files=files)
        dataset = open_dataset("lab/toy")
        split = dataset.get_split("default", "test")
        assert len(list(dataset.read_clips("default", "test"))) == split.rows
    requested_paths = {path[path.index("/data/") + 1 :] for _, path in hub.requests if path.endswith(".parquet")}
    assert requested_paths == {shard.path for shard in split.shards}


def test_commands_on_local_inputs_make_no_network_request(dataset_directory, tmp_path):
    commands = [
        "verify fpdiag/demo",
        "train shortcut --dataset fpdiag/demo --out model --workers 1",
        "evaluate model --dataset fpdiag/demo --out results/model --workers 1",
        "verify results/model --dataset fpdiag/demo",
        "leaderboard results --dataset fpdiag/demo --out site",
        "listen make --dataset fpdiag/demo --out study",
    ]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    arguments = [sys.executable, "-c", OFFLINE_COMMANDS, dataset_directory, json.dumps([c.split() for c in commands])]
    process = subprocess.run(arguments, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert (tmp_path / "site/index.html").is_file()


@pytest.mark.parametrize("document", ["project", "card"])
def test_the_first_example_runs_without_ffmpeg(dataset_directory, document, tmp_path, monkeypatch):
    path = (Path(__file__).parents[2] if document == "project" else dataset_directory) / "README.md"
    example = re.search(r"```python\n(.*?)```", path.read_text(), re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(Audio, "decode_example", lambda *_, **__: pytest.fail("decoding needs FFmpeg"))
    variables = {}
    exec(example, variables)
    assert variables["generator"] == open_dataset(dataset_directory).table("default", "test")["generator"][0].as_py()
    assert (variables["rate"], variables["samples"].ndim) == (16000, 1)
