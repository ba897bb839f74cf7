import os
import subprocess
import sys

import pytest

from fpdiag.builder.generators.cpu.piper import VOICES_REPO, Piper
from fpdiag.builder.machine import GeneratorSetup
from fpdiag.core.errors import FpdiagError
from support.hub_client import connect_loopback_hub

EXIT_ON_IMPORT = """
import os, sys
from pathlib import Path
from fpdiag.builder.generators.base import Recording, Request
from fpdiag.builder.generators.registry import resolve_generator_class
from fpdiag.builder.machine import GeneratorSetup

def exit_on_import(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        sys.exit(f"ORT_DISABLE_TELEMETRY={os.environ.get('ORT_DISABLE_TELEMETRY')}")

sys.addaudithook(exit_on_import)
generator = resolve_generator_class(sys.argv[1])(sys.argv[1], {}, GeneratorSetup())
generator.synthesize(Request(Recording("id", "Hello.", Path()), 0))
"""


def test_hub_authorization_error_is_raised_even_for_a_cached_voice(tmp_path):
    stem = "en/en_US/ljspeech/medium/en_US-ljspeech-medium"
    with connect_loopback_hub(tmp_path) as hub:
        hub.add_repo("models", VOICES_REPO, files={f"{stem}.onnx": b"1", f"{stem}.onnx.json": b"2"})
        assert "en_US-ljspeech-medium.onnx" in Piper("piper", {}, GeneratorSetup()).provenance()
        hub.fault = lambda method, path: 401
        with pytest.raises(FpdiagError, match="401"):
            Piper("piper", {}, GeneratorSetup()).provenance()


@pytest.mark.parametrize("name", ["piper", "hibari"])
def test_telemetry_is_disabled_before_onnxruntime_is_imported(name):
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    process = subprocess.run([sys.executable, "-c", EXIT_ON_IMPORT, name], env=environment, capture_output=True)
    assert process.stderr.strip() == b"ORT_DISABLE_TELEMETRY=1"
