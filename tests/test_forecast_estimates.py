"""Estimates, against statsmodels' own forecasts and against series whose future is known."""

import math
import warnings
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.tsa.ar_model import AutoReg
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.statespace.sarimax import SARIMAX

from outrange import forecast_numbers
from outrange.forecast.estimates.backtest import try_paths
from outrange.forecast.estimates.estimator import estimate_by_backtest
from outrange.forecast.estimates.naive import naive_candidates
from outrange.forecast.estimates.seasons import detect_season, fill_gaps
from outrange.forecast.estimates.statistical import statistical_candidates

CANDIDATES = {c.name: c for c in [*naive_candidates(4), *statistical_candidates(4)]}
NOISE = np.random.default_rng(0).normal(size=100)
SEASONAL = NOISE[:60].cumsum() / 3 + NOISE[40:] + np.resize([5.0, -1, 2, -6], 60)


def estimate(values, horizon=3, **options):
    return forecast_numbers(values, horizon, method="statistical", **options)


@pytest.mark.parametrize("name", CANDIDATES)
def test_no_forecaster_sees_past_its_cut(name):
    changed = SEASONAL + 9 * (np.arange(60) >= 50)
    paths, other = (try_paths(CANDIDATES[name], v, 44, 6) for v in (SEASONAL, changed))
    assert paths.shape == (17, 6)
    assert paths[:7] == pytest.approx(other[:7])
    assert paths[-1] != pytest.approx(other[-1])


def reference(name, values, horizon):
    heuristic = {"trend": "add", "initialization_method": "heuristic"}
    if name == "line":
        steps = np.arange(len(values) + horizon)
        return np.polyval(np.polyfit(steps[:-horizon], values, 1), steps[-horizon:])
    if name == "autoregression":
        return AutoReg(values, 12).fit().forecast(horizon)
    model = {
        "damped ETS": ETSModel(values, damped_trend=True, **heuristic),
        "seasonal ETS": ETSModel(values, seasonal="add", seasonal_periods=4, **heuristic),
        "seasonal ARIMA": SARIMAX(values, order=(0, 1, 1), seasonal_order=(0, 1, 1, 4)),
    }[name]
    return model.fit(disp=False).forecast(horizon)


@pytest.mark.parametrize(
    "name", ["line", "autoregression", "damped ETS", "seasonal ETS", "seasonal ARIMA"]
)
def test_forecasts_from_states_are_the_librarys_own(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = reference(name, SEASONAL, 7)
    assert try_paths(CANDIDATES[name], SEASONAL, 60, 7)[0] == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("season", [2, 7, 12])
def test_the_season_is_found_under_a_trend(season):
    shape = 6 * np.random.default_rng(season).permutation(season)
    assert detect_season(np.resize(shape, 100) + NOISE + np.arange(100)) == season


def test_noise_and_random_walks_have_no_season():
    noises = np.random.default_rng(1).normal(size=(50, 60))
    assert sum(detect_season(row) > 1 for row in [*noises, *noises.cumsum(axis=1)]) <= 4


def test_a_gap_at_a_seasonal_peak_is_filled_with_the_peak():
    whole = np.resize([0.0, 9, 1, 2], 16) + np.arange(16)
    assert fill_gaps(np.where(np.arange(16) == 5, np.nan, whole), 4) == pytest.approx(whole)


def test_intervals_cover_random_walks():
    walks = np.random.default_rng(2).normal(size=(100, 15)).cumsum(axis=1)
    results = [estimate(walk[:12], level=0.8) for walk in walks]
    inside = [
        (r.lower <= w[12:]) & (w[12:] <= r.upper) for r, w in zip(results, walks, strict=True)
    ]
    assert 0.7 < np.mean(inside) < 0.92


def test_growth_by_ratios_is_continued_past_the_largest_float():
    values = [0, 0, *(int(10 ** (20 * n) * Fraction(1 + NOISE[n] / 100)) for n in range(1, 20))]
    result = estimate(values)
    assert [math.log10(v) for v in result.forecast] == pytest.approx([400, 420, 440], abs=0.05)


@pytest.mark.parametrize("center", [10**9, -(10**15), 10**300, 10**5000], ids=range(4))
def test_small_changes_survive_a_large_center(center):
    changes = [int(value > 0) for value in NOISE[:24]]
    near, far = estimate(changes), estimate([center + change for change in changes])
    moved = [float(Fraction(value) - center) for value in far.forecast]
    assert moved == pytest.approx(near.forecast, abs=1e-3 if center == 10**9 else 0.51)


@pytest.mark.parametrize("value", [0, 0.1, 10**300], ids=range(3))
def test_a_constant_stays_as_it_is(value):
    result = estimate([value] * 40)
    assert result.forecast == result.lower == result.upper == (value,) * 3


def test_the_back_test_takes_the_hybrid_model_only_where_it_is_better():
    values = [Decimal(f"{value:.6f}") for value in NOISE[:40]]

    def clairvoyant(windows, horizon):
        ends = [np.abs(NOISE - window[-1]).argmin() + 1 for window in windows]
        return np.array([NOISE[end : end + horizon] for end in ends])

    def weight(forecast):
        model = SimpleNamespace(window=30, forecast=forecast)
        return estimate_by_backtest(values, 3, 0.95, 1, lambda _: model).weights.get("hybrid", 0)

    assert weight(clairvoyant) == 1
    assert weight(lambda windows, horizon: clairvoyant(windows, horizon) + 50) == 0
    assert weight(lambda windows, horizon: clairvoyant(windows, horizon) * np.inf) == 0


@given(
    st.lists(
        st.integers(-3, 3)
        | st.integers(0, 10**400)
        | st.floats(allow_nan=False, allow_infinity=False),
        min_size=2,
        max_size=16,
    ),
    st.integers(1, 20),
)
def test_an_estimate_is_finite_and_inside_its_interval(values, horizon):
    result = estimate(values, horizon)
    assert (result.rule, len(result.forecast)) == (None, horizon)
    for lower, value, upper in zip(result.lower, result.forecast, result.upper, strict=True):
        assert -math.inf < lower <= value <= upper < math.inf
