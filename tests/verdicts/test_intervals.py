import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from outrange.verdicts.intervals import (
    DIFFERENCE_OF_SHARES,
    ERROR_SIZE,
    SHARE,
    Moments,
    mean_interval,
    t_interval,
)

STUDIES = 600


@given(st.lists(st.integers(0, 1000), min_size=2, max_size=9, unique=True))
def test_the_interval_over_seeds_agrees_with_scipy(counts):
    values = [count / 1000 for count in counts]
    expected = stats.ttest_1samp(values, 0).confidence_interval(0.95)
    assert t_interval(values) == pytest.approx(tuple(expected))


@given(st.integers(0, 50), st.integers(1, 50))
def test_one_seeds_share_has_the_interval_of_agresti_and_coull(right, wrong):
    scores = np.repeat([1.0, 0.0], [right, wrong])
    expected = proportion_confint(right, len(scores), method="agresti_coull")
    assert mean_interval([Moments.of(scores)], SHARE) == pytest.approx(expected, abs=1e-6)


def test_one_seeds_error_has_the_t_interval_of_its_examples():
    errors = np.random.default_rng(0).exponential(size=30)
    expected = tuple(stats.ttest_1samp(errors, 0).confidence_interval())
    assert mean_interval([Moments.of(errors)], ERROR_SIZE) == pytest.approx(expected)


@given(st.lists(st.lists(st.floats(0, 1), min_size=1, max_size=20), min_size=1, max_size=4))
def test_a_shares_interval_has_a_width_holds_the_mean_and_lies_in_0_to_1(seeds):
    samples = [Moments.of(np.array(scores)) for scores in seeds]
    low, high = mean_interval(samples, SHARE)
    assert 0 <= low < high <= 1
    assert low - 1e-12 <= np.mean([sample.mean for sample in samples]) <= high + 1e-12


@pytest.mark.parametrize(
    ("seeds", "examples", "share", "spread"),
    [(1, 20, 0.5, 0), (1, 100, 0.98, 0), (2, 20, 0.95, 0), (3, 100, 0.6, 0.1), (3, 20, 0.05, 0)],
)
def test_intervals_cover_the_truth(seeds, examples, share, spread):
    rng, covered = np.random.default_rng(0), np.zeros(2)
    for _ in range(STUDIES):
        ours = rng.random((seeds, examples)) < rng.normal(share, spread, (seeds, 1))
        # The other model gets a tenth of our right answers wrong.
        gaps = 1.0 * (ours & (rng.random(ours.shape) < 0.1))
        low, high = mean_interval([Moments.of(1.0 * row) for row in ours], SHARE)
        least, most = mean_interval(list(map(Moments.of, gaps)), DIFFERENCE_OF_SHARES)
        covered += [low <= share <= high, least <= share / 10 <= most]
    assert (covered / STUDIES > 0.93).all()


def test_examples_that_all_seeds_share_count_once():
    rng, covered = np.random.default_rng(0), np.zeros(2)
    for _ in range(STUDIES):
        seeds = [Moments.of(1.0 * (rng.random(50) < 0.7))] * 5
        intervals = [mean_interval(seeds, SHARE, same_examples) for same_examples in (True, False)]
        covered += [low <= 0.7 <= high for low, high in intervals]
    assert covered[0] / STUDIES > 0.93 > 0.8 > covered[1] / STUDIES
