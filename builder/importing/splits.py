"""Assigning imported clips to splits and configs, and sampling the clips to perturb."""

from collections.abc import Sequence
from typing import Literal

from fpdiag.builder.corpora.base import group_by
from fpdiag.builder.importing.source import LabeledClip, Source
from fpdiag.core.errors import FpdiagError, format_sample
from fpdiag.core.grouped_split import METADATA_COLUMNS, select_held_out_rows
from fpdiag.core.hashing import hash_values

type SplitMethod = Literal["official", "seeded", "mixed"]
type Configs = dict[str, dict[str, list[LabeledClip]]]  # by config, then by split

SPLIT_ORDER = ("train", "dev", "test")


def assign_splits(source: Source, test_share: float, seed: int) -> SplitMethod:
    """Keep the source's splits, and ensure that `test` has clips of the generators in `train`."""
    if any(clip.split for clip in source.clips):
        source.remove_clips(lambda clip: None if clip.split else "no split")
    splits = group_by(source.clips, lambda clip: clip.split or "train")
    train, dev, test = ({clip.generator for clip in splits.get(split, [])} - {None} for split in SPLIT_ORDER)
    known = train or test or dev
    if known & test:
        return "official"
    if known & dev:
        source.notes.append(
            "The source's development split is in test, because no other test clip is of a known generator."
        )
        for clip in splits["dev"]:
            clip.split = "test"
        return "official"
    if clips := splits.get("train"):
        metadata = {column: [getattr(clip, column) for clip in clips] for column in METADATA_COLUMNS}
        ids, labels = [clip.id for clip in clips], [clip.generator for clip in clips]
        for clip, is_test in zip(clips, select_held_out_rows(ids, labels, metadata, test_share, seed), strict=True):
            clip.split = "test" if is_test else "train"
    return "seeded" if len(splits) == 1 else "mixed"


def assign_configs(source: Source, labels: dict[str, str]) -> Configs:
    """Group the clips. A generator that `train` lacks is unknown; without `train`, those of `test` are known."""
    groups = group_by(source.clips, lambda clip: (clip.generator, clip.split))
    train, test = ({name for name, split in groups if name and split == side} for side in ("train", "test"))
    known = train or test
    excluded = "; ".join(
        f"{len(names):,} for {key} ({format_sample(names, 2)})" for key, names in source.left_out.items()
    )
    hint = f" Clips left out: {excluded}." if excluded else ""
    if len(known) < 2:
        found = format_sample(labels[name] for name in known) or "none"
        raise FpdiagError(
            f"Attribution needs clips of two or more generators, and the source has {found}.{hint} "
            "Check the source directory, --format and the labels."
        )
    if not known & test:
        raise FpdiagError(f"No clip of a generator in train remains for test.{hint} Add clips of more utterances.")
    configs: Configs = {"default": {}, "reference": {}, "unknown": {}}
    for (name, split), clips in sorted(groups.items(), key=lambda item: SPLIT_ORDER.index(str(item[0][1]))):
        config = "reference" if name is None else "default" if name in known else "unknown"
        configs[config].setdefault(str(split), []).extend(clips)
    for splits in configs.values():
        for clips in splits.values():
            clips.sort(key=lambda clip: clip.id)
    return {config: splits for config, splits in configs.items() if splits}


def sample_clips(clips: Sequence[LabeledClip], count: int | None, seed: int) -> list[LabeledClip]:
    """Return `count` of `clips`, in order, with each generator in proportion. A larger sample contains a smaller."""
    if count is None or count >= len(clips):
        return list(clips)
    classes = group_by(clips, lambda clip: clip.generator)
    if count < len(classes):
        raise FpdiagError(f"A condition sample of {count} cannot cover {len(classes)} generators. Use a larger one.")
    quantiles = []
    for members in classes.values():
        ranked = sorted((hash_values(seed, "condition sample", clip.id), clip.id) for clip in members)
        quantiles += [(index / len(members), *entry) for index, entry in enumerate(ranked)]
    sampled_ids = {row_id for *_, row_id in sorted(quantiles)[:count]}
    return [clip for clip in clips if clip.id in sampled_ids]
