"""The manifest of an imported dataset. Like a built one's, it contains no timestamp and no local path."""

from collections import Counter
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fpdiag.builder.importing.metadata import list_disjoint_columns
from fpdiag.builder.importing.plan import ImportPlan
from fpdiag.builder.importing.stages import Rows
from fpdiag.builder.pipeline.manifest import remove_local_paths, summarize_condition
from fpdiag.builder.planning.tracks import list_tracks
from fpdiag.core.grouped_split import METADATA_COLUMNS
from fpdiag.core.schemas.manifest import (
    CorpusRecord,
    GateRecord,
    GeneratorRecord,
    GroupKind,
    ImportRecord,
    Manifest,
    Split,
)


def create_import_manifest(
    plan: ImportPlan, rows: Rows, configs: dict[str, dict[str, Split]], gate: GateRecord, asr_revision: str | None
) -> Manifest:
    """Return the manifest of `rows`, whose shards are listed in `configs`."""
    recipe, source, dataset_license = plan.recipe, plan.source, plan.license
    public_recipe = _dump_public_recipe(plan)

    def create_generator_records(config: str) -> list[GeneratorRecord]:
        fields: dict[str, Any] = {"kind": "imported", "keeps_speaker": False, "evidence": "The source's label."}
        return [
            GeneratorRecord(name=name, label=plan.labels[name], licence=dataset_license, **fields)
            for name in plan.list_generators(config)
        ]

    return Manifest(
        name=recipe.name,
        description=recipe.description,
        fpdiag_version=version("fpdiag"),
        seed=recipe.seed,
        corpus=CorpusRecord(
            name=source.name,
            licence=dataset_license,
            release=source.release,
            credit=source.credit,
            left_out={reason: len(names) for reason, names in sorted(source.left_out.items())},
        ),
        conditioning=recipe.conditioning,
        generators=create_generator_records("default"),
        unknown_generators=create_generator_records("unknown"),
        gate=gate.model_copy(update={"recogniser": gate.recogniser and public_recipe["gate"]["recogniser"]}),
        recogniser_revision=asr_revision,
        conditions={name: summarize_condition(item, rows.get(name, [])) for name, item in plan.conditions.items()},
        tracks=list_tracks(
            plan.conditions,
            has_train="train" in configs["default"],
            open_set_configs=[name for name in ("unknown", "reference") if "test" in configs.get(name, {})],
        ),
        configs=configs,
        recipe=public_recipe,
        imported=_create_import_record(plan),
    )


def _create_import_record(plan: ImportPlan) -> ImportRecord:
    test_clips, generator_count = plan.configs["default"]["test"], len(plan.list_generators("default"))
    generator_counts = Counter(name for name, _ in {(clip.utterance, clip.generator) for clip in test_clips})
    group_kinds = Counter[GroupKind](
        "utterance" if clip.utterance else "speaker" if clip.speaker else "clip" for clip in test_clips
    )
    sample_size, notes = len(plan.select_clips_to_perturb()), list(plan.source.notes)
    if plan.has_inferred_utterances and group_kinds["utterance"]:
        notes.append("Files of different classes with the same name and speaker count as one utterance.")
    return ImportRecord(
        format=plan.format,
        split_method=plan.split_method,
        columns=[column for column in METADATA_COLUMNS if any(getattr(clip, column) for clip in test_clips)],
        kept_apart=list_disjoint_columns(plan.source.clips),
        paired=None not in generator_counts and set(generator_counts.values()) == {generator_count},
        group_kind=group_kinds.most_common(1)[0][0],
        condition_sample=sample_size if 0 < sample_size < len(test_clips) else None,
        notes=notes,
    )


def _dump_public_recipe(plan: ImportPlan) -> dict[str, Any]:
    data = plan.recipe.model_dump(mode="json", exclude={"architectures": True, "source": {"path"}})
    data["source"] |= {"format": plan.format, "protocols": [Path(path).name for path in plan.recipe.source.protocols]}
    return remove_local_paths(data)
