"""The simple forecasters that challenge the main one in the back-test."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from outrange.forecast.estimates.scales import Floats

Paths = Callable[[Floats, int, int], Floats]
"""(values, first, horizon) to forecasts, [cuts, horizon].

Row i sees `values[: first + i]` alone, and the last row sees them all. Parameters are fitted once,
on `values[:first]`.
"""


@dataclass(frozen=True)
class Candidate:
    name: str
    needs: int
    """The fewest values that it can be fitted on."""
    paths: Paths
    luck: float = 5.0
    """To draw level on n cuts, it needs exp(luck / √n) times less error than the main forecaster.

    A simple forecaster often leads a back-test by chance, and then falls behind.
    """


def naive_candidates(seasons: Iterable[int]) -> list[Candidate]:
    """Lists the forecasters that have nothing to optimize."""
    found = [
        LAST_VALUE,
        Candidate("mean", 2, _mean),
        Candidate("drift", 2, partial(_repeat, lag=1, drifts=True), luck=3),
        Candidate("last step", 2, _last_step),
        Candidate("line", 3, _line, luck=3),
    ]
    for season in sorted(seasons)[-1:]:  # the longest holds the shorter ones
        still, drifting = (partial(_repeat, lag=season, drifts=drifts) for drifts in (False, True))
        found.append(Candidate("seasonal naive", season, still))
        found.append(Candidate("seasonal drift", season + 1, drifting, luck=3))
    return found


def _slopes(values: Floats, first: int) -> Floats:
    """The least-squares slope of the values before each cut, [cuts, 1]."""
    seen = np.arange(first, len(values) + 1)
    sums = np.cumsum(values)[first - 1 :]
    moments = np.cumsum(values * np.arange(len(values)))[first - 1 :]
    return np.asarray((moments - sums * (seen - 1) / 2) * 12 / (seen**3 - seen))[:, None]


def _cuts(values: Floats, first: int) -> np.ndarray:
    return np.arange(first, len(values) + 1)[:, None]


def _repeat(values: Floats, first: int, horizon: int, lag: int, drifts: bool) -> Floats:
    cuts, ahead = _cuts(values, first), np.arange(horizon)
    paths: Floats = values[cuts - lag + ahead % lag]
    if drifts:
        rise = np.cumsum(values[lag:] - values[:-lag])[cuts - lag - 1] / (cuts - lag)
        paths += rise * (ahead // lag + 1)
    return paths


def _mean(values: Floats, first: int, horizon: int) -> Floats:
    cuts = _cuts(values, first)
    return np.repeat(np.cumsum(values)[cuts - 1] / cuts, horizon, axis=1)


def _last_step(values: Floats, first: int, horizon: int) -> Floats:
    cuts = _cuts(values, first)
    step = values[cuts - 1] - values[cuts - 2]
    return np.asarray(values[cuts - 1] + step * np.arange(1, horizon + 1))


def _line(values: Floats, first: int, horizon: int) -> Floats:
    from_middle = (_cuts(values, first) + 1) / 2 + np.arange(horizon)
    return np.asarray(_mean(values, first, horizon) + _slopes(values, first) * from_middle)


LAST_VALUE = Candidate("last value", 1, partial(_repeat, lag=1, drifts=False))


def _autoregression(values: Floats, first: int, horizon: int) -> Floats:
    """Regresses each value on the last few, for cycles whose length drifts or is not whole."""
    center, unit = values[:first].mean(), values[:first].std() or 1.0
    values, lags = (values - center) / unit, min(first // 4, 12)
    windows = np.lib.stride_tricks.sliding_window_view(values[:first], lags + 1)
    regressors = np.column_stack([np.ones(len(windows)), windows[:, -2::-1]])  # the latest first
    # An exact cycle leaves the weights open, and the smallest that fit are then taken.
    constant, *weights = np.linalg.lstsq(regressors, windows[:, -1])[0]
    if np.abs(np.roots([1, *np.negative(weights)])).max(initial=0) ** horizon > 10:
        raise ValueError("the fitted recurrence explodes")
    before = _cuts(values, first) + np.arange(-lags, 0)
    paths = np.pad(values[before], [(0, 0), (0, horizon)])
    for step in range(horizon):
        paths[:, lags + step] = paths[:, step : lags + step] @ weights[::-1] + constant
    return np.asarray(center + unit * paths[:, lags:])


AUTOREGRESSION = Candidate("autoregression", 10, _autoregression, luck=2.5)
