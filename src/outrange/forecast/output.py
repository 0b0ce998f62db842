"""Shows forecasts: as lines of JSON, as text for people, and with a bar while they are made."""

import dataclasses
import json
import math
import sys
from collections.abc import Iterator, Sequence
from decimal import Decimal
from fractions import Fraction

from outrange.forecast.numerals import format_number
from outrange.forecast.series import Forecast

_ESTIMATE_DIGITS = 3  # of the distance to a bound


def json_line(result: Forecast) -> str:
    names = (field.name for field in dataclasses.fields(result) if field.name != "past")
    return "{" + ", ".join(f'"{name}": {_json(getattr(result, name))}' for name in names) + "}"


def _json(value: object) -> str:
    """The json module refuses integers of more than 4,300 digits."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(_json, value))}]"
    return format_number(value) if isinstance(value, int) else json.dumps(value, allow_nan=False)


def describe(result: Forecast) -> str:
    if not result.forecast:
        return "No rule is claimed."
    if result.lower is None or result.upper is None:
        values = list(map(format_number, result.forecast))
        listed = _columns(list(zip(result.dates, values, strict=True))) if result.dates else None
        spare = f"It predicts {result.spare} of the given values without being fitted on them."
        return f"{listed or ', '.join(values)}\nRule: {result.rule}\n{spare}"

    steps = result.dates or [f"+{step}" for step in range(1, len(result.forecast) + 1)]
    share = f"{100 * (result.level or 0):g}%"
    rows: list[Sequence[str]] = [
        ("date" if result.dates else "step", "estimate", f"{share} from", "to")
    ]
    for step, *row in zip(steps, result.forecast, result.lower, result.upper, strict=True):
        rows.append((step, *_rounded(row)))
    models = ", ".join(f"{name} {weight:.0%}" for name, weight in (result.models or {}).items())
    lengths = " and ".join(map(str, result.seasons or ()))
    season = f"; {'seasons' if ' ' in lengths else 'a season'} of {lengths}" if lengths else ""
    return f"{_columns(rows)}\nAn estimate, from: {models}{season}."


def _rounded(row: Sequence[int | float]) -> list[str]:
    """An estimate and its bounds, without the digits that the interval leaves open."""
    value, lower, upper = map(Fraction, row)
    margin = min(value - lower, upper - value)
    if margin <= (abs(value) / 10**13 if isinstance(row[0], float) else 0):
        return list(map(format_number, row))
    # From logarithms, the upper bound can lie far away, and the lower one very near zero.
    below = lower if 0 < 100 * lower < margin else value - lower
    return [_round(value, margin), _round(lower, below), _round(upper, upper - value)]


def _round(value: Fraction, margin: Fraction) -> str:
    size = math.floor(math.log10(margin.numerator) - math.log10(margin.denominator))
    last = size + 1 - _ESTIMATE_DIGITS
    if last < 12:
        last = min(last, 0)
    digits = round(value / Fraction(10) ** last)
    if not digits and not -6 <= last <= 0:  # a zero would be written with an exponent
        return _round(value, abs(value)) if value else "0"
    return str(Decimal(f"{format_number(digits)}e{last}")).lower()


def _columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)


def with_progress(forecasts: Iterator[Forecast], count: int) -> Iterator[Forecast]:
    """Passes the forecasts on, with a bar on standard error if that is a terminal."""
    if count == 1 or not sys.stderr.isatty():
        yield from forecasts
        return
    from rich.console import Console  # slow to import
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    with Progress(
        *("Forecasting", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "left"),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        refresh_per_second=2,
        redirect_stdout=sys.stdout.isatty(),  # results that go to a file must stay there
    ) as bar:
        yield from bar.track(forecasts, count)
