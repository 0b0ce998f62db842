"""Tries forecasters on the last values, and combines the best."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from outrange.forecast.estimates.candidates import Candidate
from outrange.forecast.estimates.scales import Floats

FEWEST_CUTS = 3
_MOST_CUTS = 120
_MOST_STEPS = 60
_MEMBERS = 5
_SHARPNESS = 4  # a fifth more error halves a forecaster's weight
_LEAST_WEIGHT = 0.05


@dataclass(frozen=True)
class Combination:
    weights: dict[str, float]
    forecast: Floats
    disagreement: Floats
    """The variance among the members' forecasts, at each step."""
    squared_errors: Floats
    """The members' weighted mean, [cuts, steps]; NaN where the truth lies in the future."""


def combine_best(
    candidates: Sequence[Candidate], values: Floats, horizon: int, season: int
) -> Combination | None:
    """None if no candidate can be tried."""
    count = len(values)
    tail = min(count // 2, max(3 * horizon, 3 * season, count // 4, 12), _MOST_CUTS)
    steps = min(max(horizon, 3), tail, _MOST_STEPS)
    tried = {c: _errors(c, values, tail, steps) for c in candidates}
    errors = {candidate: found for candidate, found in tried.items() if found is not None}
    if not errors:
        return None
    scores = dict(zip(errors, _scores(np.stack(list(errors.values()))), strict=True))

    weights: dict[Candidate, float] = {}
    forecasts = []
    for candidate in sorted(scores, key=scores.__getitem__):
        weight = (scores[next(iter(weights), candidate)] / scores[candidate]) ** _SHARPNESS
        if len(weights) == _MEMBERS or weight < _LEAST_WEIGHT:
            break
        if (paths := try_paths(candidate, values, count, horizon)) is not None:
            weights[candidate] = weight
            forecasts.append(paths[0])
    if not weights:
        return None

    shares = np.array(list(weights.values())) / sum(weights.values())
    forecast = shares @ forecasts
    squares = np.ma.masked_invalid([errors[candidate] ** 2 for candidate in weights])
    return Combination(
        {candidate.name: float(share) for candidate, share in zip(weights, shares, strict=True)},
        forecast,
        shares @ (forecasts - forecast) ** 2,
        np.ma.filled(np.ma.average(squares, axis=0, weights=shares), np.nan),
    )


def try_paths(candidate: Candidate, values: Floats, first: int, horizon: int) -> Floats | None:
    """None if the fit fails, which leaves the other candidates to compete."""
    with warnings.catch_warnings():
        # Whether an optimizer converged does not matter here: the back-test judges its result.
        warnings.simplefilter("ignore")
        try:
            paths = candidate.paths(values, first, horizon)
        except (ValueError, ArithmeticError):
            return None
    return paths if (np.abs(paths) < 1e100).all() else None


def _errors(candidate: Candidate, values: Floats, tail: int, steps: int) -> Floats | None:
    """[tail, steps]; NaN at cuts that are too early for the candidate, and past the end."""
    count = len(values)
    first = max(count - tail, candidate.needs)
    if count - first < min(FEWEST_CUTS, tail):
        return None
    if (paths := try_paths(candidate, values, first, steps)) is None:
        return None
    padded = np.concatenate([values, np.full(steps, np.nan)])
    errors = np.full((tail, steps), np.nan)
    errors[first - count :] = paths[:-1] - padded[np.arange(first, count)[:, None] + range(steps)]
    return errors


def _scores(errors: Floats) -> Floats:
    """Each one's error over the median candidate's on the same cuts, with steps counting alike."""
    tested = np.isfinite(errors).any(axis=0)  # [cuts, steps]
    sizes = np.abs(errors[:, tested])  # [candidates, trials]
    sizes += 1e-12 * np.nanmax(sizes) + 1e-100  # exact forecasters tie
    usual, steps = np.nanmedian(sizes, axis=0), np.nonzero(tested)[1]
    per_step = (np.bincount(steps, usual) / np.bincount(steps))[steps]
    own = np.nansum(sizes / per_step, axis=1)
    return np.asarray(own / (np.isfinite(sizes) @ (usual / per_step)))
