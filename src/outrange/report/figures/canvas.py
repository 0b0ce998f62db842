"""What all figures share: sizes for a paper's page, and text that stays text."""

import math
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.figure
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from outrange.core.escaping import printable

DPI = 200
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "figure.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a label with dollar signs stays text
    "text.usetex": False,
    "svg.fonttype": "none",
    "figure.autolayout": False,  # a user's matplotlibrc must not lay a figure out again
    "figure.constrained_layout.use": False,
    "savefig.dpi": DPI,
    "savefig.bbox": "tight",  # the layout alone can cut off the titles of square panels
}

SHADE = "#E8ECF0"
MANY = 20
"""With more seeds, their marks are faint, and are a bitmap even in a PDF."""


@contextmanager
def styled() -> Iterator[None]:
    """Figures are made and saved inside."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box
        yield


class Figure(matplotlib.figure.Figure):
    """matplotlib reads its settings for fonts when it saves, which a user may do much later."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with styled():
            super().savefig(*arguments, **options)


def fade(count: int) -> float:
    """The opacity of each of so many marks, which would otherwise merge into a blot."""
    return min(1, max(0.05, MANY / count))


def baseline_handle() -> Line2D:
    return Line2D([], [], color="black", linestyle="dashed", linewidth=0.8)


def wrap(label: str, width: int = 34) -> str:
    return textwrap.fill(printable(label), width, max_lines=3, placeholder="…")


def panels(count: int, height: float) -> tuple[Figure, list[Axes]]:
    """One panel for each model, at most three to a row."""
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(3.0 * columns + 1.2, height * rows + 0.5), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
