"""Tries forecasters on the last values, to choose among them and to size the intervals."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from outrange.forecast.estimates.candidates import Candidate
from outrange.forecast.estimates.scales import Floats

FEWEST_CUTS = 3
_MOST_CUTS = 120
_MOST_STEPS = 60
_USUAL_STEPS = 18  # longer trials overlap more, so each counts for less
_MEMBERS = 5
_SHARPNESS = 6  # an eighth more error halves a forecaster's weight
_LEAST_WEIGHT = 0.1

_TRUST_IN_MODEL = 0.5
# Real errors have the tails of Student's t with 5 degrees of freedom, whose variance is 1 / 0.6.
_FREEDOM, _UNIT_VARIANCE = 5, 0.6
_DOUBT = 4  # few cuts understate the variance


class Member(NamedTuple):
    name: str
    forecast: Floats
    errors: Floats
    """[cuts, steps]; NaN at cuts that are too early for it, and past the end."""
    weight: float = 1.0


def plan_trials(count: int, horizon: int, season: int) -> tuple[int, int]:
    """How many of the last values are cut off in turn, and the steps forecast from each cut."""
    cuts = min(count // 2, max(3 * horizon, 3 * season, count // 4, 12), _MOST_CUTS)
    return cuts, min(max(horizon, 3), cuts, _MOST_STEPS)


def challenge(main: Member, candidates: Sequence[Candidate], values: Floats) -> list[Member]:
    """Lets the candidates that clearly beat the main forecaster join it or replace it.

    The members come best first, with weights that sum to 1.
    """
    tried = {c: try_errors(c, values, *main.errors.shape) for c in candidates}
    errors = {candidate: found for candidate, found in tried.items() if found is not None}
    scores = {c: _score(found, main.errors, c.luck) for c, found in errors.items()}
    members, best = [main], 1.0
    for candidate in sorted(scores, key=scores.__getitem__)[: _MEMBERS - 1]:
        weight = scores[candidate] ** -_SHARPNESS
        if weight < _LEAST_WEIGHT * best:
            break
        if (paths := try_paths(candidate, values, len(values), len(main.forecast))) is not None:
            members.append(Member(candidate.name, paths[0], errors[candidate], weight))
            best = max(best, weight)
    kept = sorted((m for m in members if m.weight >= _LEAST_WEIGHT * best), key=lambda m: -m.weight)
    return [m._replace(weight=m.weight / sum(other.weight for other in kept)) for m in kept]


def try_paths(candidate: Candidate, values: Floats, first: int, horizon: int) -> Floats | None:
    """Runs a candidate. A failed fit gives None, which leaves the others to compete."""
    with warnings.catch_warnings():
        # Whether an optimizer converged does not matter here: the back-test judges its result.
        warnings.simplefilter("ignore")
        try:
            paths = candidate.paths(values, first, horizon)
        except (ValueError, ArithmeticError):
            return None
    return paths if (np.abs(paths) < 1e100).all() else None


def try_errors(candidate: Candidate, values: Floats, cuts: int, steps: int) -> Floats | None:
    first = max(len(values) - cuts, candidate.needs)
    if len(values) - first < min(FEWEST_CUTS, cuts):
        return None
    if (paths := try_paths(candidate, values, first, steps)) is None:
        return None
    too_early = np.full((first - len(values) + cuts, steps), np.nan)
    return errors_of(np.concatenate([too_early, paths[:-1]]), values)


def errors_of(trials: Floats, values: Floats) -> Floats:
    cuts, steps = trials.shape
    truth = np.concatenate([values[-cuts:], np.full(steps, np.nan)])
    return np.asarray(trials - truth[np.arange(cuts)[:, None] + np.arange(steps)])


def _score(errors: Floats, main: Floats, luck: float) -> float:
    """Its error over the main forecaster's on the same cuts, raised by what luck may give."""
    tested = np.isfinite(errors)
    sizes = np.where(tested, np.abs([errors, main]), 0).sum(axis=1)  # [2, steps]
    sizes += 1e-12 * sizes[1].max() + 1e-100  # exact forecasters tie
    own, other = (sizes / sizes.sum(axis=0)) @ tested.sum(axis=0)  # far steps count as near ones
    cuts = tested[:, 0].sum() * min(1, _USUAL_STEPS / tested.shape[1])
    return float(own / other * np.exp(luck / np.sqrt(cuts)))


def half_widths(
    members: Sequence[Member], level: float, modeled: tuple[Floats, float] | None = None
) -> Floats:
    """Says how far the truth may lie from a forecast, by the errors of the back-test.

    `modeled` is the main forecaster's own variance, with that forecaster's weight.
    """
    weights = np.array([member.weight for member in members])
    forecasts = np.array([member.forecast for member in members])
    squares = np.square([member.errors for member in members])
    shares = np.einsum("m,mcs->cs", weights, np.isfinite(squares))
    with np.errstate(invalid="ignore"):
        squares = np.einsum("m,mcs->cs", weights, np.nan_to_num(squares)) / shares
    ahead, cuts = np.arange(1.0, forecasts.shape[1] + 1), int((shares[:, 0] > 0).sum())
    variance = _tested_variance(squares, ahead)
    if modeled:
        trust = _TRUST_IN_MODEL * modeled[1]
        variance = variance ** (1 - trust) * modeled[0] ** trust
    disagreement = weights @ (forecasts - weights @ forecasts) ** 2
    variance = (variance + disagreement) * (_UNIT_VARIANCE + _DOUBT / max(cuts, 7))
    return np.asarray(stdtrit(min(cuts, _FREEDOM), (1 + level) / 2) * np.sqrt(variance))


def _tested_variance(squares: Floats, ahead: Floats) -> Floats:
    """A power of the step smooths the few trials, and reaches the steps that had none."""
    trials = np.isfinite(squares).sum(axis=0)
    squares, trials = squares[:, trials > 0], trials[trials > 0]
    variances = np.nanmean(squares, axis=0)
    tested = np.arange(1.0, len(variances) + 1)
    power = 1.0
    if len(variances) > 1 and variances.min() > 0:
        slope = np.polyfit(np.log(tested), np.log(variances), 1, w=np.sqrt(trials))[0]
        power = float(np.clip(slope, 0, 3))
    return np.asarray(np.average(variances / tested**power, weights=trials) * ahead**power)
