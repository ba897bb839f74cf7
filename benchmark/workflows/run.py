"""`run`: build, train, evaluate, attack, diagnose and rank. Every step is cached, so a repeated call resumes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fpdiag.attribution.architectures import BackboneOptions, parse_options
from fpdiag.attribution.training.train import train
from fpdiag.benchmark.comparison.compare import compare_submissions
from fpdiag.benchmark.comparison.entries import SubmissionArgument
from fpdiag.benchmark.comparison.schema import Comparison
from fpdiag.benchmark.diagnosis.diagnose import diagnose
from fpdiag.benchmark.evaluation.attacks.run import run_attack
from fpdiag.benchmark.evaluation.evaluate import evaluate
from fpdiag.benchmark.leaderboards.reproductions import mark_reproduced, read_reproductions
from fpdiag.benchmark.leaderboards.site import leaderboard
from fpdiag.builder.importing.import_dataset import execute_import, resolve_import_workspace
from fpdiag.builder.importing.plan import make_import_plan
from fpdiag.builder.machine import Machine
from fpdiag.builder.pipeline.build import BuildReport, execute_plan
from fpdiag.builder.planning.inputs import PathLike, resolve_build_inputs, resolve_machine
from fpdiag.builder.planning.plan import make_plan
from fpdiag.builder.recipes.import_schema import ImportRecipe
from fpdiag.builder.recipes.loader import load_any_recipe
from fpdiag.builder.recipes.schema import Recipe
from fpdiag.core.dataset import open_dataset
from fpdiag.core.errors import FpdiagError
from fpdiag.core.filesystem import lock_output_directory, validate_output_directory
from fpdiag.core.inference.model_files import fetch_model
from fpdiag.core.progress import log_step
from fpdiag.core.runtime.pool import prepare_cpu_workers
from fpdiag.core.schemas.submission import Submission

BASELINE = "shortcut"
MAX_SEEDS = 100
# The results come from this run, so a small sample and a replay of the successes suffice to detect a bug.
_RERUN_OPTIONS = {"sample": 24, "attack_clips": 0}


@dataclass(frozen=True)
class RunReport:
    """The result of `run`.

    Attributes:
        built: The dataset's directory and manifest.
        submissions: Scored submissions, by architecture.
        reports: Path of each diagnosis `report.html`, by architecture. The baseline has none.
        site: Path of the leaderboard's `index.html`.
        comparison: The scores over all seeds; None with one seed. Its tables are in `comparison`, beside `site`.
    """

    built: BuildReport
    submissions: dict[str, Submission]
    reports: dict[str, Path]
    site: Path
    comparison: Comparison | None = None


def run(
    recipe: PathLike | Recipe | ImportRecipe,
    corpus: PathLike | None = None,
    out: PathLike = ".",
    *,
    only: Sequence[str] = (),
    machine: PathLike | Machine | None = None,
    workers: int | None = None,
    attack: bool | None = None,
    seeds: int = 1,
) -> RunReport:
    """Build or import a dataset, then train, evaluate, diagnose and rank the recipe's architectures.

    Args:
        recipe: Name of a built-in recipe, path of a TOML file, or a loaded recipe.
        corpus: Corpus directory. None for the corpus kinds `demo` and `hub`. Overrides the `path` of a `[source]`.
        out: Root directory. The dataset is written to `out/fpdiag/<name>`, all other results to `out/runs/<name>`.
        only: Configs to build, in addition to `default` and those already built. Empty selects all.
        machine: Path of a machine file, or a loaded one. None uses the defaults.
        workers: Number of worker processes. Overrides the machine file.
        attack: Whether to run the ranked attack on each model. None runs it if the recipe has an `[attack]` table.
        seeds: Number of models per architecture, with consecutive seeds from the recipe's. All are compared; only the
            first is diagnosed and ranked.

    Returns:
        The build report, the submissions, and the paths of the reports and the leaderboard.

    Raises:
        FpdiagError: If an argument is invalid, the recipe has no architectures or no train split, or a step fails.
    """
    if not 1 <= seeds <= MAX_SEEDS:
        raise FpdiagError(f"seeds must be from 1 to {MAX_SEEDS}, not {seeds}.")
    recipe, machine = load_any_recipe(recipe), resolve_machine(machine, workers or None)
    root = Path(out).absolute() / "runs" / recipe.name
    architectures = _resolve_architectures(recipe, machine)
    validate_output_directory(root, "run")
    prepare_cpu_workers(preload=True)  # training needs torch, so the build's workers can share that server
    if isinstance(recipe, ImportRecipe):
        built = _import_dataset(recipe, corpus, out, only, machine, architectures)
    else:
        plan = make_plan(resolve_build_inputs(recipe, corpus, out, only=only, machine=machine))
        if not plan.missing:
            _fetch_backbones(architectures)
        log_step(f"Building {recipe.name}")
        built = execute_plan(plan)
    dataset = open_dataset(built.path)
    runtime: dict[str, Any] = {"device": machine.device, "workers": machine.workers}
    first_seed, *other_seeds = ((recipe.seed + offset) % 2**32 for offset in range(seeds))
    runs_attack = bool(recipe.attack) if attack is None else attack

    def create_submission(architecture: str, seed: int, model: Path, result: Path) -> Submission:
        log_step(f"Training {model.name}")
        train(architecture, dataset, model, seed=seed, options=architectures[architecture], **runtime)
        log_step(f"Evaluating {model.name}")
        submission = evaluate(model, dataset, result, **runtime)
        if not runs_attack:
            return submission
        log_step(f"Attacking {model.name}")
        return run_attack(model, dataset, result, **runtime)

    submissions, reports = {}, {}
    with lock_output_directory(root, "run"):
        for name in architectures:
            model, result = root / "models" / name, root / "results" / name
            submissions[name] = create_submission(name, first_seed, model, result)
            if read_reproductions(result.parent).find_rerun(submissions[name]) is None:
                rerun = mark_reproduced(result.parent, result, dataset, model=model, **_RERUN_OPTIONS, **runtime)
                if not rerun.ok:
                    log_step(f"{name} did not reproduce, so it is not ranked. {' '.join(rerun.problems)}")
            if name != BASELINE:
                log_step(f"Diagnosing {name}")
                output = root / "reports" / name
                diagnose(model, dataset, output, submission=result, baseline=root / "models" / BASELINE, **runtime)
                reports[name] = output / "report.html"
        leaderboard(root / "results", dataset, root / "site")
        compared: list[SubmissionArgument] = []
        for name, submission in submissions.items():
            results = [root / "results" / name]
            for seed in other_seeds:
                results.append(root / "seeds" / f"{name}-seed{seed}")  # outside `results`, so it is not ranked
                create_submission(name, seed, root / "models" / results[-1].name, results[-1])
            # Without a hash, as with a local backbone, only an explicit name groups the seeds.
            record = submission.model
            compared += results if record.configuration_hash else [(record.name, result) for result in results]
        comparison = compare_submissions(compared, dataset, root / "comparison") if other_seeds else None
    return RunReport(built, submissions, reports, root / "site" / "index.html", comparison)


def _import_dataset(
    recipe: ImportRecipe,
    corpus: PathLike | None,
    out: PathLike,
    only: Sequence[str],
    machine: Machine,
    architectures: dict[str, dict[str, Any]],
) -> BuildReport:
    if corpus is not None:
        recipe = recipe.model_copy(update={"source": recipe.source.model_copy(update={"path": str(corpus)})})
    workspace = resolve_import_workspace(recipe, out, machine)
    plan = make_import_plan(recipe, workspace.cache_directory)
    if "train" not in plan.configs["default"]:
        raise FpdiagError(
            f"The source of {recipe.name} has no train split. Use `fpdiag import`, then `fpdiag evaluate`."
        )
    _fetch_backbones(architectures)
    log_step(f"Importing {recipe.name}")
    manifest = execute_import(plan, workspace, only)
    return BuildReport(workspace.dataset_directory, manifest, dict(plan.source.left_out))


def _resolve_architectures(recipe: Recipe | ImportRecipe, machine: Machine) -> dict[str, dict[str, Any]]:
    """Return the options by architecture. The baseline is always first: reports compare every model with it."""
    if isinstance(recipe, Recipe) and not (recipe.architectures and recipe.splits.train):
        raise FpdiagError(
            f"The recipe {recipe.name} has no [architectures] or no train split, so there is nothing to train. "
            "Use `fpdiag build`, then `fpdiag evaluate`."
        )
    architectures = {name: dict(recipe.architectures.get(name, {})) for name in (BASELINE, *recipe.architectures)}
    for name, options in architectures.items():
        if isinstance(parsed := parse_options(name, options), BackboneOptions):
            # A recipe must not be able to enable pickles.
            options["allow_pickle"] = machine.allows_pickle(parsed.backbone)
    return architectures


def _fetch_backbones(architectures: dict[str, dict[str, Any]]) -> None:
    """Download the backbones, so that a download failure precedes a build that may take days."""
    for name, options in architectures.items():
        if isinstance(parsed := parse_options(name, options), BackboneOptions):
            fetch_model(parsed.backbone, allow_pickle=parsed.allow_pickle)
