import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from fpdiag.builder.generators.pretrained.isolation import environments
from fpdiag.builder.generators.pretrained.isolation.environments import Environment, get_installed_versions
from fpdiag.core.errors import FpdiagError


@pytest.fixture
def environment(tmp_path, monkeypatch):
    """Require a wheel from a local directory, so that the real uv runs without a registry."""
    monkeypatch.setattr(environments, "user_cache_path", lambda name: tmp_path / "the cache")
    for name, value in {"NO_INDEX": "1", "OFFLINE": "1", "FIND_LINKS": tmp_path, "CACHE_DIR": tmp_path / "uv"}.items():
        monkeypatch.setenv(f"UV_{name}", str(value))
    with zipfile.ZipFile(tmp_path / "tiny-1.2-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny-1.2.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.2\n")
        wheel.writestr("tiny-1.2.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.2.dist-info/RECORD", "")
    return Environment("tiny", ("tiny==1.2",))


def test_concurrent_first_uses_install_once(environment, caplog):
    with ThreadPoolExecutor(3) as executor:
        (python,) = set(executor.map(lambda _: environment.ensure_interpreter(), range(3)))
    assert caplog.text.count("Installing") == 1
    assert get_installed_versions(python, ["tiny", "numpy"]) == {"tiny": "1.2", "numpy": None}


def test_interrupted_install_is_discarded(environment):
    stale_directory = environment.directory.with_name(f"{environment.directory.name}.0123.partial")
    (stale_directory / "bin").mkdir(parents=True)
    assert get_installed_versions(environment.ensure_interpreter(), ["tiny"]) == {"tiny": "1.2"}
    assert not stale_directory.exists()


def test_failed_install_reports_the_cause_and_leaves_no_environment(environment):
    unsatisfiable = Environment("tiny", ("tiny==9",))
    assert unsatisfiable.directory != environment.directory
    with pytest.raises(FpdiagError, match="tiny==9"):
        unsatisfiable.ensure_interpreter()
    assert not [path for path in unsatisfiable.directory.parent.iterdir() if path.is_dir()]


def test_invalid_interpreter_is_reported(tmp_path):
    assert get_installed_versions(sys.executable, ["pytest"]) == {"pytest": pytest.__version__}
    for invalid_path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(FpdiagError, match="does not run as Python"):
            get_installed_versions(invalid_path, ["pytest"])
