"""The style of the report's figures, and their export as PDF and PNG."""

import io
from base64 import b64encode
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fpdiag.benchmark.diagnosis.probes.spectra import BAND_COUNT, FRAME_SECONDS, get_band_frequencies
from fpdiag.benchmark.scoring.statistics import Floats
from fpdiag.core.filesystem import create_atomic_path

_WIDTH_INCHES = 10
_PAGE_DPI = 150
_MAX_LABEL_LENGTH = 28
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "text.parse_math": False,  # a label may contain dollar signs
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}


def use_report_style() -> AbstractContextManager[None]:
    """Return a context that applies the report's style, overriding the user's matplotlibrc."""
    return style.context(["default", _STYLE])


def make_subplots(row_count: int, column_count: int, height: float, **options: Any) -> tuple[Figure, Any]:
    figure = Figure((_WIDTH_INCHES, height), layout="constrained")
    return figure, figure.subplots(row_count, column_count, squeeze=False, **options)


def shorten_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """Return `labels` with only the end of each long one, unless that would make two of them equal."""
    ends = {
        name: label if len(label) <= _MAX_LABEL_LENGTH else f"\N{HORIZONTAL ELLIPSIS}{label[1 - _MAX_LABEL_LENGTH :]}"
        for name, label in labels.items()
    }
    counts = Counter(ends.values())
    return {name: end if counts[end] == 1 else labels[name] for name, end in ends.items()}


def get_line_style(index: int) -> dict[str, Any]:
    return {"color": colormaps["tab10"](index % 10), "linestyle": ("-", "--", ":")[index // 10 % 3]}


def draw_spectrogram(axes: Axes, mel: Floats, peak: float, colormap: str = "magma") -> Any:
    extent = (0, len(mel) * FRAME_SECONDS, 0, BAND_COUNT)
    return axes.imshow(
        mel.T, colormap, vmin=peak - 80, vmax=peak, origin="lower", aspect="auto", extent=extent, interpolation="none"
    )


def set_frequency_ticks(axes: Axes, kilohertz: Sequence[int] = (1, 2, 4, 7)) -> None:
    bands = np.interp(np.multiply(kilohertz, 1000), get_band_frequencies(), np.arange(BAND_COUNT) + 0.5)
    axes.set_yticks(bands, map(str, kilohertz))


def save_figure(figure: Figure, pdf_path: Path) -> str:
    """Write `figure` to `pdf_path`, and return it as a PNG data URL."""
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=_PAGE_DPI)
    figure.set_layout_engine("none")  # reuses the layout, which takes half of the time
    with create_atomic_path(pdf_path) as temporary_path:
        figure.savefig(temporary_path, format="pdf", dpi=_PAGE_DPI, metadata={"CreationDate": None})
    return f"data:image/png;base64,{b64encode(png.getvalue()).decode()}"
