"""The result of an import or of its plan."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from fpdiag.builder.importing.metadata import list_disjoint_columns
from fpdiag.builder.importing.plan import ImportPlan
from fpdiag.builder.importing.source import REAL_LABEL
from fpdiag.core.schemas.license import Licence
from fpdiag.core.schemas.manifest import Manifest


@dataclass(frozen=True)
class ImportReport:
    """The result of `import_dataset`.

    Attributes:
        name: Name of the dataset.
        format: Format of the source.
        rows: Row count by `<config>/<split>`.
        labels: The source's labels of the known generators, in label order.
        unknown_labels: The labels that `train` lacks.
        classes: Row count by label, then by split. Real speech has the label `real`.
        speaker_count: Number of distinct speakers.
        split_method: "official", "seeded", or "mixed" if the source's train split was divided by seed.
        kept_apart: Those of "utterance", "speaker" and "text" of which no value is in both train and test.
        license: License of the audio.
        notes: Facts about the source that its card states.
        left_out: Names of the excluded files, by reason.
        path: Directory of the dataset; None for a plan.
        manifest: Contents of its `manifest.json`; None for a plan.
    """

    name: str
    format: str
    rows: dict[str, int]
    labels: list[str]
    unknown_labels: list[str]
    classes: dict[str, dict[str, int]]
    speaker_count: int
    split_method: str
    kept_apart: list[str]
    license: Licence
    notes: list[str]
    left_out: dict[str, list[str]]
    path: Path | None
    manifest: Manifest | None


def create_report(plan: ImportPlan, path: Path | None = None, manifest: Manifest | None = None) -> ImportReport:
    rows: dict[str, int] = {}
    classes: dict[str, dict[str, int]] = {}
    for config, splits in plan.configs.items():
        for split, clips in splits.items():
            rows[f"{config}/{split}"] = len(clips)
            for name, count in sorted(Counter(clip.generator or "" for clip in clips).items()):
                classes.setdefault(plan.labels.get(name, REAL_LABEL), {})[split] = count
    conditions = [name for name in plan.conditions if manifest is None or name in manifest.configs]
    rows |= dict.fromkeys((f"{name}/test" for name in conditions), len(plan.select_clips_to_perturb()))
    return ImportReport(
        name=plan.recipe.name,
        format=plan.format,
        rows=rows,
        labels=[plan.labels[name] for name in plan.list_generators("default")],
        unknown_labels=[plan.labels[name] for name in plan.list_generators("unknown")],
        classes=classes,
        speaker_count=len({clip.speaker for clip in plan.source.clips} - {None}),
        split_method=plan.split_method,
        kept_apart=list(list_disjoint_columns(plan.source.clips)),
        license=plan.license,
        notes=manifest.imported.notes if manifest and manifest.imported else plan.source.notes,
        left_out=dict(plan.source.left_out),
        path=path,
        manifest=manifest,
    )
