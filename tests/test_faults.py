"""Fault injection: each run gives the uninterrupted result or an error message. Slow, so opt-in: `make test-faults`."""

import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import time

import pytest

from fpdiag.attribution import train
from fpdiag.benchmark import verify_dataset
from fpdiag.builder import build
from support.corpora import make_vctk, make_vctk_archive, write_audio, write_recipe
from support.file_server import serve_files
from support.hub import serve_loopback_hub
from support.models import save_backbone

pytestmark = pytest.mark.faults

KILL_COUNT = 20


def read_visible_files(directory):
    files = [path.relative_to(directory) for path in directory.rglob("*") if path.is_file()]
    return {path: (directory / path).read_bytes() for path in files if not any(part[0] == "." for part in path.parts)}


def assert_resumes_after_kill(arguments, read_result, reset, after_kill=lambda: None, env=None):
    """Kill the command at random times, mostly after its imports. Every completed run must give the same result."""
    command = [sys.executable, "-m", "fpdiag.cli", *map(str, arguments)]

    def run_command(timeout):
        with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            try:
                stderr = process.communicate(timeout=timeout)[1]
            except subprocess.TimeoutExpired:
                process.kill()  # only the parent: its workers must detect that and exit
                return False
        assert process.returncode == 0, stderr.decode()
        return True

    start = time.monotonic()
    run_command(None)
    duration, expected = time.monotonic() - start, read_result()
    assert expected
    reset()
    rng, kill_count, is_resuming = random.Random(0), 0, False
    while kill_count < KILL_COUNT:
        start = time.monotonic()
        if is_complete := run_command(duration * rng.triangular(0, 1, 0.8)):
            if not is_resuming:  # `duration` was measured under load, and most timeouts would exceed the whole run
                duration = time.monotonic() - start
            assert read_result() == expected
            reset()
        else:
            kill_count += 1
            after_kill()
        is_resuming = not is_complete
    run_command(None)
    assert read_result() == expected


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return make_vctk(tmp_path_factory.mktemp("corpus"), utterances_per_speaker=30)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory, corpus):
    output_directory = tmp_path_factory.mktemp("built")
    return build(write_recipe(output_directory, tables="[reseed]\n[emotion]"), corpus, output_directory).path


def test_build_resumes_after_kill(corpus, tmp_path):
    output_directory, target = tmp_path / "out", tmp_path / "out" / "fpdiag" / "hums"

    def assert_absent_or_valid():
        assert not target.exists() or verify_dataset(target) == []

    arguments = [
        "build",
        write_recipe(tmp_path, tables="[reseed]\n[emotion]"),
        "--corpus",
        corpus,
        "--out",
        output_directory,
    ]
    assert_resumes_after_kill(
        arguments, lambda: read_visible_files(target), lambda: shutil.rmtree(output_directory), assert_absent_or_valid
    )


def test_import_resumes_after_kill(tmp_path):
    output_directory, target = tmp_path / "out", tmp_path / "out" / "fpdiag" / "mine"
    for index in range(300):
        write_audio(tmp_path / "source" / f"generator{index % 3}" / f"clip{index}.wav", rate=22_050)

    def assert_absent_or_valid():
        assert not target.exists() or verify_dataset(target) == []

    arguments = ["import", tmp_path / "source", "--name", "mine", "--out", output_directory]
    arguments += ["--condition", "bd-10", "--condition-sample", 3]
    assert_resumes_after_kill(
        arguments, lambda: read_visible_files(target), lambda: shutil.rmtree(output_directory), assert_absent_or_valid
    )


def test_train_resumes_after_kill(tmp_path, toy_dataset):
    output_directory, backbone = tmp_path / "model", save_backbone("wav2vec2-bert", tmp_path / "backbone")
    arguments = ["train", "w2vbert-mlp", "--dataset", toy_dataset, "--out", output_directory, "--backbone", backbone]
    arguments += ["--epochs", 60, "--batch-size", 8, "--device", "cpu", "--workers", 1]
    assert_resumes_after_kill(
        arguments, lambda: read_visible_files(output_directory), lambda: shutil.rmtree(output_directory)
    )


def test_evaluate_resumes_after_kill(dataset, tmp_path):
    output_directory, model = tmp_path / "result", train("residual", dataset, tmp_path / "model").folder
    assert_resumes_after_kill(
        ["evaluate", model, "--dataset", dataset, "--out", output_directory],
        lambda: read_visible_files(output_directory),
        lambda: shutil.rmtree(output_directory),
    )


def test_attack_resumes_after_kill(dataset, tmp_path):
    output_directory, model = tmp_path / "result", train("residual", dataset, tmp_path / "model").folder
    assert_resumes_after_kill(
        ["attack", model, "--dataset", dataset, "--out", output_directory, "--queries", 8, "--clips", 8],
        lambda: read_visible_files(output_directory),
        lambda: shutil.rmtree(output_directory),
    )


def test_publish_resumes_after_kill(corpus, tmp_path):
    recipe = write_recipe(tmp_path, tables="[splits]\ntrain = 0\ntest_ood = 0\n[reseed]")
    with serve_loopback_hub() as hub:
        hub.fault = lambda method, path: time.sleep(0.1)  # so that kills occur between requests

        def get_published_state():
            repo = hub.repos["datasets", "fpdiag/hums"]
            return repo.get_files("v1"), repo.get_files(), len(repo.commits)

        def reset_hub():
            hub.repos.clear()
            hub.large_files.clear()

        arguments = ["publish", build(recipe, corpus, tmp_path).path, "--tag", "v1"]
        assert_resumes_after_kill(arguments, get_published_state, reset_hub, env=hub.get_environment(tmp_path / "hf"))


def test_download_resumes_after_kill(tmp_path):
    archive, data_directory = make_vctk_archive(tmp_path), tmp_path / "data"
    recipe, corpus_directory = write_recipe(tmp_path), data_directory / "fpdiag" / "corpora" / "vctk"
    expected_files = {
        "VCTK-Corpus-0.92" / path: content for path, content in read_visible_files(tmp_path / "vctk").items()
    }

    def assert_absent_or_complete():
        assert read_visible_files(corpus_directory) in ({}, expected_files)

    def read_result():
        return read_visible_files(data_directory), list(corpus_directory.rglob("*.zip"))

    with serve_files({"/vctk.zip": archive}) as server:
        server.block_delay = 0.02  # so that kills occur during the transfer
        # The recipe's plug-in runs in the command's process, where it redirects the download to the loopback server.
        with (tmp_path / "hum.py").open("a") as plugin:
            plugin.write(
                "from huggingface_hub import constants\nfrom fpdiag.builder.corpora import download\n"
                "constants.DOWNLOAD_CHUNK_SIZE = 4096\n"
                f"download.VCTK_ARCHIVE = download.RemoteFile(('{server.url}/vctk.zip',), "
                f"'{hashlib.sha256(archive).hexdigest()}', {len(archive)})\n"
            )
        env = os.environ | {"XDG_DATA_HOME": str(data_directory), "no_proxy": "127.0.0.1"}
        with subprocess.Popen([sys.executable, "-m", "fpdiag.cli", "download", recipe], env=env) as process:
            while process.poll() is None and not any(path.stat().st_size for path in data_directory.rglob("*.partial")):
                time.sleep(0.02)
            process.kill()  # one kill is certain to occur during the transfer
        assert_resumes_after_kill(
            ["download", recipe], read_result, lambda: shutil.rmtree(data_directory), assert_absent_or_complete, env
        )
    assert read_visible_files(corpus_directory) == expected_files
    assert server.requests[1][1] > 0, "the second process did not request a byte range"


@pytest.fixture
def small_disk(tmp_path):
    """Yield a tmpfs directory and a function that sets its capacity."""
    directory = tmp_path / "disk"
    directory.mkdir()
    if os.geteuid() != 0 or subprocess.run(["mount", "-t", "tmpfs", "tmpfs", directory]).returncode:
        pytest.skip("needs permission to mount a tmpfs")
    yield directory, lambda size: subprocess.run(["mount", "-o", f"remount,size={size}", directory], check=True)
    subprocess.run(["umount", "--lazy", directory], check=True)


def test_commands_resume_after_a_full_disk(fpdiag, corpus, dataset, small_disk, tmp_path):
    disk, resize = small_disk

    def assert_resumes_after_full_disk(arguments, *free_kilobytes):
        for free_size in free_kilobytes:
            resize(shutil.disk_usage(disk).used + free_size * 1024)
            assert "No space left" in json.loads(fpdiag(*arguments, "--json", status=2).stdout)["error"]
        resize("500m")
        fpdiag(*arguments)

    size = sum(map(len, read_visible_files(dataset).values())) // 1024
    recipe = write_recipe(tmp_path, tables="[reseed]\n[emotion]")
    assert_resumes_after_full_disk(["build", recipe, "--corpus", corpus, "--out", disk], size // 2, size)
    assert read_visible_files(disk / "fpdiag" / "hums") == read_visible_files(dataset)
    assert_resumes_after_full_disk(["train", "residual", "--dataset", dataset, "--out", disk / "model"], 40)
    assert read_visible_files(disk / "model") == read_visible_files(
        train("residual", dataset, tmp_path / "model").folder
    )
    evaluate = ["evaluate", disk / "model", "--dataset", dataset, "--out"]
    assert_resumes_after_full_disk([*evaluate, disk / "result"], 20)
    fpdiag(*evaluate, tmp_path / "result")
    assert read_visible_files(disk / "result") == read_visible_files(tmp_path / "result")


@pytest.mark.parametrize("fault", [401, 429, 500, "drop"])
def test_download_resumes_after_a_hub_failure(fpdiag, dataset, tmp_path, fault):
    files = {path.as_posix(): content for path, content in read_visible_files(dataset).items()}
    with serve_loopback_hub() as hub:
        hub.add_repo("datasets", "lab/hums", files=files)
        hub.fault = lambda method, path: fault if "/reseed/" in path else None
        environment = hub.get_environment(tmp_path / "hf")
        completed_process = subprocess.run(
            [sys.executable, "-m", "fpdiag.cli", "verify", "lab/hums"], env=environment, capture_output=True, text=True
        )
        assert completed_process.returncode == 2
        assert "The Hub" in completed_process.stderr.splitlines()[-1]
        assert "Traceback" not in completed_process.stderr
        hub.fault, request_count = lambda method, path: None, len(hub.requests)
        fpdiag("verify", "lab/hums", env=environment)
        assert not [path for method, path in hub.requests[request_count:] if method == "GET" and "/default/" in path]
