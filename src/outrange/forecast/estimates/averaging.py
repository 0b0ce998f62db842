"""Forecasts under many models at once, and averages them by how well each explains the past."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from scipy.special import logsumexp

from outrange.forecast.estimates.scales import Floats

# No model is true, so each value's evidence counts for less as a series grows, up to M3's longest.
_FULL_EVIDENCE, _LONGEST, _FADING = 30, 130, 0.7


class Filtered(NamedTuple):
    """Every array has the models on its first axis."""

    errors: Floats
    """Of the forecast of each change, in units of `deviations`."""
    deviations: Floats
    trials: Floats
    """[models, cuts, steps]: the change from the last value before each of the last cuts."""
    forecasts: Floats
    """The change from the last value, for each step of the horizon."""
    variances: Floats


def filter_changes(changes: Floats, autocovariances: Floats, cuts: int, steps: int) -> Filtered:
    """Forecasts a series whose changes are stationary, exactly and under each model.

    The horizon is the lags beyond the changes' count, and has at least `steps` steps.
    """
    models, lags = autocovariances.shape
    past, ahead = (models, len(changes)), (models, lags - len(changes))
    found = Filtered(*map(np.zeros, (past, past, (models, cuts, steps), ahead, ahead)))
    _kernel(changes, autocovariances, *found)
    return found


def _schur(
    changes: Floats,
    autocovariances: Floats,
    errors: Floats,
    deviations: Floats,
    trials: Floats,
    forecasts: Floats,
    variances: Floats,
) -> None:
    """Schur's algorithm gives the Cholesky factor of a Toeplitz matrix one column at a time.

    Column t is the effect of the error at t on all later changes.
    """
    count, lags = len(changes), autocovariances.shape[1]
    first = count - trials.shape[1]
    column, other, expected = np.zeros(lags), np.zeros(lags), np.zeros(lags)
    for model in range(len(autocovariances)):
        unit = autocovariances[model, 0] ** 0.5
        for j in range(lags):
            column[j] = other[j] = autocovariances[model, j] / unit
            expected[j] = 0
        for t in range(lags):
            later = expected[t:]
            if first <= t <= count:
                path, total = trials[model, t - first] if t < count else forecasts[model], 0.0
                for j in range(len(path)):
                    path[j] = total = total + later[j]
            if t < count:
                deviations[model, t] = column[0]
                errors[model, t] = error = (changes[t] - later[0]) / column[0]
                for j in range(len(later)):
                    later[j] += error * column[j]
            else:
                total = 0.0
                for j in range(len(later)):
                    total += column[j]
                    variances[model, t - count + j] += total * total
            rest = other[t + 1 :]
            if len(rest):
                reflection = rest[0] / column[0]
                gain = (1 - reflection * reflection) ** -0.5
                for j in range(len(rest)):
                    kept, mixed = column[j], rest[j]
                    column[j] = gain * (kept - reflection * mixed)
                    rest[j] = gain * (mixed - reflection * kept)


try:
    _kernel: Callable[..., Any] = numba.njit(_schur, cache=True, error_model="numpy")
except RuntimeError:  # no folder for the cache can be written
    _kernel = numba.njit(_schur, error_model="numpy")


class Average(NamedTuple):
    trials: Floats
    """[cuts, steps]: forecasts from the last cuts, each from the values before it alone."""
    forecast: Floats
    variance: Floats
    weights: Floats
    evidence: Floats
    """A log likelihood, at each cut and at the end."""


def average_models(
    values: Floats, autocovariances: Floats, log_prior: Floats, cuts: int, steps: int, horizon: int
) -> Average:
    """Averages the models' forecasts by their evidence.

    A model is a row of `autocovariances`: those of the changes from step to step.
    """
    count = len(values) - 1
    needed = autocovariances[:, : count + max(horizon, steps)].copy()
    found = filter_changes(np.diff(values), needed, cuts, steps)

    # Absolute errors, since one outlier would rule a sum of squares.
    counts = np.arange(count - cuts, count + 1)
    sums = np.cumsum([np.abs(found.errors), np.log(found.deviations)], axis=2)
    sizes, determinants = np.pad(sums, [(0, 0), (0, 0), (1, 0)])[:, :, counts]
    likelihoods = -counts * np.log(np.maximum(sizes, 1e-300)) - determinants
    scores = log_prior[:, None] + worth_of_evidence(counts) * likelihoods  # [models, cuts + 1]
    evidence = logsumexp(scores, axis=0)
    weights = np.exp(scores - evidence)

    last = weights[:, -1]
    change = last @ found.forecasts
    variances = (found.errors**2).mean(axis=1)[:, None] * found.variances
    return Average(
        values[counts[:-1], None] + np.einsum("mc,mcs->cs", weights[:, :-1], found.trials),
        values[-1] + change[:horizon],
        (last @ (variances + (found.forecasts - change) ** 2))[:horizon],
        last,
        evidence,
    )


def worth_of_evidence(counts: np.ndarray) -> Floats:
    return np.asarray((_FULL_EVIDENCE / np.clip(counts, 10, _LONGEST)) ** _FADING)
