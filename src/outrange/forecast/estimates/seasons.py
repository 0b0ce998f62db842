"""Finds the season of values that have no dates, and fills gaps along it."""

import numpy as np
from scipy.special import fdtrc

from outrange.forecast.estimates.scales import Floats
from outrange.forecast.limits import MAX_SEASON

_FALSE_ALARMS = 0.002


def detect_season(values: Floats) -> int:
    """The period whose phases best explain the changes, or else the levels; 1 for none."""
    steps = np.arange(len(values))
    levels = values - np.polyval(np.polyfit(steps, values, 1), steps)
    # Differences bury a smooth cycle in noise; levels see cycles in any drift, so ask more of them.
    return _best_period(np.diff(values), cycles=2, share=0.1) or (
        _best_period(levels, cycles=4, share=0.5) or 1
    )


def _best_period(values: Floats, cycles: int, share: float) -> int | None:
    count = len(values)
    values = values - values.mean()
    total = float(values @ values)
    if total < 1e-18:
        return None
    periods = range(2, min(count // cycles, MAX_SEASON) + 1)
    scores = {}
    for period in periods:
        phases = np.arange(count) % period
        explained = float((np.bincount(phases, values) ** 2 / np.bincount(phases)).sum()) / total
        left = max(1 - explained, 1e-12)
        ratio = explained / (period - 1) / (left / (count - period))
        chance = fdtrc(period - 1, count - period, ratio)
        if explained > share and chance * len(periods) < _FALSE_ALARMS:
            scores[period] = count * np.log(left) + period * np.log(count)  # Schwarz's criterion
    return min(scores, key=scores.__getitem__, default=None)


def fill_gaps(values: Floats, season: int) -> Floats:
    """A straight line across each gap, bent as the seasons before and after it bend."""
    steps = np.arange(len(values))
    known = ~np.isnan(values)
    filled = np.interp(steps, steps[known], values[known])
    if season == 1:
        return filled
    bends = []
    for shift in (-season, season):
        other = np.interp(steps + shift, steps, filled, left=np.nan, right=np.nan)
        bends.append(other - np.interp(steps, steps[known], other[known]))
    bend = np.nansum(bends, axis=0) / np.maximum(np.isfinite(bends).sum(axis=0), 1)
    return np.where(known, values, filled + bend)
