"""statsmodels' forecasters. Each is fitted once, and read at every cut from its filtered states."""

from functools import partial
from typing import Any

import numpy as np
from statsmodels.tsa.ar_model import AutoReg
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.seasonal import seasonal_decompose
from statsmodels.tsa.statespace.sarimax import SARIMAX

from outrange.forecast.estimates.candidates import Candidate, Paths
from outrange.forecast.estimates.naive import slopes
from outrange.forecast.estimates.scales import Floats

# The Kalman filter's cost grows with the cube of the season.
_LONGEST_ARIMA_SEASON = 24
_FEWEST = 10
# On fewer values, smoothing without a season triples the cost and gains nothing.
_FEWEST_FOR_SMOOTHING = 48
_STATES = ("level", "trend", "seasonal")


def statistical_candidates(season: int) -> list[Candidate]:
    damped = partial(_smoothing, trend="add", damped_trend=True)
    found: list[tuple[str, int, Paths]] = [
        ("Theta", _FEWEST_FOR_SMOOTHING, _theta),
        ("damped ETS", _FEWEST_FOR_SMOOTHING, damped),
        ("autoregression", _FEWEST, _autoregression),
    ]
    if season > 1:
        needs = max(2 * season, _FEWEST + season)
        seasonal = partial(_smoothing, trend="add", seasonal="add", seasonal_periods=season)
        found += [
            ("seasonal Theta", needs, partial(_adjusted, season=season, inner=_theta)),
            ("seasonal ETS", needs, seasonal),
            ("seasonal damped ETS", needs, partial(_adjusted, season=season, inner=damped)),
        ]
        if season <= _LONGEST_ARIMA_SEASON:
            found.append(("seasonal ARIMA", needs + 2, partial(_airline, season=season)))
    return [Candidate(name, needs, partial(_standard, inner=p)) for name, needs, p in found]


def _standard(values: Floats, first: int, horizon: int, inner: Paths) -> Floats:
    """The optimizers' tolerances suit values near 1."""
    center, unit = values[:first].mean(), values[:first].std() or 1.0
    return np.asarray(center + unit * inner((values - center) / unit, first, horizon))


def _adjusted(values: Floats, first: int, horizon: int, season: int, inner: Paths) -> Floats:
    """Takes a fixed seasonal shape out, forecasts the rest, and puts the shape back."""
    shape = np.resize(
        seasonal_decompose(values[:first], period=season).seasonal[:season], len(values) + horizon
    )
    ahead = np.arange(first, len(values) + 1)[:, None] + np.arange(horizon)
    return np.asarray(inner(values - shape[: len(values)], first, horizon) + shape[ahead])


def _smoothed(values: Floats, first: int, **form: Any) -> Any:
    # Estimating the first states too takes twenty times as long with a season.
    model = ETSModel(values[:first], initialization_method="heuristic", **form)
    parameters = model.fit(disp=False, return_params=True)
    states = {f"initial_{part}": getattr(model, f"initial_{part}") for part in _STATES}
    return ETSModel(values, initialization_method="known", **states, **form).smooth(parameters)


def _smoothing(values: Floats, first: int, horizon: int, **form: Any) -> Floats:
    fit = _smoothed(values, first, **form)
    last, ahead = np.arange(first - 1, len(values))[:, None], np.arange(horizon)
    damping = fit.damping_trend if form.get("damped_trend") else 1.0
    paths: Floats = fit.level[last] + fit.slope[last] * np.cumsum(damping ** (ahead + 1.0))
    if season := form.get("seasonal_periods"):
        paths += fit.season[last + 1 - season + ahead % season]
    return paths


def _theta(values: Floats, first: int, horizon: int) -> Floats:
    """Simple smoothing with half the trend line's slope (Hyndman and Billah 2003)."""
    fit = _smoothed(values, first)
    seen, alpha = np.arange(first, len(values) + 1)[:, None], fit.smoothing_level
    ahead = np.arange(horizon) + (1 - (1 - alpha) ** seen) / alpha
    return np.asarray(fit.level[seen - 1] + slopes(values, first) / 2 * ahead)


def _autoregression(values: Floats, first: int, horizon: int) -> Floats:
    lags = min(first // 4, 12)
    constant, *weights = AutoReg(values[:first], lags).fit().params
    if np.abs(np.roots([1, *np.negative(weights)])).max(initial=0) ** horizon > 10:
        raise ValueError("the fitted recurrence explodes")
    return _recur(values, first, np.array(weights), np.full((1, horizon), constant))


def _airline(values: Floats, first: int, horizon: int, season: int) -> Floats:
    """Box and Jenkins's ARIMA(0,1,1)(0,1,1). Differencing here halves the filter's state."""
    operator = np.convolve([1, *[0] * (season - 1), -1], [1, -1])
    changes, lost = np.convolve(values, operator, "valid"), season + 1
    unit = changes[: first - lost].std() or 1.0
    changes = changes / unit
    model = partial(
        SARIMAX, order=(0, 0, 1), seasonal_order=(0, 0, 1, season), concentrate_scale=True
    )
    parameters = model(changes[: first - lost]).fit(
        [-0.3, -0.5], disp=False, return_params=True, maxiter=20, pgtol=1e-3
    )
    filtered = model(changes).filter(parameters, return_ssm=True)
    states = filtered.predicted_state[:, first - lost :]  # [state, cuts]
    ahead = []
    for _ in range(horizon):
        ahead.append(filtered.design[0, :, 0] @ states)
        states = filtered.transition[:, :, 0] @ states
    return _recur(values, first, -operator[1:], unit * np.stack(ahead, axis=1))


def _recur(values: Floats, first: int, weights: np.ndarray, added: Floats) -> Floats:
    """From each cut, continues y[t] = weights · (y[t - 1], y[t - 2], …) + added[t]."""
    lags, horizon = len(weights), added.shape[1]
    before = np.arange(first, len(values) + 1)[:, None] + np.arange(-lags, 0)
    paths = np.pad(values[before], [(0, 0), (0, horizon)])
    for step in range(horizon):
        paths[:, lags + step] = paths[:, step : lags + step] @ weights[::-1] + added[:, step]
    return paths[:, lags:]
