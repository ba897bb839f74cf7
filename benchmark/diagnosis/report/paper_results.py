"""The paper's results for Probe 2, beside a report's.

They are second-hand: transcribed from a machine-written digest of arXiv 2609.00765, and not checked against its tables.
"""

from typing import NamedTuple

from fpdiag.benchmark.diagnosis.probes.imperceptible import Imperceptible
from fpdiag.benchmark.rendering.table import Column, Table


class PaperResult(NamedTuple):
    """Drops, their deviation over generators and the pass rate are in percent."""

    wavlm_drop: float
    w2vbert_drop: float
    deviation: float
    pass_rate: float
    delta_dnsmos: float
    stoi: float


PAPER_RESULTS = {
    "pp-0.2": PaperResult(11.3, 0.8, 1.0, 96.4, 0.231, 0.9991),
    "pp-0.4": PaperResult(19.4, 2.4, 4.1, 95.2, 0.291, 0.9975),
    "hd-20": PaperResult(1.7, 0.8, 1.3, 99.8, 0.040, 0.9996),
    "hd-10": PaperResult(2.9, 1.3, 2.4, 99.4, 0.066, 0.9996),
    "es-5": PaperResult(41.9, 6.8, 10.0, 73.0, 0.702, 0.9800),
    "es-10": PaperResult(48.3, 20.7, 23.2, 2.0, 1.333, 0.9283),
    "bd-10": PaperResult(29.9, 48.2, 30.3, 94.4, 0.205, 0.9909),
    "bd-8": PaperResult(55.4, 70.5, 28.4, 54.8, 0.681, 0.9739),
    "bn-40": PaperResult(19.7, 5.2, 11.0, 99.9, 0.081, 0.9943),
    "bn-20": PaperResult(17.5, 4.7, 10.1, 99.8, 0.094, 0.9906),
}


def _make_paper_column(measure: str, digits: int) -> Column:
    return Column(f"Paper's {measure} (second-hand)", digits=digits)  # in the title, as a CSV file has no caption


def tabulate_paper_results(probe: Imperceptible) -> Table | None:
    """Return the comparison, or None if `probe` has none of the paper's conditions."""
    columns = [
        Column("Condition", "text"),
        *(Column("Drop", "points"), _make_paper_column("w2v-bert drop", 1), _make_paper_column("WavLM drop", 1)),
        *(Column("SD over generators", "points"), _make_paper_column("SD", 1)),
        *(Column("STOI", digits=4), _make_paper_column("STOI", 4)),
        *(Column("ΔDNSMOS", digits=3), _make_paper_column("ΔDNSMOS", 3)),
        *(Column("Passing, %", "percent"), _make_paper_column("passing %", 1)),
    ]
    rows = [
        [
            name,
            *(ours.drop, paper.w2vbert_drop, paper.wavlm_drop),
            *(ours.spread, paper.deviation),
            *(ours.stoi, paper.stoi),
            *(ours.delta_dnsmos, paper.delta_dnsmos),
            *(ours.transparent_share, paper.pass_rate),
        ]
        for name, paper in PAPER_RESULTS.items()
        if (ours := probe.conditions.get(name))
    ]
    caption = (
        "This report's figures beside the paper's, which are second-hand: from a machine-written digest of the paper. "
        "The paper's are for its ten generators on VCTK and its own w2v-bert-MLP and WavLM-AASIST, so a difference may "
        "come from the data, the model or the operator. Drops and their standard deviation (SD) are in points."
    )
    return Table(caption, columns, rows) if rows else None
