"""The stages of an import that read audio: conditioning, removing duplicates, and perturbing."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fpdiag.builder.execution.cache import CachedRow, CacheEntry, compute_cache_key
from fpdiag.builder.execution.runner import Runner
from fpdiag.builder.importing.metadata import remove_false_pairs
from fpdiag.builder.importing.plan import ImportPlan
from fpdiag.builder.importing.source import MISSING_FILE, LabeledClip, Source
from fpdiag.builder.importing.splits import assign_configs
from fpdiag.builder.pipeline.conditioning import get_conditioning_key_inputs
from fpdiag.builder.pipeline.jobs import SourceJob
from fpdiag.core.audio.duplicates import AudioRow, find_class_duplicates, find_split_duplicates
from fpdiag.core.schemas.manifest import GateRecord

type Rows = dict[str, list[CachedRow]]  # by config


def condition_clips(plan: ImportPlan, runner: Runner) -> Rows:
    """Return the rows of the unperturbed configs. Unusable clips are removed from `plan`."""
    source, conditioning = plan.source, plan.recipe.conditioning
    key_inputs, jobs = get_conditioning_key_inputs(conditioning), {}
    for clip in source.clips:
        try:
            status = (path := Path(clip.path)).stat()
        except OSError:  # a dangling link
            continue
        # Not the content's hash, so that neither importing nor resuming reads the corpus an extra time. Unlike the
        # modification time, the change time cannot be preserved by a copy.
        key = compute_cache_key(
            "imported", clip.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns, key_inputs
        )
        jobs[clip.id] = SourceJob(runner.cache, key, path, conditioning)
    entries = dict(zip(jobs, runner.fill_cache(list(jobs.values()), "Conditioning", "cpu"), strict=True))
    source.remove_clips(lambda clip: entries[clip.id].rejection if clip.id in entries else MISSING_FILE)
    _remove_duplicate_audio(source, entries)
    if plan.has_inferred_utterances:
        remove_false_pairs(source.clips, {clip.id: entries[clip.id].values["native_duration"] for clip in source.clips})
    plan.configs = assign_configs(source, plan.labels)
    return {
        config: [_create_row(config, clip, entries[clip.id]) for clips in splits.values() for clip in clips]
        for config, splits in plan.configs.items()
    }


def _remove_duplicate_audio(source: Source, entries: Mapping[str, CacheEntry]) -> None:
    """Remove every copy of audio that has two labels, and the copies outside `test` of audio that is in it."""
    rows = [
        AudioRow(clip.id, "test" if clip.split == "test" else "train", clip.generator, entries[clip.id].samples_sha256)
        for clip in source.clips
    ]
    ambiguous = {row.samples_sha256 for row, _ in find_class_duplicates(rows)}
    reasons = {row.id: "the same audio as a test clip" for _, row in find_split_duplicates(rows, ())}
    reasons |= {row.id: "the same audio in two classes" for row in rows if row.samples_sha256 in ambiguous}
    source.remove_clips(lambda clip: reasons.get(clip.id))


def _create_row(config: str, clip: LabeledClip, entry: CacheEntry) -> CachedRow:
    columns = {
        **entry.values,
        "id": clip.id,
        "unknown_generator" if config == "unknown" else "generator": clip.generator,
        "utterance": clip.utterance,
        "speaker": clip.speaker,
        "text": clip.text,
        "references": [],
        "source_id": clip.id,
    }
    return CachedRow(str(clip.split), columns, entry)


def resolve_gate(plan: ImportPlan) -> tuple[GateRecord, str | None]:
    """Return the gate and its recognizer's revision, downloading it. Without text or conditions there is none."""
    gate, is_cropped = plan.recipe.gate, plan.recipe.conditioning.crop_seconds  # a crop has only part of the text
    if is_cropped or not (gate.recogniser and any(clip.text for clip in plan.select_clips_to_perturb())):
        return gate.model_copy(update={"recogniser": None}), None
    from fpdiag.builder.quality.asr import fetch_recognizer

    return gate, fetch_recognizer(gate.recogniser, gate.language).version


def perturb_sample(
    plan: ImportPlan, runner: Runner, rows: Rows, conditions: Sequence[str], gate: GateRecord, asr_revision: str | None
) -> Rows:
    """Return `rows` with a config for each of `conditions`, and with clean scores in the sampled rows of `default`."""
    if not conditions:
        return rows
    from fpdiag.builder.pipeline.measurement import MeasurementStage

    sampled_ids = {clip.id for clip in plan.select_clips_to_perturb()}
    stage = MeasurementStage(runner, gate, asr_revision, plan.recipe.seed, plan.recipe.conditioning.bits)
    measured = stage.measure_conditions(
        [row for row in rows["default"] if row.columns["id"] in sampled_ids],
        [plan.conditions[name] for name in conditions],
    )
    scored_rows = {row.columns["id"]: row for row in measured["default"]}
    return rows | measured | {"default": [scored_rows.get(row.columns["id"], row) for row in rows["default"]]}
