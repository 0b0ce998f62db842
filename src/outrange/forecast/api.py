"""Forecasts a user's numbers by a rule or by an estimate, whose libraries load only if needed."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, SupportsFloat

from outrange.core.errors import InputError, located, unknown
from outrange.core.imports import quick_imports
from outrange.forecast.limits import FEW_VALUES, MAX_HORIZON, MAX_SEASON
from outrange.forecast.numerals import plain_number
from outrange.forecast.reading.hints import Hints
from outrange.forecast.reading.sources import read_file, read_numbers
from outrange.forecast.series import Forecast, Series

if TYPE_CHECKING:
    from outrange.forecast.hybrid import HybridForecaster

METHODS = ("auto", "rule", "hybrid", "statistical")
_HIGHEST_LEVEL = 0.999999


@dataclass(frozen=True)
class Request:
    """Holds the settings of a forecast, checks them, and applies them to sequences."""

    horizon: int
    method: str = "auto"
    level: float = 0.95
    season: int | None = None
    run: Path | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(unknown("method", self.method, METHODS))
        if not 1 <= self.horizon <= MAX_HORIZON:
            raise InputError(f"--horizon is {self.horizon}. Ask for 1 to {MAX_HORIZON:,} values.")
        if not 0 < self.level <= _HIGHEST_LEVEL:
            raise InputError(
                f"--level is {self.level}. Give a share up to {_HIGHEST_LEVEL}, such as 0.95."
            )
        if self.season is not None and not 1 <= self.season <= MAX_SEASON:
            raise InputError(f"--season is {self.season}. Give 2 to {MAX_SEASON}, or 1 for none.")
        if self.season is not None and self.method in ("rule", "hybrid"):
            raise InputError(f"--method {self.method} takes no season. Remove --season.")
        if self.run is not None:
            if self.method in ("rule", "statistical"):
                raise InputError(f"--method {self.method} uses no trained model. Remove --run.")
            _ = self._hybrid  # a bad folder is one error, not one for each sequence

    def forecast_all(self, sequences: Sequence[Series]) -> Iterator[Forecast]:
        """Among several sequences, a bad one gives a forecast with `error`. Alone, it raises."""
        for series in sequences:
            try:
                yield self._forecast(series)
            except InputError as error:
                if len(sequences) == 1:
                    raise
                yield Forecast(series.id, line=series.line, label=series.label, error=str(error))

    @cached_property
    def _hybrid(self) -> "HybridForecaster":
        with quick_imports():
            from outrange.forecast.hybrid import load_hybrid

        return load_hybrid(self.run)

    def _hybrid_for(self, values: int) -> "HybridForecaster | None":
        # Every model is trained on this task, whose window is known without waiting for torch.
        from outrange.tasks.numeric.task import WINDOW

        return self._hybrid if values >= WINDOW else None

    def _forecast(self, series: Series) -> Forecast:
        with located(series.place):
            if series.error:
                raise InputError(series.error)
            if len(series.values) < 2:
                cause = "one value is too few" if series.values else "there are no values"
                raise InputError(f"{cause}. Give at least 2.")
            found = self._by_method(series)
            ahead = range(1, len(found.forecast) + 1)
            return dataclasses.replace(
                found,
                dates=tuple(map(series.timeline.label, ahead)) if series.timeline else None,
                line=series.line,
                label=series.label,
                warnings=series.warnings + found.warnings,
                past=series,
            )

    def _by_method(self, series: Series) -> Forecast:
        if self.method not in ("auto", "rule"):
            return self._by_estimate(series)
        ruled = self._by_rule(series)
        if ruled.rule:
            return ruled
        if self.method == "rule":
            why = ruled.warnings[0] if ruled.warnings else "no rule is claimed: none was found."
            return dataclasses.replace(ruled, warnings=(f"{why} --method auto gives an estimate.",))
        found = self._by_estimate(series)
        return dataclasses.replace(found, warnings=ruled.warnings + found.warnings)

    def _by_rule(self, series: Series) -> Forecast:
        """Without a rule, a warning gives any cause other than that none holds."""
        from outrange.forecast.rules.guessing import search_rule
        from outrange.forecast.rules.limits import OutOfReachError

        def refused(cause: str) -> Forecast:
            return Forecast(series.id, method="rule", warnings=(f"no rule is claimed: {cause}.",))

        terms = [value for value in series.values if value is not None]
        if len(terms) < len(series.values):
            return refused("values are missing")
        try:
            guess = search_rule(terms, self.horizon)
        except OutOfReachError:
            return refused(
                "one fits, but its terms become undefined or too large. Try a shorter --horizon"
            )
        if guess:
            forecast = tuple(map(plain_number, guess.forecast))
            return Forecast(series.id, forecast, "rule", guess.text, guess.spare)
        if len(terms) < FEW_VALUES:
            return refused(f"these {len(terms)} values are too little evidence for one. Give more")
        return Forecast(series.id, method="rule")

    def _by_estimate(self, series: Series) -> Forecast:
        from outrange.forecast.estimates import estimator

        values = series.values
        if self.method == "hybrid":
            found = estimator.estimate_by_hybrid(values, self.horizon, self.level, self._hybrid)
        else:
            calendar = series.timeline.seasons if series.timeline else ()
            # The shipped model knows families of number sequences, and no series of dates.
            has_hybrid = self.method == "auto" and (self.run or not series.timeline)
            hybrid = self._hybrid_for if has_hybrid else lambda _: None
            found = estimator.estimate_by_backtest(
                values, self.horizon, self.level, self.season, calendar, hybrid
            )
        warnings, seasons = list(found.warnings), tuple(map(round, found.seasons))
        if len(values) < FEW_VALUES:
            warnings.append(f"{len(values)} values are few: trust the intervals little.")
        elif self.season and len(values) < self.season + 3:
            warnings.append(f"a season of {self.season} takes more values, and is left out.")
        return Forecast(
            series.id,
            tuple(map(plain_number, found.forecast)),
            "hybrid" if found.weights.get(estimator.HYBRID, 0) > 0.5 else "statistical",
            lower=tuple(map(plain_number, found.lower)),
            upper=tuple(map(plain_number, found.upper)),
            level=self.level,
            models=found.weights,
            season=seasons[0] if seasons else None,
            seasons=seasons or None,
            warnings=tuple(warnings),
        )


def forecast_numbers(
    values: str | Iterable[int | float | Decimal | SupportsFloat],
    horizon: int = 5,
    *,
    method: str = "auto",
    level: float = 0.95,
    season: int | None = None,
    run: str | Path | None = None,
) -> Forecast:
    """Continues one sequence: by an exact rule if one holds, or else by an estimate.

    Args:
        values: Evenly spaced numbers, or text such as "2, 3, 5".
        horizon: How many values to forecast.
        method: "rule", "hybrid", "statistical", or "auto" for a rule, else the best estimate.
        level: The share of the true values that an estimate's intervals should cover.
        season: The values in a cycle, or 1 for none. By default it is found.
        run: The folder of a trained hybrid model, to use in place of the shipped one.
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
    """Continues each sequence in a file. Among several, a bad one has `error` set.

    Args:
        path: A file that holds a list, a sequence on each line, a table, or JSON.
        horizon: How many values to forecast.
        method: "rule", "hybrid", "statistical", or "auto" for a rule, else the best estimate.
        level: The share of the true values that an estimate's intervals should cover.
        season: The values in a cycle, or 1 for none. By default it is found.
        run: The folder of a trained hybrid model, to use in place of the shipped one.
        column: A table's column of values, by its name or by its number from 1.
        layout: "list", "rows" or "table". By default it is found.
        decimal: The decimal mark, "point" or "comma". By default it is found.
        date_format: How dates are written, as in "%d/%m/%Y". By default it is found.
        absent: What a date without a row means: "missing", or "zero" as in a table of counts.
    """
    request = Request(horizon, method, level, season, None if run is None else Path(run))
    hints = Hints(None if column is None else str(column), layout, decimal, date_format, absent)
    return list(request.forecast_all(read_file(Path(path), hints)))
