"""The tasks periodic, doubling and sine, against plain versions of their rules."""

import math

import pytest
from baseline_scores import score_baselines

from outrange import InputError, Prediction, sample
from outrange.tasks import make_task

FACTORS = {"periodic": 1, "doubling": 2}
PERIODS = {"id": {4, 5, 6, 8, 9, 10}, "hollow": {7}, "extrapolation": {2, 3, 11, 12}}


def follows(text, period, factor):
    return all(int(b) == factor * int(a) % 10 for a, b in zip(text, text[period:], strict=False))


@pytest.mark.parametrize("split", PERIODS)
@pytest.mark.parametrize("name", FACTORS)
def test_examples_follow_the_rule_at_their_least_period(name, split):
    task = make_task(name)
    examples = task.sample(split, 300, 0)
    assert {example.coordinates["period"] for example in examples} == PERIODS[split]
    for example in examples:
        period, whole = example.coordinates["period"], example.input + example.target
        assert 2 * period < len(example.input) <= 3 * period
        assert len(whole) == 4 * period <= task.longest(split)
        assert follows(whole, period, FACTORS[name])
        assert not any(follows(example.input, less, FACTORS[name]) for less in range(1, period))
        assert (task.solve(example.input), task.split_of(example)) == (example, split)


@pytest.mark.parametrize("name", [*FACTORS, "sine"])
def test_in_range_splits_share_no_input(name):
    inputs = [{e.input for e in sample(name, split, 1000)} for split in ("train", "val", "id")]
    assert len(set.union(*inputs)) == sum(map(len, inputs))


@pytest.mark.parametrize(
    ("split", "key"), [("id", "train_periods"), ("hollow", "hollow"), ("extrapolation",) * 2]
)
def test_each_list_of_periods_has_an_effect(split, key):
    examples = sample("periodic", split, 50, options={key: [1, 20]})
    assert {example.coordinates["period"] for example in examples} == {1, 20}


@pytest.mark.parametrize("name", FACTORS)
def test_a_fixed_period_solves_that_period_alone(name):
    task = make_task(name, {"train_periods": [5]})
    inside, outside = (score_baselines(task, task.sample(s, 200, 0)) for s in ("id", "hollow"))
    assert inside["always period 5"]["exact_match"] == 1
    assert outside["always period 5"]["token_accuracy"] < 0.25


def test_counting_digits_is_a_baseline():
    task = make_task("periodic")
    scores = score_baselines(task, [task.solve("3133133")])  # 13313 follows
    assert scores["the input's commonest digit"]["generated_accuracy"] == 3 / 5


@pytest.mark.parametrize(
    ("name", "options", "text", "target"),
    [
        ("periodic", {}, "3143143", "14314"),
        ("doubling", {}, "3146282", "46482"),
        ("sine", {}, "+1.5707963=", "+1.0000000"),
        ("sine", {}, "-11", "+0.9999902"),
        ("sine", {"spelling": "padded"}, "0.5", "+00.479426"),
    ],
)
def test_worked_answers(name, options, text, target):
    assert make_task(name, options).solve(text).target == target


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *[("periodic", text) for text in ("", "314314", "314314314314", "31a31a3", "1234567")],
        ("doubling", "3143143"),
        *[("sine", text) for text in ("", "nan", "1e1", "100")],
    ],
)
def test_other_text_is_not_an_input(name, text):
    with pytest.raises(InputError, match="is not an input"):
        make_task(name).solve(text)


@pytest.mark.parametrize(
    ("name", "options", "split", "message"),
    [
        ("periodic", {"hollow": [4]}, "id", "more than one"),
        ("periodic", {"hollow": []}, "hollow", "is empty"),
        ("sine", {"test_limit": 2}, "id", "not above train_limit"),
        ("sine", {"train_limit": 4}, "near", "is empty"),
    ],
)
def test_ranges_that_do_not_fit_are_refused(name, options, split, message):
    with pytest.raises(InputError, match=message):
        sample(name, split, options=options)


@pytest.mark.parametrize("spelling", ["paper", "padded"])
@pytest.mark.parametrize(
    ("split", "limits", "low", "high"),
    [
        ("id", {}, 0, 3 * math.pi),
        ("near", {}, 3 * math.pi, 10),
        ("extrapolation", {}, 10, 9 * math.pi),
        ("id", {"train_limit": 1}, 0, math.pi),
        ("extrapolation", {"test_limit": 20}, 10, 20 * math.pi),
    ],
)
def test_sines_are_right_and_fill_their_range(spelling, split, limits, low, high):
    task = make_task("sine", {"spelling": spelling, **limits})
    examples = task.sample(split, 300, 0)
    xs = [float(example.input[:-1]) for example in examples]
    for x, example in zip(xs, examples, strict=True):
        assert (len(example.input), len(example.target)) == (11, 10)
        assert example.input.index(".") == (2 if spelling == "paper" and abs(x) < 10 else 3)
        assert float(example.target) == pytest.approx(math.sin(x), abs=5e-7)
        assert low <= abs(x) < high
        assert (task.solve(example.input), task.split_of(example)) == (example, split)
    assert min(max(xs), -min(xs)) > high - 0.05 * (high - low)


@pytest.mark.parametrize(
    ("answer", "within", "error", "malformed"),
    [
        ("+0.9600000", 1, 0.04, 0),
        ("+0.9400000", 0, 0.06, 0),
        ("-1.0000000", 0, 2, 0),
        ("+01.000000", 0, 2, 1),
        ("+1.00=0000", 0, 2, 1),
    ],
)
def test_a_sine_is_scored_on_the_generated_number(answer, within, error, malformed):
    task = make_task("sine")
    example = task.solve("+1.5707963=")
    scores = task.score(example, Prediction(example.target, answer))
    found = [scores[metric] for metric in ("within_tolerance", "absolute_error", "malformed")]
    assert found == pytest.approx([within, error, malformed])


def test_the_tangent_solves_the_near_split_alone():
    task = make_task("sine")
    near, beyond = (
        score_baselines(task, task.sample(split, 200, 0))["tangent at the range's edge"]
        for split in task.outside_splits
    )
    assert near["within_tolerance"] == 1
    assert beyond["within_tolerance"] < 0.25
