"""Running an attack's searches, with one cache file per clip so that an interrupted attack resumes."""

import shutil
from pathlib import Path

import numpy as np

from fpdiag.benchmark.evaluation.attacks.tasks import (
    AttackContext,
    create_search_tasks,
    get_cache_path,
    read_cached_result,
    run_tasks,
    run_tasks_on_slurm,
)
from fpdiag.benchmark.evaluation.caching import SLURM_LOG_DIRECTORY, load_local_attributor
from fpdiag.benchmark.evaluation.predictors import ModelPredictor, SavedModel
from fpdiag.benchmark.scoring.adaptive import select_attack_sample
from fpdiag.benchmark.scoring.ground_truth import CLEAN_SPLIT, GroundTruth
from fpdiag.builder.machine import SlurmSetup
from fpdiag.core.hashing import hash_values
from fpdiag.core.progress import log_step, show_progress
from fpdiag.core.schemas.adaptive import AttackRun, AttackSettings, ClipAttack

ATTACK_CACHE_DIRECTORY = ".attack"
_MARGIN_TOLERANCE = 0.01


def search_sample(
    predictor: ModelPredictor,
    ground_truth: GroundTruth,
    settings: AttackSettings,
    directory: Path,
    slurm: SlurmSetup | None,
) -> AttackRun:
    """Search the sample's clips that have no cached result in the submission's `directory`."""
    model, context = predictor.model, AttackContext.create(settings, predictor, ground_truth)
    split = ground_truth.dataset.get_split(CLEAN_SPLIT.config, CLEAN_SPLIT.split)
    model_key, label_mapping = model.source.compute_cache_key(), predictor.match.generator_by_label
    key = hash_values(model_key, label_mapping, split.content_hash, context.gate.model_dump())
    cache_directory = directory / ATTACK_CACHE_DIRECTORY / key[:32]
    ids = select_attack_sample(ground_truth, settings.clips, settings.target)["id"].tolist()
    cached = (read_cached_result(get_cache_path(cache_directory, settings, row_id)) for row_id in ids)
    results = {clip.id: clip for clip in cached if clip}
    if model.source.is_loaded and not _reproduces_results(model, context, ground_truth, [*results.values()], slurm):
        log_step("The model's output has changed, so every clip is searched again.")
        shutil.rmtree(cache_directory)
        results = {}
    if missing := {row_id: index for index, row_id in enumerate(ids) if row_id not in results}:
        resumed = f"; {len(results)} are done" if results else ""
        log_step(f"Attacking {len(missing)} clips with up to {settings.queries} queries each{resumed}")
        tasks = create_search_tasks(context, ground_truth, missing, cache_directory)
        if slurm:
            outputs = run_tasks_on_slurm(model, list(tasks), slurm, directory / SLURM_LOG_DIRECTORY)
        else:
            outputs = run_tasks(model, tasks, len(missing))
        # A clip takes from one query to all of them, so the expected time uses the mean over the whole run.
        progress = show_progress(outputs, f"Attacking {model.record.name!r}", len(missing), smoothing=0)
        results |= {clip.id: clip for clip in progress}
    for stale_directory in set(cache_directory.parent.glob("*/")) - {cache_directory}:
        shutil.rmtree(stale_directory)
    return AttackRun(settings=settings, clips=[results[row_id] for row_id in ids])


def _reproduces_results(
    model: SavedModel,
    context: AttackContext,
    ground_truth: GroundTruth,
    results: list[ClipAttack],
    slurm: SlurmSetup | None,
) -> bool:
    """Check one clean margin. A plain module's output may depend on attributes that the cache key does not cover."""
    if (result := next((clip for clip in results if clip.measurable), None)) is None:
        return True
    (task,) = create_search_tasks(context, ground_truth, {result.id: 0})
    attributor = load_local_attributor(model, slurm)
    margins = context.compute_margins(context.predict(attributor, [task.clip.decode()]), task.generator)
    return bool(np.isclose(margins[0], result.margins[0], rtol=1e-3, atol=_MARGIN_TOLERANCE))
