"""Estimates, against statsmodels' own forecasts and against series whose future is known."""

import math
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.tsa.ar_model import AutoReg
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.arima_process import arma_acovf

from outrange import forecast_numbers
from outrange.forecast.estimates.averaging import filter_changes
from outrange.forecast.estimates.backtest import try_paths
from outrange.forecast.estimates.candidates import AUTOREGRESSION, naive_candidates
from outrange.forecast.estimates.estimator import estimate_by_backtest
from outrange.forecast.estimates.seasons import fill_gaps, find_seasons
from outrange.forecast.estimates.structural import SMOOTH_CURVE, autocovariances, forecast_structure

CANDIDATES = {c.name: c for c in [*naive_candidates([4]), AUTOREGRESSION, SMOOTH_CURVE]}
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


@pytest.mark.parametrize("are_logs", [False, True])
def test_a_structural_trial_is_the_forecast_from_the_values_before_it(are_logs):
    values = np.log(30 + SEASONAL) if are_logs else 30 + SEASONAL
    trials = forecast_structure(values, are_logs, (4,), 16, 6, 6)[0].trials
    for cut in (44, 59):
        alone = forecast_structure(values[:cut], are_logs, (4,), 1, 1, 6)[0].forecast
        assert trials[cut - 44] == pytest.approx(alone)


def test_the_line_and_the_autoregression_are_the_libraries_own():
    line = np.polyval(np.polyfit(np.arange(60), SEASONAL, 1), np.arange(60, 67))
    assert try_paths(CANDIDATES["line"], SEASONAL, 60, 7)[0] == pytest.approx(line)
    expected = AutoReg(SEASONAL, 12).fit().forecast(7)
    assert try_paths(AUTOREGRESSION, SEASONAL, 60, 7)[0] == pytest.approx(expected)


@pytest.mark.parametrize("count", [10, 23, 100])
@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_the_autoregression_continues_a_cycle_as_statsmodels_does(count, noise):
    """Without noise, many sets of weights fit."""
    values = 7 + np.sin(0.9 * np.arange(count)) + noise * NOISE[:count]
    expected = AutoReg(values, min(count // 4, 12)).fit().forecast(7)
    assert try_paths(AUTOREGRESSION, values, count, 7)[0] == pytest.approx(expected)


def test_the_filter_agrees_with_statsmodels_kalman_filter():
    table = arma_acovf([1, -0.6], [1, 0.3, -0.4], 59 + 7)[None]
    found = filter_changes(np.diff(SEASONAL), table, 0, 7)
    kalman = ARIMA(SEASONAL, order=(1, 1, 2)).filter([0.6, 0.3, -0.4, 1])
    expected = kalman.get_forecast(7)
    assert SEASONAL[-1] + found.forecasts[0] == pytest.approx(expected.predicted_mean, rel=1e-4)
    assert found.variances[0] == pytest.approx(expected.var_pred_mean, rel=1e-4)
    assert (found.errors * found.deviations)[0] == pytest.approx(kalman.resid[1:], abs=1e-3)


@pytest.mark.parametrize("seasons", [(), (2,), (52.179,), (7, 30, 365.25)])
def test_every_structural_model_has_a_valid_covariance(seasons):
    found = filter_changes(np.ones(400), autocovariances(420, seasons, False), 0, 1)
    assert found.deviations.min() > 0.99  # the random walk's step cannot be foreseen


def test_a_boom_goes_on_by_steps_and_lasting_growth_by_ratios():
    boom = [*(100 + 5 * NOISE[:12]).round(), 140, 210, 300]
    assert 300 < estimate(boom, 6).forecast[-1] < 300 + 6 * 90
    growth = 100 * 1.2 ** np.arange(31)
    result = estimate((growth[:25] * (1 + NOISE[:25] / 100)).round(), 6)
    assert result.forecast == pytest.approx(growth[25:], rel=0.05)


STEPS = np.arange(66.0)


@pytest.mark.parametrize(
    "curve",
    [
        500 - 7 * STEPS,
        (STEPS - 20) ** 2,
        20 * np.sin(0.83 * STEPS),
        100 * 1.02**STEPS * np.resize([1.5, 0.8, 1, 0.7], 66),
    ],
    ids=["line", "parabola", "wave", "growing season"],
)
def test_a_clean_curve_is_continued_to_within_its_noise(curve):
    result = estimate((curve[:60] + NOISE[:60]).round(2), 6)
    assert result.forecast == pytest.approx(curve[60:], abs=5)


@pytest.mark.parametrize("season", [2, 7, 12])
def test_the_season_is_found_under_a_trend(season):
    shape = 6 * np.random.default_rng(season).permutation(season)
    assert find_seasons(np.resize(shape, 100) + NOISE + np.arange(100), ()) == (season,)


def test_seasons_come_from_the_values_and_the_calendar_together():
    hours = np.arange(840)
    noise = np.random.default_rng(3).normal(size=840)
    busy = np.where(hours % 168 < 120, 40, 10) * np.maximum(0, np.sin(2 * np.pi * hours / 24))
    assert max(find_seasons(busy + noise, ())) == 168
    week, rota = 9.0 * (hours % 7 == 0), 9.0 * (hours % 30 == 0)
    assert find_seasons(week + rota + noise, (7, 365.25)) == (7, 30, 365.25)
    assert find_seasons(rota + noise, (7, 1000)) == (30,)


def test_noise_and_random_walks_have_no_season():
    noises = np.random.default_rng(1).normal(size=(50, 60))
    assert sum(bool(find_seasons(row, ())) for row in [*noises, *noises.cumsum(axis=1)]) <= 4


def test_a_gap_at_a_seasonal_peak_is_filled_with_the_peak():
    whole = np.resize([0.0, 9, 1, 2], 16) + np.arange(16)
    assert fill_gaps(np.where(np.arange(16) == 5, np.nan, whole), 4) == pytest.approx(whole)


def test_intervals_cover_random_walks():
    walks = np.random.default_rng(2).normal(size=(60, 15)).cumsum(axis=1)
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
        return estimate_by_backtest(values, 3, 0.95, 1, (), lambda _: model).weights.get(
            "hybrid", 0
        )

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
    assert min(result.lower) >= 0 or min(values) < 0 or len(values) < 8
    for lower, value, upper in zip(result.lower, result.forecast, result.upper, strict=True):
        assert -math.inf < lower <= value <= upper < math.inf
