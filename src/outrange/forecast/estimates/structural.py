"""The families of models that are averaged: the structural ones, and smooth curves."""

from functools import lru_cache

import numpy as np
from scipy.special import expit, log_expit, ndtri
from scipy.stats.qmc import Sobol

from outrange.forecast.estimates.averaging import Average, average_models, worth_of_evidence
from outrange.forecast.estimates.candidates import Candidate
from outrange.forecast.estimates.scales import Floats
from outrange.forecast.limits import MAX_SEASONS

MODELS = 256
_GRID = Sobol(6 + 4 * MAX_SEASONS, scramble=False).random(MODELS).T[:, :, None] + 0.5 / MODELS
_NORMAL = ndtri(_GRID)

# Logarithms of variances, and logits of what is kept from step to step: (center, spread).
# They were fitted to the M3 series with odd numbers.
_NOISE = (0.5, 4.0)
_SWING = (-1.0, 2.3)
_SLOPE = (-1.8, 2.8)
_SLOPE_KEPT = (-0.3, 1.3)
_DRIFT = (-1.8, 2.0)
_SHARP_SEASON = (-1.5, 3.0)
_SMOOTH_SEASON = (-0.3, 4.3)
_SEASON_KEPT = (4.1, 0.4)  # from cycle to cycle
_SWING_KEPT = 0.7
# Growth by ratios seldom lasts, so the slope of logarithms is taken to be smaller and briefer.
_LOG_SLOPE, _LOG_KEPT, _LOG_DRIFT = -1.7, -1.0, -0.4

# A quarter of the models suit series much cleaner than M3's, and count only on clear evidence.
_CLEANNESS = np.maximum(48 * (_GRID[5] - 0.75), 0)
LOG_PRIOR = np.where(_CLEANNESS[:, 0] > 0, -3.0, 0.0)
HAS_SEASON = _GRID[9::4, :, 0] > 0.125
"""[seasons, models]. An eighth lack each season, which shows whether the values bear it out."""

# The log odds of logarithms, and the worth of the evidence for them. A spread that grows with the
# level says more about a season's size than about a trend's shape.
_WITH_SEASON, _WITHOUT_SEASON = (-1.0, 0.5), (-0.4, 0.1)
_SURE_OF_SEASON = 0.95
Seasons = tuple[float, ...]

# Every pair of the steps over which the slope changes, and its variance beside the noise's.
_REACH, _VARIANCE = np.reshape(
    np.meshgrid(np.geomspace(2, 200, 8), np.geomspace(1e-2, 1e8, 9)), (2, -1, 1)
)


@lru_cache(maxsize=8)
def autocovariances(lags: int, seasons: tuple[float, ...], of_logs: bool) -> Floats:
    """Gives the structural models as a table of [models, lags].

    Each is a sum of a random walk, noise, trends and seasons, in its own proportions, and is given
    by the autocovariance of its changes from step to step.
    """
    lag = np.arange(lags + 1.0)
    levels = _variance(0, _NOISE, _CLEANNESS / 3) * (lag == 0)
    levels += _variance(1, _SWING) * _SWING_KEPT**lag
    for number, season in enumerate(seasons):
        levels += HAS_SEASON[number, :, None] * _seasonal(lag, season, 6 + 4 * number)
    changes = 2 * levels[:, :-1] - levels[:, 1:] - levels[:, np.abs(np.arange(-1, lags - 1))]
    kept = expit(_spread(3, _SLOPE_KEPT) + of_logs * _LOG_KEPT)
    changes += _variance(2, _SLOPE, of_logs * _LOG_SLOPE) * kept ** lag[:-1]
    changes += _variance(4, _DRIFT, _CLEANNESS + of_logs * _LOG_DRIFT)
    return np.asarray(changes + (lag[:-1] == 0))


def _seasonal(lag: Floats, season: float, axis: int) -> Floats:
    apart = np.sin(np.pi * lag / season) ** 2
    if season == round(season):
        sharp = (lag % season == 0) - 1 / season
    else:  # no two values share a phase, so neighbors stand in
        sharp = np.exp(-apart * min(season, 60) ** 2 / 7)
    shape = _variance(axis, _SHARP_SEASON, _CLEANNESS) * sharp
    shape += _variance(axis + 1, _SMOOTH_SEASON, _CLEANNESS) * np.exp(-2 * apart)
    return np.asarray(shape * expit(_spread(axis + 2, _SEASON_KEPT) + _CLEANNESS) ** (lag / season))


def _spread(axis: int, prior: tuple[float, float]) -> Floats:
    return np.asarray(prior[0] + prior[1] * _NORMAL[axis])


def _variance(axis: int, prior: tuple[float, float], shift: Floats | float = 0.0) -> Floats:
    # Beyond this limit, rounding would swamp the random walk.
    return np.exp(np.minimum(_spread(axis, prior) + shift, 18))


def forecast_structure(
    values: Floats, are_logs: bool, seasons: Seasons, cuts: int, steps: int, horizon: int
) -> tuple[Average, Seasons]:
    """Makes the main forecast, from the structural models of the values and their logarithms.

    It gives the average on the scale of `values`, and the seasons that they bear out.
    """
    lags = 160 * ((len(values) + max(horizon, steps)) // 160 + 1)  # one table for many lengths

    def average(series: Floats, of_logs: bool) -> Average:
        table = autocovariances(lags, seasons, of_logs)
        return average_models(series, table, LOG_PRIOR, cuts, steps, horizon)

    own = average(values, are_logs)
    shares = HAS_SEASON @ own.weights
    shown = tuple(s for s, share in zip(seasons, shares, strict=False) if share > _SURE_OF_SEASON)
    if not are_logs and values.min() <= 0:
        return own, shown
    logs = values if are_logs else np.log(values)
    if np.ptp(logs) > 200:  # floats would not hold the squares
        return own, shown
    unit = logs[0] if are_logs else 0.0
    plain = average(np.exp(logs - unit), False) if are_logs else own
    logged = own if are_logs else average(logs, True)

    # The Jacobian makes the two likelihoods comparable.
    counts = np.arange(len(values) - 1 - cuts, len(values))
    jacobian = np.cumsum(np.append(0, logs[1:] - unit))[counts] * worth_of_evidence(counts)
    prior, worth = _WITH_SEASON if shown else _WITHOUT_SEASON
    odds = prior + worth * (logged.evidence - jacobian - plain.evidence)

    def blend(of_plain: Floats, of_logs: Floats, odds: Floats, last: Floats) -> Floats:
        if not shown:  # a boom goes on by even steps, unless the back-test favors ratios
            of_logs = np.minimum(of_logs, last) + np.log1p(np.maximum(of_logs - last, 0))
        with np.errstate(divide="ignore"):
            floored = np.log(np.maximum(of_plain, 0)) + unit
        mean = np.logaddexp(floored + log_expit(-odds), of_logs + log_expit(odds))
        return np.asarray(mean if are_logs else np.exp(np.minimum(mean, 230)))

    trials = blend(plain.trials, logged.trials, odds[:-1, None], logs[counts[:-1], None])
    forecast = blend(plain.forecast, logged.forecast, odds[-1:], logs[-1:])
    return own._replace(trials=trials, forecast=forecast), shown


def _smooth_curve(values: Floats, first: int, horizon: int) -> Floats:
    """Continues a smooth curve under noise with its bend, by a Gaussian process on the slope."""
    lag = np.arange(len(values) + horizon)
    noise = 2.001 * (lag == 0) - (lag == 1)  # a trace of a random walk keeps the filter stable
    table = noise + _VARIANCE * np.exp(-((lag / _REACH) ** 2) / 2)
    cuts, log_prior = len(values) - first, np.zeros(len(table))
    found = average_models(values, table, log_prior, cuts, horizon, horizon)
    return np.vstack([found.trials, found.forecast])


SMOOTH_CURVE = Candidate("smooth curve", 6, _smooth_curve, luck=3)
