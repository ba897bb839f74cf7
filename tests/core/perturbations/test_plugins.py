import pickle

import numpy as np
import pytest

from fpdiag.core import FpdiagError, parse_condition, perturb
from fpdiag.core.perturbations.conditions import describe_condition, load_conditions
from fpdiag.core.schemas.manifest import ConditionRecord
from support.operators import OPERATOR_PLUGIN

SILENCE = np.zeros(16000, np.float32)


@pytest.fixture
def plugin_file(tmp_path):
    path = tmp_path / "My-Operators.py"
    path.write_text(OPERATOR_PLUGIN)
    return path


def test_file_and_module_references_give_the_same_samples(plugin_file, tmp_path, monkeypatch):
    (tmp_path / "lab_operators.py").write_text(OPERATOR_PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    assert parse_condition(f"{plugin_file}:Hiss-0.010").name == "hiss-0.01"
    variant = perturb(SILENCE, f"{plugin_file}:Hiss-0.01", seed=3)
    assert variant.std() == pytest.approx(0.01, rel=0.05)
    np.testing.assert_array_equal(perturb(SILENCE, "lab_operators:Hiss-0.01", seed=3), variant)


def test_an_edited_plugin_is_imported_again_and_invalidates_a_loaded_condition(plugin_file):
    reference = f"{plugin_file}:Hiss-0.01"
    condition = pickle.loads(pickle.dumps(load_conditions([reference])["hiss-0.01"]))
    assert str(plugin_file.parent) not in condition.record.model_dump_json()
    assert condition.load_perturbation().level == 0.01
    plugin_file.write_text(OPERATOR_PLUGIN.replace("SCALE = 1", "SCALE = 2"))
    assert perturb(SILENCE, reference).std() == pytest.approx(0.02, rel=0.05)
    with pytest.raises(FpdiagError, match="was edited"):
        condition.load_perturbation()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("SCALE = 1", "1 / 0", "did not load: ZeroDivisionError"),
        ("(Perturbation)", "", "not a subclass"),
        ("def apply", "def run", "must define `apply"),
        ('"hiss"', '"bd"', "reserved"),
        ('"hiss"', '"default"', "reserved"),
        ('"hiss"', '"../hiss"', "needs a name"),
        ("level: float", "level: float\n    color: int = 0", "may have one"),
        ("level: float", "", "has no strength"),
        ("return samples +", "return np.nan +", "failed: NameError"),
        ("return samples +", "return float('nan') +", "NaN"),
        ("len(samples))", "len(samples))[:, None][:1]", r"shape \(1, 16000\)"),
    ],
)
def test_invalid_plugins_are_rejected(plugin_file, old, new, message):
    plugin_file.write_text(OPERATOR_PLUGIN.replace(old, new))
    with pytest.raises(FpdiagError, match=message):
        perturb(SILENCE, f"{plugin_file}:Hiss-0.01")


def test_two_plugins_cannot_share_a_condition_name(plugin_file):
    (other_file := plugin_file.with_name("other.py")).write_text(OPERATOR_PLUGIN)
    assert list(load_conditions([f"{plugin_file}:Hiss-1", f"{plugin_file}:Hiss-1.0"])) == ["hiss-1"]
    with pytest.raises(FpdiagError, match="both named hiss-1"):
        load_conditions([f"{plugin_file}:Hiss-1", f"{other_file}:Hiss-1"])


def test_a_record_without_a_description_gets_that_of_the_built_in_operator(plugin_file):
    assert describe_condition(ConditionRecord(operator={"operator": "bd", "bits": 10})).startswith("quantization to 10")
    assert describe_condition(ConditionRecord(operator={"operator": f"{plugin_file}:Hiss"})) == "not described"
