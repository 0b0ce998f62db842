"""Makes an estimate with intervals from exact values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from outrange.core.errors import InputError
from outrange.core.imports import quick_imports
from outrange.forecast.estimates import backtest
from outrange.forecast.estimates.backtest import FEWEST_CUTS, Member, half_widths
from outrange.forecast.estimates.candidates import (
    AUTOREGRESSION,
    LAST_VALUE,
    Candidate,
    naive_candidates,
)
from outrange.forecast.estimates.patterns import continue_pattern
from outrange.forecast.estimates.scales import Floats, Logarithmic, Scale, best_scale, linear_scale
from outrange.forecast.estimates.seasons import fill_gaps, find_seasons
from outrange.forecast.numerals import Number

if TYPE_CHECKING:
    from outrange.forecast.hybrid import HybridForecaster

HYBRID = "hybrid"
STRUCTURAL = "structural"
# Older values cost time, and say little about the next ones.
_LATEST = 2_000
_FEWEST_FOR_FITS = 13  # the autoregression needs 10 values, and its back-test 3 more


@dataclass(frozen=True)
class Estimate:
    forecast: list[Fraction]
    lower: list[Fraction]
    upper: list[Fraction]
    weights: dict[str, float]
    seasons: tuple[float, ...] = ()
    warnings: tuple[str, ...] = ()


def estimate_by_backtest(
    values: Sequence[Number | None],
    horizon: int,
    level: float,
    season: int | None,
    calendar: Sequence[float],
    hybrid: Callable[[int], "HybridForecaster | None"],
) -> Estimate:
    """Estimates the next values by the forecasters that do best on the last ones.

    `hybrid` gives the model if a history of the given length is enough for it.
    """
    exact = _latest(values)
    if pattern := continue_pattern(exact, horizon):
        return _estimate_by_pattern(exact, *pattern, level)
    scale = best_scale(exact)
    floats = scale.to_floats(exact)
    if np.nanmin(floats) == np.nanmax(floats):
        still = _last_value(fill_gaps(floats, 1), horizon)
        return _estimate([still], half_widths([still], level), scale, floats)
    if season is None:
        seasons = find_seasons(fill_gaps(floats, 1), calendar)
    else:
        seasons = (season,) if 1 < season <= len(floats) - 3 else ()
    whole = [round(season) for season in seasons if season == round(season)]
    floats = fill_gaps(floats, max(whole, default=1))

    # These load numba, which a pattern does without.
    with quick_imports():
        from outrange.forecast.estimates.structural import SMOOTH_CURVE, forecast_structure

    plan = backtest.plan_trials(len(floats), horizon, max(whole, default=1))
    are_logs = isinstance(scale, Logarithmic)
    average, shown = forecast_structure(floats, are_logs, seasons, *plan, horizon)
    main = Member(STRUCTURAL, average.forecast, backtest.errors_of(average.trials, floats))
    candidates = [*naive_candidates(whole), SMOOTH_CURVE]
    if len(floats) >= _FEWEST_FOR_FITS:
        candidates.append(AUTOREGRESSION)
        if model := hybrid(len(floats) - FEWEST_CUTS):
            candidates.append(_as_candidate(model))
    members = backtest.challenge(main, candidates, floats)

    weight = sum(member.weight for member in members if member.name == STRUCTURAL)
    widths = half_widths(members, level, (average.variance, weight))
    found = _estimate(members, widths, scale, floats)
    used = set(shown if weight else ())
    used |= {max(whole) for member in members if member.name.startswith("seasonal")}
    return _keep_sign(replace(found, seasons=tuple(sorted(used))), exact)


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
    paths = backtest.try_paths(candidate, floats, len(floats), horizon)
    if paths is None:
        raise InputError(
            "the hybrid model's forecast grows without bound. "
            "Use a shorter --horizon, or --method auto."
        )
    # The last value stands in only where the model cannot be back-tested.
    tested = backtest.try_errors(candidate, floats, *backtest.plan_trials(len(floats), horizon, 1))
    errors = _last_value(floats, horizon).errors if tested is None else tested
    members = [Member(HYBRID, paths[0], errors)]
    found = _keep_sign(_estimate(members, half_widths(members, level), scale, floats), exact)
    borrowed = (
        f"the hybrid model could not be back-tested, which takes {model.window + FEWEST_CUTS} "
        "values. The intervals are as wide as those of repeating the last value."
    )
    return replace(found, warnings=(borrowed,)) if tested is None else found


def _estimate_by_pattern(
    values: Sequence[Fraction | None], name: str, forecast: list[Fraction], level: float
) -> Estimate:
    """The pattern may be chance, so the interval holds that of the last value, moved or not."""
    scale = linear_scale(values)
    floats = scale.to_floats(values)
    members = [_last_value(floats, len(forecast))]
    still = _estimate(members, half_widths(members, level), scale, floats)
    moves = [value - last for value, last in zip(forecast, still.forecast, strict=True)]
    lower = [bound + min(move, Fraction(0)) for bound, move in zip(still.lower, moves, strict=True)]
    upper = [bound + max(move, Fraction(0)) for bound, move in zip(still.upper, moves, strict=True)]
    found = Estimate(forecast, lower, upper, {name: 1.0})
    return found if min(forecast) < 0 else _keep_sign(found, values)


def _latest(values: Sequence[Number | None]) -> list[Fraction | None]:
    return [None if value is None else Fraction(value) for value in values[-_LATEST:]]


def _as_candidate(model: "HybridForecaster") -> Candidate:
    def paths(values: Floats, first: int, horizon: int) -> Floats:
        windows = np.lib.stride_tricks.sliding_window_view(values, model.window)
        return model.forecast(windows[first - model.window :].copy(), horizon)

    return Candidate(HYBRID, model.window, paths, luck=2.5)


def _last_value(floats: Floats, horizon: int) -> Member:
    errors = backtest.try_errors(LAST_VALUE, floats, *backtest.plan_trials(len(floats), horizon, 1))
    assert errors is not None  # it never fails
    return Member(LAST_VALUE.name, np.full(horizon, floats[-1]), errors)


def _estimate(members: Sequence[Member], widths: Floats, scale: Scale, floats: Floats) -> Estimate:
    rows = sum(member.weight * member.forecast for member in members) + np.outer([0, -1, 1], widths)
    if isinstance(scale, Logarithmic):
        # Far ahead, a wide interval of logarithms would be a number of millions of digits.
        reach = 4 * np.abs(np.diff(floats)).max() * np.arange(2, len(widths) + 2)
        rows = np.clip(rows, floats.min() - reach, floats.max() + reach)
    forecast, lower, upper = ([scale.to_exact(value) for value in row] for row in rows.tolist())
    return Estimate(forecast, lower, upper, {member.name: member.weight for member in members})


def _keep_sign(found: Estimate, values: Sequence[Fraction | None]) -> Estimate:
    """A series that was never negative is taken to be one that cannot be, such as a count."""
    known = [value for value in values if value is not None]
    if min(known) < 0:
        return found
    zero = Fraction(0)
    least_upper = Fraction(1) if all(value.denominator == 1 for value in known) else zero
    # Where a forecast is lifted to zero, its upper bound is lifted as far.
    lifted = (high - min(mid, zero) for high, mid in zip(found.upper, found.forecast, strict=True))
    return replace(
        found,
        forecast=[max(value, zero) for value in found.forecast],
        lower=[max(bound, zero) for bound in found.lower],
        upper=[max(bound, least_upper) for bound in lifted],
    )
