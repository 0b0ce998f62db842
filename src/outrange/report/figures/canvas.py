"""Sets figures up for a paper's page, with text that stays text, and saves them as pictures."""

import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib.figure
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from outrange.core.escaping import printable
from outrange.report import pictures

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
    "savefig.dpi": pictures.DPI,
    "savefig.bbox": "tight",  # the layout alone can cut off the titles of square panels
}

SHADE = "#E8ECF0"
MANY = 20
"""With more seeds, their marks are faint, and are a bitmap even in a PDF."""


@contextmanager
def styled() -> Iterator[None]:
    """Apply outrange's style to the figures that are made and saved inside."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box
        yield


class Figure(matplotlib.figure.Figure):
    """A figure that keeps its style when a user saves it later, as fonts are only chosen then."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with styled():
            super().savefig(*arguments, **options)


def fade(count: int) -> float:
    """Give the opacity of each of so many marks, which would otherwise merge into a blot."""
    return min(1, max(0.05, MANY / count))


def baseline_handle() -> Line2D:
    return Line2D([], [], color="black", linestyle="dashed", linewidth=0.8)


def wrap(label: str, width: int = 34) -> str:
    return textwrap.fill(printable(label), width, max_lines=3, placeholder="…")


def panels(count: int, height: float) -> tuple[Figure, list[Axes]]:
    """Make a figure with so many panels, at most three to a row."""
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(3.0 * columns + 1.2, height * rows + 0.5), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


Sheet = tuple[str, int, Figure | None]
"""A figure's kind, its number among those of the kind, and the figure if there is one."""


def render_sheets(
    sheets: Iterable[Sheet], stem: str, captions: Mapping[str, str]
) -> list[pictures.Picture]:
    """Draw and save figures. `sheets` must be lazy, since the style holds only in here."""
    with styled():
        return [
            pictures.render_figure(figure, name, captions[kind])
            for name, kind, figure in named(sheets, stem)
        ]


def named(sheets: Iterable[Sheet], stem: str) -> Iterator[tuple[str, str, Figure]]:
    """Give each sheet that has a figure as its file's name, its kind and the figure."""
    for kind, sheet, figure in sheets:
        if figure is not None:
            yield f"{stem}-{kind}-{sheet}" if sheet > 1 else f"{stem}-{kind}", kind, figure
