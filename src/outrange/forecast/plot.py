"""Draws past values and their forecast."""

import io
import math
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from outrange.core.errors import InputError, shorten
from outrange.core.own_files import check_replaceable, write_own_file
from outrange.forecast.numerals import Number
from outrange.forecast.series import Forecast, Series
from outrange.report.figures.canvas import panels, styled, wrap

MAX_PANELS = 12
PAST, AHEAD = "#0072B2", "#D55E00"
_FORMATS = (".png", ".svg", ".pdf")


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"cannot draw {path}. End its name in {', '.join(_FORMATS)}.")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot write {path}. Name a file in a folder that exists.")
    check_replaceable(path)


def plot_forecasts(forecasts: Forecast | Sequence[Forecast], path: str | Path) -> None:
    """Draws past values and their forecast, with a panel for each of the first twelve sequences.

    Args:
        forecasts: What `forecast_numbers` or `forecast_file` gave.
        path: The file to write, whose name ends in .png, .svg or .pdf.
    """
    path = Path(path)
    check_plot_path(path)
    results = [forecasts] if isinstance(forecasts, Forecast) else forecasts
    drawn = [(result, result.past) for result in results if result.past][:MAX_PANELS]
    if not drawn:
        raise InputError(f"no sequence could be read, so {path} is not drawn.")
    content = io.BytesIO()
    with styled():
        figure, axes = panels(len(drawn), height=2.6)
        figure.set_figwidth(max(figure.get_figwidth(), 3.6 * min(len(drawn), 3), 7))
        for panel, (result, past) in zip(axes, drawn, strict=True):
            _draw(panel, result, past)
        figure.savefig(content, format=path.suffix[1:].lower())
    write_own_file(path, content.getvalue())


def _draw(axes: Axes, result: Forecast, past: Series) -> None:
    shown = past.values[-max(200, 5 * len(result.forecast)) :]
    rows, unit = _drawable([shown, result.forecast, result.lower or (), result.upper or ()])
    before, forecast, lower, upper = rows
    count = len(past.values)
    ahead = range(count + 1, count + len(forecast) + 1)
    line: dict[str, Any] = {"marker": "o", "markersize": 2.5, "linewidth": 1}
    axes.plot(range(count - len(shown) + 1, count + 1), before, color=PAST, label="past", **line)
    if forecast:
        kind = "by the rule" if result.rule else "estimate"
        axes.plot([count, count + 1], [before[-1], forecast[0]], color=AHEAD, linewidth=1)
        axes.plot(ahead, forecast, color=AHEAD, label=kind, **line)
    if lower and result.level:
        band = [count, *ahead], [before[-1], *lower], [before[-1], *upper]
        share = f"{100 * result.level:g}% interval"
        axes.fill_between(*band, color=AHEAD, alpha=0.2, linewidth=0, label=share)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    if timeline := past.timeline:
        steps = range(1, count + len(forecast) + 1)
        axes.xaxis.set_major_formatter(
            FuncFormatter(lambda x, _: timeline.label(round(x) - count) if x in steps else "")
        )
        axes.tick_params(axis="x", labelrotation=20)
    axes.set_title(shorten(result.name) + (f"\n{wrap(result.rule, 44)}" if result.rule else ""))
    axes.set_ylabel(unit)
    axes.legend()


def _drawable(rows: Sequence[Sequence[Number | float | None]]) -> tuple[list[list[float]], str]:
    """Floats that keep the values' differences, and an axis label that says what was done."""
    exact = [[None if value is None else Fraction(value) for value in row] for row in rows]
    known = [value for row in exact for value in row if value is not None]
    size, spread = max(map(abs, known)), max(known) - min(known)
    center, label = Fraction(0), "value"
    if 0 < spread * 10**12 < size:
        center, size, label = exact[0][-1] or center, spread, "difference from the last value"
    power = int(math.log10(size.numerator) - math.log10(size.denominator)) if size else 0
    if abs(power) < 100:
        power = 0
    unit = Fraction(10) ** power
    floats = [[math.nan if v is None else float((v - center) / unit) for v in row] for row in exact]
    return floats, f"{label}, in units of 1e{power}" if power else label
