"""Sets figures up for a paper's page, with text that stays text, and saves them as pictures."""

import math
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import groupby, pairwise
from typing import Any

import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_hex
from matplotlib.lines import Line2D
from matplotlib.mathtext import MathTextParser
from matplotlib.text import Text

from outrange.core.escaping import MATH, has_math, printable
from outrange.report import pictures

_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "figure.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # only a label that has passed `has_math` is parsed
    "text.usetex": False,
    "svg.fonttype": "none",
    "figure.autolayout": False,  # a user's matplotlibrc must not lay a figure out again
    "figure.constrained_layout.use": False,
    "savefig.dpi": pictures.DPI,
    "savefig.bbox": "tight",  # the layout alone can cut off the titles of square panels
}

_FOR_MATH = "\ue000"  # no printable label holds it
_STRIPE = 2.5  # in line widths
_LEVELS = 150
"""Lines coincide where they are on the same one of so many levels of a panel's height."""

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
    """Break a label into lines, and never inside its math."""
    label = printable(label)
    formulas = iter(MATH.findall(label))
    short = MATH.sub(_FOR_MATH, label) if has_math(label) else label
    lines = textwrap.fill(short, width, max_lines=3, placeholder="…")
    return re.sub(_FOR_MATH, lambda _: next(formulas), lines)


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
            _set_math(figure)
            for axes in figure.axes:
                _stripe_shared_stretches(axes)
            yield f"{stem}-{kind}-{sheet}" if sheet > 1 else f"{stem}-{kind}", kind, figure


def _set_math(figure: Figure) -> None:
    for text in figure.findobj(Text):
        if has_math(text.get_text()):
            with suppress(ValueError):  # what matplotlib cannot set stays text
                for line in text.get_text().splitlines():
                    MathTextParser("path").parse(line)
                text.set_parse_math(True)


def _stripe_shared_stretches(axes: Axes) -> None:
    """Where solid lines of several colors coincide, draw the colors in turn, so that all show."""
    lines = [line for line in axes.lines if line.get_linestyle() == "-"]
    lines = [line for line in lines if not line.get_rasterized()]
    if len(lines) < 2 or axes.get_yscale() != "linear" or not axes.dataLim.height >= 0:
        return
    level = float(np.ptp(axes.get_ylim())) / _LEVELS
    points = [np.asarray(line.get_xydata()) for line in lines]
    stretches = [
        list(pairwise(zip(xy[:, 0], np.round(xy[:, 1] / level), strict=True))) for xy in points
    ]
    colors_on: dict[object, dict[str, None]] = {}
    for line, own in zip(lines, stretches, strict=True):
        for stretch in own:  # a gap is NaN, which equals no other
            colors_on.setdefault(stretch, {})[to_hex(line.get_color())] = None
    width = max(line.get_linewidth() for line in lines)
    for line, own, xy in zip(lines, stretches, points, strict=True):
        color, runs, dashes, start = to_hex(line.get_color()), [], [], 0
        for colors, run in groupby(list(colors_on[stretch]) for stretch in own):
            end = start + len(list(run))
            if len(colors) > 1:
                runs.append(xy[start : end + 1])
                gap = _STRIPE * (len(colors) - 1)
                dashes.append((_STRIPE * colors.index(color), (_STRIPE, gap)))
            start = end
        if runs:
            stripes = LineCollection(runs, colors=color, linestyles=dashes, lw=width, zorder=3.5)
            stripes.set_gid("stripes")
            axes.add_collection(stripes, autolim=False)
