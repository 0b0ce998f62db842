"""The judge, on evidence that is made up."""

from dataclasses import replace

import numpy as np
import pytest

import outrange
from outrange import Prediction, Thresholds
from outrange.core.formatting import percent
from outrange.tasks import make_task
from outrange.verdicts.findings import majority
from outrange.verdicts.judging import judge
from outrange.verdicts.splits import score_all
from outrange.verdicts.tested import Criteria, SplitEvidence, evidence_from_rows
from outrange.verdicts.wording import sentence

PERIODS = Criteria("score", ("hollow", "extrapolation"), apart=("far",))


def means(**splits):
    """A score alone has the baseline 0.2, so its skill is (score - 0.2) / 0.8."""
    return {
        name: SplitEvidence(*(found if isinstance(found, tuple) else (found, 0.2)), n=100)
        for name, found in splits.items()
    }


def judged(splits, criteria=PERIODS, **thresholds):
    return judge(splits, criteria, Thresholds(**thresholds))


def by_length(chance, ranges, n=1000, seed=0):
    """The judgment of a model that is right with `chance(length)`. The first range is trained."""
    rng, splits = np.random.default_rng(seed), {}
    for low, high in ranges:
        lengths = rng.integers(low, high + 1, n).astype(float)
        scores = (rng.random(n) < np.vectorize(chance, otypes=[float])(lengths)).astype(float)
        name = f"{low}-{high}" if splits else "id"
        splits[name] = SplitEvidence(scores.mean(), 0.0, n, scores, lengths)
    return judged(splits, Criteria("score", tuple(splits)[1:]))


def said(judgment):
    return " ".join(map(sentence, judgment.findings))


@pytest.mark.parametrize(
    ("splits", "verdict"),
    [
        (means(id=0.79, hollow=1), "did-not-fit"),
        (means(id=0.8, hollow=0.8), "generalizes"),
        (means(id=1, hollow=0.92), "generalizes"),
        (means(id=1, hollow=0.91), "partial"),
        (means(id=1, hollow=0.6), "partial"),
        (means(id=1, hollow=0.59), "memorized"),
        (means(id=0.8, hollow=0.5), "partial"),
        (means(id=1, hollow=1, extrapolation=0.1), "memorized"),
        (means(id=1, hollow=1, far=0.1), "generalizes"),
        (means(id=1, hollow=(0.1, 0.99), extrapolation=1), "generalizes"),
        (means(id=1, hollow=(1, 1)), "uninformative"),
        (means(id=(1, 0.995), hollow=1), "uninformative"),
        (means(id=1), "uninformative"),
        (means(hollow=1), "uninformative"),
    ],
)
def test_verdict_of_a_seed(splits, verdict):
    found = judged(splits)
    assert found.verdict == verdict
    assert found.findings or verdict != "uninformative"


def test_a_task_without_an_outside_range_says_only_whether_it_fit():
    alone = Criteria("score", (), remark="Its rows are few.")
    assert [judged(means(id=score), alone).verdict for score in (1, 0.3)] == ["fit", "did-not-fit"]
    assert "Its rows are few." in said(judged(means(id=1), alone))


def test_a_task_whose_only_outside_split_is_far_says_how_to_test_it():
    notes = said(judged(means(id=1.0), Criteria("score", (), apart=("far",))))
    assert ("eval.splits" in notes, "no split outside" in notes) == (True, False)


def test_a_split_that_is_judged_apart_has_its_own_verdict():
    assert judged(means(id=1, hollow=1, far=0.1)).far_verdict == "memorized"
    assert judged(means(id=1, hollow=1)).far_verdict is None
    counted = Criteria("score", ("hollow", "far"))
    assert judged(means(id=1, hollow=1, far=0.1), counted).verdict == "memorized"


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
def test_each_threshold_has_an_effect_and_a_note(change, verdict):
    found = judged(means(id=0.9, hollow=0.7), **change)
    assert found.verdict == verdict
    assert ("thresholds were changed" in said(found)) == bool(change)
    assert all(f"{name} = {value}" in said(found) for name, value in change.items())


@pytest.mark.parametrize(
    ("split", "changes", "verdict", "words"),
    [
        ("id", {"n": 9}, "uninformative", "id: too few examples"),
        ("id", {"n": 10}, "generalizes", ""),
        ("id", {"overlap": 1.0}, "generalizes", ""),
        ("hollow", {"n": 3}, "generalizes", "hollow: too few"),
        ("hollow", {"n": 3, "score": 0.0}, "uninformative", "hollow: too few"),
        ("hollow", {"overlap": 0.6, "score": 0.0}, "generalizes", "60.0% of the inputs"),
        ("hollow", {"overlap": 0.1, "score": 0.0}, "memorized", ""),
        ("hollow", {"in_earlier_training": True}, "generalizes", "starting weights"),
        ("hollow", {"not_finite": np.ones(100, bool), "score": 0.0}, "uninformative", "not finite"),
        ("id", {"not_finite": np.ones(100, bool), "score": 0.0}, "uninformative", "not finite"),
        ("id", {"wholly_right": 0.0}, "generalizes", "exact match is 0.0% on id"),
        ("id", {"wholly_right": 0.0, "generated": (0.1, 0.96, 0.1)}, "did-not-fit", "own answers"),
        ("hollow", {"wholly_right": 0.0, "generated": (0.3, 0.96, 0.1)}, "memorized", "own answ"),
        ("hollow", {"wholly_right": 0.7, "generated": (0.8, 0.96, 0.1)}, "generalizes", ""),
    ],
)
def test_what_qualifies_a_verdict_is_said(split, changes, verdict, words):
    splits = means(id=1, hollow=1, extrapolation=1)
    found = judged(splits | {split: replace(splits[split], **changes)})
    assert found.verdict == verdict
    assert words in said(found)
    assert bool(words) == bool(found.findings)


@pytest.mark.parametrize(
    ("declared", "verdict"),
    [
        ({"needs_generation": True}, "generalizes"),
        ({"headline": "oracle_exact_match"}, "generalizes"),
        ({"told": "It is told the columns."}, "did-not-fit"),
    ],
)
def test_only_a_headline_that_allows_for_wrong_tokens_stands(declared, verdict):
    splits = means(id=1, hollow=1, extrapolation=1)
    splits["id"] = replace(splits["id"], wholly_right=0.0, generated=(0.1, 0.96, 0.1))
    assert judged(splits, replace(PERIODS, **declared)).verdict == verdict


def test_finite_answers_that_are_wrong_still_count():
    scores, broken = np.zeros(100), np.arange(100) >= 60
    splits = means(id=1) | {"hollow": SplitEvidence(0, 0.2, 100, scores, not_finite=broken)}
    assert judged(splits).verdict == "memorized"
    splits["hollow"] = SplitEvidence(0.6, 0.2, 100, 1.0 - broken, not_finite=broken)
    assert judged(splits).verdict == "uninformative"


@pytest.mark.parametrize("first_weak", [16, 20])
def test_73_percent_at_the_longest_trained_lengths_is_no_fit(first_weak):
    lengths = np.repeat(np.arange(1.0, 21), 100)
    scores = np.where(lengths >= first_weak, np.arange(2000) % 100 < 73, 1.0)
    splits = {"id": SplitEvidence(scores.mean(), 0.0, 2000, scores, lengths), **means(hollow=0.2)}
    found = judged(splits)
    assert (found.verdict, found.reach.holds_to) == ("did-not-fit", None)
    assert f"73.0% from length {first_weak} on" in said(found)


@pytest.mark.parametrize("n", [100, 1000])
@pytest.mark.parametrize(
    "chance", [lambda length: 0.99, lambda length: 0.9, lambda length: 1 - min(length, 30) / 300]
)
def test_sampling_noise_at_the_long_end_seldom_takes_a_fit_away(chance, n):
    found = [by_length(chance, [(1, 30), (31, 60)], n, seed).verdict for seed in range(100)]
    assert found.count("did-not-fit") <= 1


def test_sampling_noise_at_the_long_end_seldom_takes_generalizing_away():
    found = [by_length(lambda _: 0.98, [(1, 30), (31, 200)], 300, seed) for seed in range(100)]
    assert sum(it.verdict == "generalizes" for it in found) >= 99


@pytest.mark.parametrize(
    ("last_right", "verdict", "reach"),
    [
        (200, "generalizes", (200, None)),
        (190, "partial", (190, 191)),
        (45, "memorized", (45, 46)),
        (40, "memorized", (30, 41)),
        (50, "memorized", (50, 61)),
    ],
)
def test_a_verdict_says_how_far_it_holds(last_right, verdict, reach):
    found = by_length(lambda length: length <= last_right, [(21, 30), (41, 50), (61, 200)])
    assert (found.verdict, found.reach) == (verdict, reach)


@pytest.mark.parametrize("order", [("longer", "denser"), ("denser", "longer")])
def test_a_split_that_passes_does_not_cover_for_one_of_the_same_length(order):
    def at(length, score):
        return SplitEvidence(score, 0.0, 100, np.full(100, score), np.full(100, float(length)))

    outside = {"longer": at(128, 1.0), "denser": at(128, 0.7)}
    splits = {"id": at(64, 1.0), "middle": at(96, 1.0)} | {name: outside[name] for name in order}
    found = judged(splits, Criteria("score", ("middle", *order)))
    assert (found.verdict, *found.reach) == ("partial", 96, 128)


def test_it_does_not_hold_past_a_failure_and_a_shorter_failure_is_named():
    ranges = [(21, 30), (1, 10), (41, 50), (61, 70)]
    assert by_length(lambda length: not 41 <= length <= 50, ranges).reach.holds_to == 30
    found = by_length(lambda length: length > 10, ranges)
    assert (found.verdict, found.reach.holds_to) == ("memorized", 70)
    assert "below the training range, on 1-10" in said(found)


def rows_judged(task, splits):
    evidence = {}
    for name, examples in splits.items():
        answers = [Prediction(example.target) for example in examples]
        scored = score_all(task, examples, answers)
        evidence[name] = evidence_from_rows(task, name, examples, answers, scored)
    return judge(evidence, Criteria.of(task), Thresholds())


def test_a_repeated_row_is_not_more_evidence_unless_there_are_few_inputs():
    splits = {name: outrange.sample("coper", name, 3, 0) * 20 for name in ("id", "hollow")}
    found = rows_judged(make_task("coper"), splits)
    assert (found.verdict, "57 rows with a repeated input" in said(found)) == (
        "uninformative",
        True,
    )

    task = make_task("parity", {"train_lengths": [1, 2], "test_lengths": [[3, 3]]})
    found = rows_judged(task, {name: task.sample(name, 40, 5) for name in ("id", "3-3")})
    assert (found.verdict, found.reach.holds_to) == ("generalizes", 3)


def test_a_majority_is_more_than_half():
    assert majority(["memorized"] * 4 + ["diverged"]) == ("memorized", 4)
    assert majority(["memorized", "partial"]) == ("unstable", 1)
    assert majority(["memorized", "memorized", "partial", "failed"]) == ("unstable", 2)


def test_only_a_perfect_score_reads_as_100():
    assert [percent(share) for share in (1, 0.9999, 0.5, None)] == ["100.0", "99.9", "50.0", "–"]
