"""`outrange forecast` as Python calls."""

from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import SupportsFloat

from outrange.forecast.methods import Request
from outrange.forecast.reading.hints import Hints
from outrange.forecast.reading.sources import read_file, read_numbers
from outrange.forecast.series import Forecast


def forecast_numbers(
    values: str | Iterable[int | float | Decimal | SupportsFloat],
    horizon: int = 5,
    *,
    method: str = "auto",
    level: float = 0.95,
    season: int | None = None,
    run: str | Path | None = None,
) -> Forecast:
    """Continue one sequence: by an exact rule if one holds, or else by an estimate with intervals.

    `values` are evenly spaced numbers, or text such as "2, 3, 5". `run` is the folder of a trained
    hybrid model, to use in place of the shipped one.
    """
    request = Request(horizon, method, level, season, None if run is None else Path(run))
    return next(request.forecast_all([read_numbers(values)]))


def forecast_file(
    path: str | Path,
    horizon: int = 5,
    *,
    method: str = "auto",
    level: float = 0.95,
    season: int | None = None,
    run: str | Path | None = None,
    column: str | int | None = None,
    layout: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    absent: str = "missing",
) -> list[Forecast]:
    """Continue each sequence in a file. Among several, a bad one has `error` set.

    With `absent="zero"`, a date that has no row had the value 0, as in a table of counts.
    """
    request = Request(horizon, method, level, season, None if run is None else Path(run))
    hints = Hints(None if column is None else str(column), layout, decimal, date_format, absent)
    return list(request.forecast_all(read_file(Path(path), hints)))
