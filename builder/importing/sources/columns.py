"""Finding the role of each column in a table or a Hub dataset, and converting its rows to clips."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from fpdiag.builder.corpora.base import clean_transcript, normalize_speaker
from fpdiag.builder.importing.labels import is_real_label
from fpdiag.builder.importing.source import LabeledClip, parse_split
from fpdiag.builder.recipes.import_schema import SourceSpec
from fpdiag.core.errors import FpdiagError, format_sample, make_unknown_name_error
from fpdiag.core.tables.columns import normalize_column_name

_normalize_value = lru_cache(maxsize=100_000)(normalize_speaker)  # values repeat over many rows
_GENERIC_LABELS = ("label", "class")  # these may only tell real from fake
COLUMN_ALIASES = {
    "audio": ("file_name", "file", "filename", "path", "file_path", "filepath", "audio_path", "audio", "wav"),
    "label": ("generator", "model_name", "model", "system", "system_id", "attack", "vocoder", *_GENERIC_LABELS),
    "split": ("split", "subset", "partition"),
    "speaker": ("speaker", "speaker_id"),
    "text": ("text", "transcript", "transcription", "sentence"),
    "utterance": ("utterance", "utterance_id"),
}


def resolve_columns(table: Mapping[str, Iterable], spec: SourceSpec, origin: object) -> dict[str, str]:
    """Return the column of each role that `table` has. The role "class" is a real-or-fake column beside the label."""
    names = list(table)
    by_key = {normalize_column_name(name).replace(" ", "_"): name for name in names}
    columns: dict[str, str] = {}
    role: str
    for role, name in spec.columns.items():
        if (key := normalize_column_name(name).replace(" ", "_")) not in by_key:
            raise make_unknown_name_error(f"column in {origin} called", name, names)
        columns[role] = by_key[key]
    unassigned = {key: name for key, name in by_key.items() if name not in columns.values()}
    for role, aliases in COLUMN_ALIASES.items():
        matches = [] if role in columns else [alias for alias in aliases if alias in unassigned]
        has_both_kinds = [alias in _GENERIC_LABELS for alias in matches] == [False, True]
        if has_both_kinds and _adds_no_classes(*(table[unassigned[alias]] for alias in matches)):
            columns["class"] = unassigned[matches.pop()]
        if len(matches) > 1 and role != "text":
            raise FpdiagError(
                f"In {origin}, the {role} could be the column {' or '.join(matches)}. "
                f"Choose one, as in --column {role}={matches[0]}."
            )
        if matches:
            columns[role] = unassigned[matches[0]]
    for role in ("audio", "label"):
        if role not in columns:
            raise FpdiagError(
                f"{origin} has no {role} column: none is called {format_sample(COLUMN_ALIASES[role], 10)}. "
                f"Its columns are {format_sample((name[:40] for name in names), 12)}. "
                f"Add a header if it has none, or name the column with --column {role}=NAME."
            )
    return columns


def _adds_no_classes(specific: Iterable, generic: Iterable) -> bool:
    """Return whether the column `generic` is binary, or is `specific` under other names."""
    pairs = set(zip(specific, generic, strict=True))
    specific_count, generic_count = (len({pair[index] for pair in pairs}) for index in range(2))
    return generic_count <= 2 or len(pairs) == specific_count == generic_count


def create_clip(name: str, path: str, cells: Mapping[str, str], split: str | None, spec: SourceSpec) -> LabeledClip:
    """Return the clip of a row, given its `cells` by role. A split in the row overrides `split`."""
    if (split_name := cells.get("split")) and not (split := parse_split(split_name)):
        raise FpdiagError(f"{name} has the split {split_name[:40]!r}. Use train, dev or test.")
    label = cells["class" if "class" in cells and is_real_label(cells["class"], spec.real) else "label"]
    speaker, utterance = _normalize_value(cells.get("speaker", "")), _normalize_value(cells.get("utterance", ""))
    text = cells.get("text") and clean_transcript(cells["text"])
    return LabeledClip(name, path, label, split, speaker or None, text or None, utterance or None)
