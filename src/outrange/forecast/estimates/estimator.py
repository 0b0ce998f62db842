"""From exact values to an estimate with intervals."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from outrange.core.errors import InputError
from outrange.forecast.estimates.backtest import (
    FEWEST_CUTS,
    Combination,
    combine_best,
    try_paths,
)
from outrange.forecast.estimates.candidates import Candidate
from outrange.forecast.estimates.intervals import half_widths
from outrange.forecast.estimates.naive import LAST_VALUE, naive_candidates
from outrange.forecast.estimates.patterns import continue_pattern
from outrange.forecast.estimates.scales import Floats, Logarithmic, Scale, best_scale, linear_scale
from outrange.forecast.estimates.seasons import detect_season, fill_gaps
from outrange.forecast.numerals import Number

if TYPE_CHECKING:
    from outrange.forecast.hybrid import HybridForecaster

HYBRID = "hybrid"
# Older values cost time, and say little about the next ones.
_LATEST = 2_000
_FEWEST_FOR_FITS = 13


@dataclass(frozen=True)
class Estimate:
    forecast: list[Fraction]
    lower: list[Fraction]
    upper: list[Fraction]
    weights: dict[str, float]
    season: int
    warnings: tuple[str, ...] = ()


def estimate_by_backtest(
    values: Sequence[Number | None],
    horizon: int,
    level: float,
    season: int | None,
    hybrid: Callable[[int], "HybridForecaster | None"],
) -> Estimate:
    """`hybrid` gives the model if a history of the given length is enough for it."""
    exact = _latest(values)
    if pattern := continue_pattern(exact, horizon):
        return _estimate_by_pattern(exact, *pattern, level)
    scale = best_scale(exact)
    floats = scale.to_floats(exact)
    if season is None:
        season = detect_season(fill_gaps(floats, 1))
    floats = fill_gaps(floats, season)

    candidates = naive_candidates(season)
    if np.ptp(floats) == 0:
        candidates = [LAST_VALUE]
    elif len(floats) >= _FEWEST_FOR_FITS:
        from outrange.forecast.estimates.statistical import statistical_candidates

        candidates += statistical_candidates(season)
        if model := hybrid(len(floats) - FEWEST_CUTS):
            candidates.append(_as_candidate(model))
    combination = combine_best(candidates, floats, horizon, season)
    assert combination  # the last value never fails
    return _estimate(combination, scale, floats, level, season)


def estimate_by_hybrid(
    values: Sequence[Number | None], horizon: int, level: float, model: "HybridForecaster"
) -> Estimate:
    if len(values) < model.window:
        raise InputError(
            f"the hybrid model needs {model.window} values, and there are {len(values)}. "
            "Give more, or use --method auto."
        )
    exact = _latest(values)
    scale = linear_scale(exact)
    floats = fill_gaps(scale.to_floats(exact), 1)
    candidate = _as_candidate(model)
    paths = try_paths(candidate, floats, len(floats), horizon)
    if paths is None:
        raise InputError(
            "the hybrid model's forecast grows without bound. "
            "Use a shorter --horizon, or --method auto."
        )
    # The last value stands in only where the model cannot be back-tested.
    tested = combine_best([candidate], floats, horizon, 1)
    trials = tested or combine_best([LAST_VALUE], floats, horizon, 1)
    assert trials
    combination = dataclasses.replace(trials, forecast=paths[0], weights={HYBRID: 1.0})
    found = _estimate(combination, scale, floats, level, season=1)
    borrowed = (
        f"the hybrid model could not be back-tested, which takes {model.window + FEWEST_CUTS} "
        "values. The intervals are as wide as those of repeating the last value."
    )
    return found if tested else dataclasses.replace(found, warnings=(borrowed,))


def _estimate_by_pattern(
    values: Sequence[Fraction | None], name: str, forecast: list[Fraction], level: float
) -> Estimate:
    """The pattern may be chance, so the interval holds that of the last value, moved or not."""
    scale = linear_scale(values)
    floats = scale.to_floats(values)
    trials = combine_best([LAST_VALUE], floats, len(forecast), 1)
    assert trials
    still = _estimate(trials, scale, floats, level, season=1)
    moves = [value - last for value, last in zip(forecast, still.forecast, strict=True)]
    lower = [bound + min(move, Fraction(0)) for bound, move in zip(still.lower, moves, strict=True)]
    upper = [bound + max(move, Fraction(0)) for bound, move in zip(still.upper, moves, strict=True)]
    return Estimate(forecast, lower, upper, {name: 1.0}, season=1)


def _latest(values: Sequence[Number | None]) -> list[Fraction | None]:
    return [None if value is None else Fraction(value) for value in values[-_LATEST:]]


def _as_candidate(model: "HybridForecaster") -> Candidate:
    def paths(values: Floats, first: int, horizon: int) -> Floats:
        windows = np.lib.stride_tricks.sliding_window_view(values, model.window)
        return model.forecast(windows[first - model.window :].copy(), horizon)

    return Candidate(HYBRID, model.window, paths)


def _estimate(
    combination: Combination, scale: Scale, floats: Floats, level: float, season: int
) -> Estimate:
    widths = half_widths(combination, level)
    rows = combination.forecast + np.outer([0, -1, 1], widths)
    if isinstance(scale, Logarithmic):
        # Far ahead, a wide interval of logarithms would be a number of millions of digits.
        reach = 4 * np.abs(np.diff(floats)).max() * np.arange(2, len(widths) + 2)
        rows = np.clip(rows, floats.min() - reach, floats.max() + reach)
    forecast, lower, upper = ([scale.to_exact(value) for value in row] for row in rows.tolist())
    used = any(name.startswith("seasonal") for name in combination.weights)
    return Estimate(forecast, lower, upper, combination.weights, season if used else 1)
