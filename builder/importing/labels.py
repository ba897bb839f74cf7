"""Converting a source's labels to generator names, and naming its rows."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from fpdiag.builder.corpora.base import normalize_speaker
from fpdiag.builder.importing.source import REAL_LABEL, LabeledClip, Source
from fpdiag.builder.pipeline.rows import make_row_id
from fpdiag.core.errors import FpdiagError, make_unknown_name_error
from fpdiag.core.hashing import hash_values
from fpdiag.core.text import normalize_name

MAX_CLASSES = 2000
_REAL_LABELS = ("bonafide", "real", "gt", "groundtruth")
_MAX_NAME_LENGTH = 64
_UNSAFE_ID_CHARACTERS = re.compile(r"[^\w.-]")


def is_real_label(label: str, real_labels: Collection[str]) -> bool:
    key = normalize_name(label)
    return re.sub(r"[ _-]", "", key) in _REAL_LABELS or key in map(normalize_name, real_labels)


def assign_generators(source: Source, real_labels: Collection[str]) -> dict[str, str]:
    """Set each clip's `generator`, and return the label of each generator name. Labels are case-insensitive."""
    counts = Counter(clip.label for clip in source.clips)
    cleaned = {label: "" if label == "-" else normalize_speaker(label) for label in counts}
    spellings: dict[str, str] = {}  # the most frequent, by key
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spellings.setdefault(normalize_name(cleaned[label]), cleaned[label])
    if len(spellings) > MAX_CLASSES:
        raise FpdiagError(
            f"The source has {len(spellings):,} labels, over the limit of {MAX_CLASSES:,}. Check --column."
        )
    for label in real_labels:
        if normalize_name(label) not in spellings:
            raise make_unknown_name_error("label for --real called", label, sorted(spellings.values()))
    names = _create_names([key for key in spellings if key and not is_real_label(key, real_labels)])
    generators = {label: names.get(normalize_name(cleaned[label])) for label in counts}
    has_label = {label: bool(cleaned[label]) or is_real_label(label, real_labels) for label in counts}
    source.remove_clips(lambda clip: None if has_label[clip.label] else "no label")
    for clip in source.clips:
        clip.generator = generators[clip.label]
    return {name: spellings[key] for key, name in names.items()}


def _create_names(keys: Sequence[str]) -> dict[str, str]:
    """Return a valid, unique name for each key. A name that would be lossy or shared ends with a hash of its key."""
    slugs = {key: re.sub(r"[^a-z0-9.]+", "-", key).strip(".-") for key in keys}
    counts = Counter([*slugs.values(), REAL_LABEL, ""])
    return {
        key: slug
        if len(slug) <= _MAX_NAME_LENGTH and (counts[slug] == 1 or slug == key)
        else f"{slug[: _MAX_NAME_LENGTH - 9] or 'class'}-{hash_values(key)[:8]}"
        for key, slug in slugs.items()
    }


def assign_ids(clips: Sequence[LabeledClip]) -> None:
    """Set each clip's `id` from its generator and its stem or, if stems repeat in a class, its name. Ids are unique."""
    stems = [clip.stem for clip in clips]
    if len({(stem, clip.generator) for stem, clip in zip(stems, clips, strict=True)}) < len(clips):
        stems = [clip.name.rpartition(".")[0] or clip.name for clip in clips]
    used_ids = set()
    for stem, clip in zip(stems, clips, strict=True):
        clip.id = make_row_id(_UNSAFE_ID_CHARACTERS.sub("_", stem), clip.generator or REAL_LABEL)
        while clip.id in used_ids:
            clip.id = make_row_id(hash_values(clip.name, clip.id)[:8], clip.id)
        used_ids.add(clip.id)
