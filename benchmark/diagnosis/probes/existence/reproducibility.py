"""Probe 1: does a clip that was attributed correctly stay so when it is generated again under other seeds?"""

from fpdiag.benchmark.diagnosis.probes.context import NotRun, PairedDrop, ProbeContext, group_rows
from fpdiag.core.schemas.base import Record


class ReseedDrop(PairedDrop):
    utterances: int


class Reproducibility(Record):
    overall: PairedDrop
    by_generator: dict[str, ReseedDrop | None]  # None where none of its reseeded utterances was attributed correctly


def measure_reproducibility(context: ProbeContext) -> Reproducibility | NotRun:
    if skip_reason := context.get_skip_reason("reseed", "test"):
        return skip_reason
    rows = context.join_source_rows("reseed")
    if not rows["correct_before"].any():
        return NotRun(not_run="None of the reseeded utterances was attributed correctly under its original seed.")
    generators = {}
    for name, group in group_rows(rows, "generator", context.dataset.manifest.labels).items():
        pairs = group[group["correct_before"]]
        generators[name] = ReseedDrop.from_pairs(pairs, utterances=pairs["utterance"].nunique()) if len(pairs) else None
    return Reproducibility(overall=PairedDrop.from_pairs(rows[rows["correct_before"]]), by_generator=generators)
