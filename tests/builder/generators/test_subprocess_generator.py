import json
import multiprocessing
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile

from fpdiag.builder.generators.base import Rejected, TransientGeneratorError
from fpdiag.builder.generators.pretrained.isolation.base import (
    WORKERS_DIRECTORY,
    SubprocessGenerator,
    _get_visible_device,
)
from fpdiag.builder.machine import GeneratorSetup
from fpdiag.core.errors import FpdiagError
from fpdiag.core.schemas.base import Record
from fpdiag.core.schemas.license import Licence
from support.signals import make_request


class FakeGenerator(SubprocessGenerator):
    kind = "fake"
    licence = Licence(name="MIT", terms="permissive")
    worker_script = Path(__file__).with_name("fake_worker.py")
    upstream_packages = dict.fromkeys(["numpy"])

    class Settings(Record):
        report_path: str
        on_load: str = ""


def open_fake_generator(directory, on_load="", **setup):
    settings = {"report_path": str(directory / "report.json"), "on_load": on_load}
    return closing(FakeGenerator("fake", settings, GeneratorSetup(python=sys.executable, **setup)))


def read_report(directory):
    return json.loads((directory / "report.json").read_text())


def make_expected_samples(seed):
    return np.random.default_rng(seed).normal(size=200_000).astype(np.float32)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_one_worker_serves_all_clips_despite_stray_output_and_rejections(tmp_path):
    with open_fake_generator(tmp_path, on_load="noise") as generator:
        pids = set()
        for seed, text in enumerate(["Hello.", "noise", "Again."]):
            speech = generator.synthesize(make_request(tmp_path, text, seed))
            np.testing.assert_array_equal(speech.samples, make_expected_samples(seed))
            assert speech.rate == 24_000
            with pytest.raises(Rejected, match=r"^token cap$") as rejection:
                generator.synthesize(make_request(tmp_path, "cap"))
            assert not isinstance(rejection.value, TransientGeneratorError)
            pids.update(read_report(tmp_path)["pids"])
    (pid,) = pids
    assert has_exited(pid)
    assert not Path(read_report(tmp_path)["job"]["scratch"]).exists()


@pytest.mark.parametrize(
    ("fault", "reason", "expected_log"),
    [
        ("crash", "worker crashed", "final log line"),
        ("raise", "worker raised OSError", "/home/someone/private"),
        ("ask", "worker raised EOFError", "EOF"),
        ("hang", "worker hung", "hung"),
        ("freeze", "worker hung", "hung"),
    ],
)
def test_worker_fault_fails_one_attempt_and_publishes_no_path(tmp_path, caplog, fault, reason, expected_log):
    with open_fake_generator(tmp_path) as generator:
        generator.synthesize(make_request(tmp_path))
        if reason == "worker hung":
            generator._worker._timeout = 0.5  # set after loading, which may be slow on a busy machine
        with pytest.raises(TransientGeneratorError, match=f"^{reason}$"):
            generator.synthesize(make_request(tmp_path, fault))
        assert expected_log in caplog.text
        assert has_exited(*read_report(tmp_path)["pids"])
        np.testing.assert_array_equal(
            generator.synthesize(make_request(tmp_path, seed=7)).samples, make_expected_samples(7)
        )


@pytest.mark.parametrize(
    ("fault", "timeout", "message"),
    [("raise", 60, "cannot open"), ("crash", 60, "final log line"), ("hang", 0.1, "increase `timeout`")],
)
def test_model_load_failure_stops_the_build(tmp_path, fault, timeout, message):
    with open_fake_generator(tmp_path, fault, timeout=timeout) as generator, pytest.raises(FpdiagError, match=message):
        generator.synthesize(make_request(tmp_path))


def test_failures_on_three_consecutive_utterances_stop_the_build(tmp_path):
    def trigger_failure(generator, pitch):
        generator.synthesize(make_request(tmp_path, "raise", pitch=pitch))  # the pitch is part of the source's id

    with open_fake_generator(tmp_path) as generator:
        for pitch in (100, None, 110, 110, 120):
            if pitch is None:
                generator.synthesize(make_request(tmp_path))
                continue
            with pytest.raises(Rejected):
                trigger_failure(generator, pitch)
        with pytest.raises(FpdiagError, match="3 utterances in a row"):
            trigger_failure(generator, 130)


def test_busy_worker_and_its_children_exit_when_the_parent_is_killed(tmp_path):
    def run_parent():
        with open_fake_generator(tmp_path) as generator:
            generator.synthesize(make_request(tmp_path, "spawn"))

    process = multiprocessing.get_context("fork").Process(target=run_parent)
    process.start()
    report_path = tmp_path / "report.json"
    try:
        wait_until(lambda: report_path.exists() and report_path.stat().st_size)
    finally:
        process.kill()
        process.join()
    state = read_report(tmp_path)
    assert len(state["pids"]) == 2
    wait_until(lambda: all(map(has_exited, state["pids"])))
    assert not Path(state["job"]["scratch"]).exists()


def test_worker_gets_preprocessed_inputs_and_a_restricted_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    request = make_request(tmp_path, " Say\n<|this|> ")
    with open_fake_generator(tmp_path) as generator:
        generator.synthesize(replace(request, references=request.references * 3))
        state = read_report(tmp_path)
        (reference,) = state["request"]["references"]
        assert soundfile.info(reference["path"]).duration == pytest.approx(1.8, abs=0.05)
    assert (state["request"]["text"], reference["text"]) == ("Say this", "Good day.")
    variables = state["variables"]
    assert (variables["TORCH_FORCE_WEIGHTS_ONLY_LOAD"], variables["CUDA_VISIBLE_DEVICES"]) == ("1", "")
    assert "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD" not in variables


def test_device_index_is_relative_to_visible_devices(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert [_get_visible_device(device) for device in ("cpu", "cuda", "cuda:1")] == ["", "0", "1"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-ab12")
    assert [_get_visible_device(device) for device in ("cpu", "cuda:0", "cuda:1")] == ["", "3", "GPU-ab12"]


def test_workers_import_nothing_from_fpdiag():
    scripts = list(WORKERS_DIRECTORY.glob("*.py"))
    assert len(scripts) > 7
    assert not [
        script for script in scripts if "from fpdiag" in script.read_text() or "import fpdiag" in script.read_text()
    ]
