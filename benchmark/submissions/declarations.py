"""Parsing the training data and augmentation that a user declares."""

import re
from collections.abc import Sequence

from fpdiag.core.perturbations.registry import OPERATORS

_CONDITION = re.compile(r"([a-z0-9]+)(-[0-9]*\.?[0-9]+)?")


def parse_operator(name: str) -> str | None:
    """Return the operator of a name such as "bd" or "bd-10", or None for any other text."""
    match = _CONDITION.fullmatch(name.lower())
    return match[1] if match and match[1] in OPERATORS else None


def split_conditions(text: str) -> list[str]:
    """Split a list of conditions or operators at any usual separator. Free text stays one item."""
    names = re.findall(r"[^\s,;+|/&]+", text.lower())
    return names if names and all(map(parse_operator, names)) else [text]


def parse_declaration(values: Sequence[str] | None) -> list[str] | None:
    """Return None for no declaration, which includes blank text. "none" and an empty sequence declare an empty list."""
    if values is None:
        return None
    texts = [values] if isinstance(values, str) else list(values)
    items = [item.strip() for text in texts for item in re.split(r"[,;\n]", text) if item.strip()]
    return None if texts and not items else [item for item in items if item.lower() != "none"]
