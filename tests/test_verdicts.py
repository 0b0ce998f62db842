import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from outrange import Thresholds
from outrange.core.formatting import percent
from outrange.scoring.intervals import t_interval
from outrange.scoring.verdicts import Evidence, judge, judge_far, majority


def evidence(**splits):
    """A score alone has the baseline 0.2, so its skill is (score - 0.2) / 0.8."""
    return {
        name: Evidence(*(found if isinstance(found, tuple) else (found, 0.2)))
        for name, found in splits.items()
    }


@pytest.mark.parametrize(
    ("splits", "verdict"),
    [
        (evidence(id=0.79, hollow=1), "did-not-fit"),
        (evidence(id=0.8, hollow=0.8), "generalizes"),
        (evidence(id=1, hollow=0.92), "generalizes"),
        (evidence(id=1, hollow=0.91), "partial"),
        (evidence(id=1, hollow=0.6), "partial"),
        (evidence(id=1, hollow=0.59), "memorized"),
        (evidence(id=0.8, hollow=0.5), "partial"),
        (evidence(id=1, hollow=1, extrapolation=0.1), "memorized"),
        (evidence(id=1, hollow=1, far=0.1), "generalizes"),
        (evidence(id=1, hollow=(0.1, 0.99), extrapolation=1), "generalizes"),
        (evidence(id=1, hollow=(1, 1)), "uninformative"),
        (evidence(id=(1, 0.995), hollow=1), "uninformative"),
        (evidence(id=1), "uninformative"),
        (evidence(hollow=1), "uninformative"),
    ],
)
def test_verdict_of_a_seed(splits, verdict):
    assert judge(splits, Thresholds()) == verdict


def test_far_has_its_own_verdict():
    assert judge_far(evidence(id=1, hollow=1, far=0.1), Thresholds()) == "memorized"
    assert judge_far(evidence(id=1, hollow=1), Thresholds()) is None


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({}, "partial"),
        ({"fit": 0.9}, "did-not-fit"),
        ({"generalizes": 0.6}, "generalizes"),
        ({"memorized": 0.8}, "memorized"),
        ({"uninformative": 0.2}, "uninformative"),
    ],
)
def test_each_threshold_has_an_effect(change, verdict):
    assert judge(evidence(id=0.9, hollow=0.7), Thresholds(**change)) == verdict


def test_a_majority_is_more_than_half():
    assert majority(["memorized"] * 4 + ["diverged"]) == ("memorized", 4)
    assert majority(["memorized", "partial"]) == ("unstable", 1)
    assert majority(["memorized", "memorized", "partial", "failed"]) == ("unstable", 2)


@given(st.lists(st.integers(0, 1000), min_size=2, max_size=9, unique=True))
def test_interval_agrees_with_scipy(counts):
    values = [count / 1000 for count in counts]
    expected = stats.ttest_1samp(values, 0).confidence_interval(0.95)
    assert t_interval(values) == pytest.approx(tuple(expected))


def test_one_seed_has_no_interval():
    assert t_interval([0.5]) is None


def test_only_a_perfect_score_reads_as_100():
    assert [percent(share) for share in (1, 0.9999, 0.5, None)] == ["100.0", "99.9", "50.0", "–"]
