"""Matching a model's labels to a dataset's generators: by name, never by position."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fpdiag.core.errors import FpdiagError, format_sample
from fpdiag.core.schemas.manifest import Manifest
from fpdiag.core.schemas.submission import validate_utf8
from fpdiag.core.tables.files import read_table
from fpdiag.core.text import normalize_name, read_text

LabelMap = Mapping[str, str | None]  # a model's label to a generator, or to None to exclude it
LabelMapSource = LabelMap | str | os.PathLike[str] | None
_EXCLUDED = "none"


def _strip_separators(name: str) -> str:
    return re.sub(r"[\s_./-]", "", normalize_name(name))


class GeneratorNames(list[str]):
    """A dataset's generator names, which also match the labels that an imported corpus gives them."""

    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest.labels)
        self.display_names = [generator.display_name for generator in manifest.generators]


def find_name(name: str, names: Sequence[str]) -> str | None:
    """Return the unique entry of `names` that equals `name`, else ignoring case, else ignoring separators too."""
    spellings = list(zip(names, _get_display_names(names), strict=True))
    for normalize in (str, str.casefold, _strip_separators):
        key = normalize(name)
        if len(matches := [pair[0] for pair in spellings if key in map(normalize, pair)]) == 1:
            return matches[0]
    return None


def _get_display_names(names: Sequence[str]) -> Sequence[str]:
    return names.display_names if isinstance(names, GeneratorNames) else names


def read_label_map(source: LabelMapSource) -> dict[str, str | None]:
    """Parse a mapping, "LABEL=GENERATOR,...", a JSON file, or a table with columns `label` and `generator`."""
    if source is None or isinstance(source, Mapping):
        pairs = list((source or {}).items())
    elif isinstance(source, str) and "=" in source and not os.path.isfile(source):  # noqa: PTH113 (any length)
        pairs = [item.rpartition("=")[::2] for item in re.split("[,;]", source) if item.strip()]
    elif Path(source).suffix.lower() == ".json":
        pairs = _read_json_pairs(Path(source))
    else:
        table = read_table(source, ["label", "generator"])
        pairs = list(zip(table["label"], table["generator"], strict=True))
    label_map: dict[str, str | None] = {}
    for label, generator in pairs:
        label, target = str(label).strip(), _EXCLUDED if generator is None else str(generator).strip()
        validate_utf8("label map entry", f"{label}={target}")
        if not label or not target:
            raise FpdiagError(
                f"The label map maps {label!r} to {target!r}. Give each label a generator, or {_EXCLUDED}."
            )
        mapped = None if target.lower() == _EXCLUDED else target
        if label_map.setdefault(label, mapped) != mapped:
            raise FpdiagError(f"The label map gives {label!r} two generators. Keep one.")
    return label_map


def _read_json_pairs(path: Path) -> list[tuple[str, str | None]]:
    try:
        pairs = json.loads(read_text(path), object_pairs_hook=tuple)  # a dict would hide a repeated label
    except ValueError as error:
        raise FpdiagError(f"{path} is not JSON: {error}") from None
    except RecursionError:
        pairs = None
    if not isinstance(pairs, tuple) or not all(isinstance(generator, str | None) for _, generator in pairs):
        raise FpdiagError(f'{path} must hold one JSON object with no nesting, such as {{"LABEL_0": "hifigan"}}.')
    return list(pairs)


def map_labels(labels: Sequence[str], generators: Sequence[str], label_map: LabelMap) -> dict[str, str | None]:
    """Return each label's generator, or None where `label_map` excludes the label."""
    mapped: dict[str, str | None] = {}
    for label in labels:
        map_key = find_name(label, list(label_map))
        name = label if map_key is None else label_map[map_key]
        if name is None:
            mapped[label] = None
        elif generator := find_name(name, generators):
            mapped[label] = generator
        elif map_key is not None:
            problem = f"The label map maps {label!r} to {name!r}, which is no generator"
            raise _make_mismatch_error(problem, labels, generators)
    if unmatched := [label for label in labels if label not in mapped]:
        raise _make_mismatch_error(f"No generator is called {format_sample(map(repr, unmatched))}", labels, generators)
    return mapped


def _make_mismatch_error(problem: str, labels: Sequence[str], generators: Sequence[str]) -> FpdiagError:
    return FpdiagError(
        f"{problem}.\nThe model's labels: {format_sample(labels, 40)}\n"
        f"The dataset's generators: {format_sample(_get_display_names(generators), 40)}\n"
        "Match them with --label-map 'LABEL=GENERATOR,...', or with a file that has the columns label and generator. "
        f"LABEL={_EXCLUDED} excludes the probability of a label that is not a generator."
    )


class LabelMatch:
    """Converts a model's label probabilities to probabilities of the dataset's generators."""

    def __init__(self, labels: Sequence[str], generators: Sequence[str], label_map: LabelMapSource = None) -> None:
        label_map = read_label_map(label_map)
        mapped = map_labels(labels, generators, label_map)
        used_keys = {find_name(label, list(label_map)) for label in labels}
        if unused_keys := [map_key for map_key in label_map if map_key not in used_keys]:
            problem = f"The label map names {format_sample(map(repr, unused_keys))}; the model does not"
            raise _make_mismatch_error(problem, labels, generators)
        if missing := [generator for generator in generators if generator not in mapped.values()]:
            raise _make_mismatch_error(f"The model has no label for {format_sample(missing)}", labels, generators)
        self.generator_by_label = mapped
        self._matrix = np.array([[mapped[label] == name for name in generators] for label in labels], np.float64)

    def apply(self, probabilities: ArrayLike) -> NDArray[np.float64]:
        """Reorder `probabilities` from label order to generator order, summing labels that share a generator."""
        matched = np.asarray(probabilities, np.float64) @ self._matrix
        if None not in self.generator_by_label.values():
            return matched
        # The task is closed-set, so renormalize. If excluded labels held all the probability, the generators tie.
        matched = np.maximum(matched, np.finfo(np.float64).tiny)
        return matched / matched.sum(axis=-1, keepdims=True)
