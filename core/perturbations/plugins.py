"""Loading and validating a user's operator class."""

import inspect
import re
from collections.abc import Collection

from fpdiag.core.errors import FpdiagError
from fpdiag.core.perturbations.operators import Perturbation
from fpdiag.core.plugins.loader import load_plugin, unload_changed_plugins

_NAME_PATTERN = r"[a-z][a-z0-9]{0,31}"
# A condition's name is also that of a config, an output directory and a value of `--only` or `--condition`.
_CONFIG_NAMES = ("default", "reference", "unknown", "reseed", "emotion")
_RESERVED_NAMES = (*_CONFIG_NAMES, "clean", "ood", "transparent", "channel", "none")


def is_plugin(condition: str) -> bool:
    """Return whether `condition` names its operator as `file.py:Class` or `module:Class`."""
    return ":" in condition


def load_operator_class(implementation: str, built_in_names: Collection[str]) -> type[Perturbation]:
    """Import the class that `implementation` names. Raises `FpdiagError` if it is not a valid operator."""
    unload_changed_plugins()
    operator_class = load_plugin(implementation, "operator").value
    if not (isinstance(operator_class, type) and issubclass(operator_class, Perturbation)):
        raise FpdiagError(f"{implementation} is not a subclass of fpdiag.core.Perturbation.")
    if inspect.isabstract(operator_class):
        raise FpdiagError(f"The operator {implementation} must define `apply(self, samples, rng)`.")
    fields = dict(operator_class.model_fields)
    name = fields.pop("operator").default
    if not (isinstance(name, str) and re.fullmatch(_NAME_PATTERN, name)):
        raise FpdiagError(
            f"The operator {implementation} needs a name of up to 32 lowercase letters and digits that starts with a "
            'letter, such as `operator: str = "tilt"`.'
        )
    if name in {*built_in_names, *_RESERVED_NAMES}:
        raise FpdiagError(f"The name {name!r} is reserved. Give {implementation} another `operator`.")
    if len(fields) > 1 or any(field.annotation not in (int, float) for field in fields.values()):
        raise FpdiagError(
            f"The operator {implementation} has the fields {', '.join(fields)}. It may have one `int` or `float` "
            "field, its strength. Declare constants as `ClassVar`."
        )
    return operator_class
