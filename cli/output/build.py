"""Printing the plans and reports of builds and imports."""

from typing import TYPE_CHECKING, Any

from fpdiag.cli.output.console import print_line, print_table
from fpdiag.core.errors import format_sample

if TYPE_CHECKING:
    from fpdiag.builder.importing.report import ImportReport
    from fpdiag.builder.pipeline.build import BuildReport
    from fpdiag.builder.planning.report import PlanReport
    from fpdiag.core.schemas.manifest import Manifest


def print_plan(plan: PlanReport) -> None:
    if plan.utterances:
        rows = [(split, count, format_sample(plan.speakers[split], 10)) for split, count in plan.utterances.items()]
        print_table(["split", "utterances", "speakers"], rows)
        print_line("\nClips: " + ", ".join(f"{config} {count:,}" for config, count in plan.clips.items()))
    _print_excluded(plan.left_out)
    print_line("\n- ".join(["\nMissing:", *plan.missing]) if plan.missing else "\nNothing is missing.")


def summarize_build(report: BuildReport) -> dict[str, Any]:
    return {
        "path": report.path,
        "name": report.manifest.name,
        "generators": report.manifest.labels,
        "configs": report.manifest.configs,
        "dropped": report.manifest.dropped,
        "left_out": report.left_out,
    }


def print_build(report: BuildReport) -> None:
    _print_splits(manifest := report.manifest)
    _print_excluded(report.left_out)
    if manifest.dropped:
        reasons = (
            f"{item.utterance} from {item.config} ({item.generator or 'recording'}: {item.reason})"
            for item in manifest.dropped
        )
        print_line(f"Dropped for every generator: {format_sample(reasons)}. manifest.json lists them all.")
    print_line(f"\nThe dataset is in {report.path}")


def summarize_import(report: ImportReport) -> dict[str, Any]:
    return {key: value for key, value in vars(report).items() if key != "manifest"}


def print_import(report: ImportReport) -> None:
    splits = [split for split in ("train", "dev", "test") if any(split in counts for counts in report.classes.values())]
    configs = dict.fromkeys(report.labels, "default") | dict.fromkeys(report.unknown_labels, "unknown")
    rows = [
        (label, configs.get(label, "reference"), *(f"{counts.get(split, 0):,}" for split in splits))
        for label, counts in report.classes.items()
    ]
    print_table(["label", "config", *splits], rows)
    print_line("")
    if report.manifest:
        _print_splits(report.manifest)
    else:
        print_table(
            ["config", "split", "rows"], [(*name.split("/"), f"{count:,}") for name, count in report.rows.items()]
        )
    print_line(f"\nFormat: {report.format}. Speakers: {report.speaker_count or 'unknown'}.")
    print_line(f"Splits: {report.split_method}. Kept apart: {', '.join(report.kept_apart) or 'only the clips'}.")
    print_line("\n".join([f"License: {report.license.name} ({report.license.terms}).", *report.notes]))
    _print_excluded(report.left_out)
    print_line(f"\nThe dataset is in {report.path}" if report.path else "\nNo audio was decoded.")


def _print_splits(manifest: Manifest) -> None:
    rows = []
    for split_id in manifest.split_ids:
        summary = manifest.conditions[split_id.config].summary if split_id.config in manifest.conditions else None
        passing = f"{summary.passing / summary.rows:.0%}" if summary else ""
        row_count = manifest.configs[split_id.config][split_id.split].rows
        rows.append((split_id.config, split_id.split, f"{row_count:,}", passing))
    print_table(["config", "split", "rows", "pass the gate"], rows)


def _print_excluded(excluded: dict[str, list[str]]) -> None:
    for reason, names in excluded.items():
        print_line(f"Excluded from the corpus ({reason}): {format_sample(names, 3)}")
