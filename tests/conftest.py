import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from support.datasets import make_toy_dataset

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("needs the real speech in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def toy_dataset(tmp_path_factory):
    """Shared by every test: copy it before changing it."""
    return make_toy_dataset(tmp_path_factory.mktemp("toy") / "fpdiag" / "toy")


@pytest.fixture(scope="session")
def fpdiag():
    """Return a function that runs the CLI in a subprocess and asserts its exit status."""

    def run_cli(*arguments, status=0, **options):
        command = [sys.executable, "-m", "fpdiag.cli", *map(str, arguments)]
        completed_process = subprocess.run(command, capture_output=True, text=True, **options)
        assert completed_process.returncode == status, completed_process.stderr
        assert "Traceback" not in completed_process.stderr
        return completed_process

    return run_cli
