import math
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from baseline_scores import score_baselines
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import outrange
from helpers import USER_CODE
from outrange import InputError, make_task
from outrange.engine.data import training_examples
from outrange.verdicts.splits import best_baseline

PLAIN_RULES = {
    "add": lambda a, b, t, cycle: a(t) + b(t),
    "alternating": lambda a, b, t, cycle: a(t) + (-1) ** t * b(t),
    "convolution": lambda a, b, t, cycle: sum(a(t - k) * b(k) for k in range(t + 1)),
    "circular-convolution": lambda a, b, t, cycle: sum(a(n) * b(t - n) for n in range(cycle)),
}


def plain_target(text, rule="add", modulus=10, cycles=2):
    a, b = ([int(digit, 36) for digit in operand] for operand in text[:-1].split("+"))
    cycle = math.lcm(len(a), len(b))
    values = (
        PLAIN_RULES[rule](lambda t: a[t % len(a)], lambda t: b[t % len(b)], t, cycle)
        for t in range(cycles * cycle)
    )
    return "".join(np.base_repr(value % modulus, 36).lower() for value in values)


def periods(example):
    return tuple(map(len, example.input[:-1].split("+")))


def test_worked_examples():
    assert make_task("coper").solve("123+12=").target == "244335244335"
    assert make_task("coper", {"rule": "alternating"}).solve("123+12=").target[:6] == "204931"


@given(st.sampled_from(list(PLAIN_RULES)), st.integers(2, 36), st.integers(1, 3), st.data())
def test_rules_agree_with_plain_loops(rule, modulus, cycles, data):
    operand = st.text("0123456789abcdefghijklmnopqrstuvwxyz"[:modulus], min_size=1, max_size=9)
    text = f"{data.draw(operand)}+{data.draw(operand)}="
    task = make_task("coper", {"rule": rule, "modulus": modulus, "cycles": cycles})
    assert task.solve(text).target == plain_target(text, rule, modulus, cycles)


def test_convolution_is_exact_at_the_largest_size():
    task = make_task("coper", {"rule": "convolution", "modulus": 36, "cycles": 2})
    answer = task.solve(f"{'z' * 255}+{'z' * 254}=").answer
    assert np.array_equal(answer, 35 * 35 * np.arange(1, len(answer) + 1) % 36)


@pytest.mark.parametrize("split", ["train", "val", "id", "hollow", "extrapolation", "far"])
def test_drawn_examples_follow_the_rule(split):
    task = make_task("coper")
    for example in task.sample(split, 40, 3):
        assert example.target == plain_target(example.input)
        assert periods(example) == (example.coordinates["p1"], example.coordinates["p2"])
        assert task.vocabulary.decode(example.prompt) == example.input
        assert task.vocabulary.decode(example.answer) == example.target
        assert task.split_of(example) == {"train": "id", "val": "id"}.get(split, split)


def test_the_papers_splits():
    task = make_task("coper")
    sizes = [len(task.cells(split)) for split in ("id", "hollow", "extrapolation", "far")]
    assert sizes == [105, 16, 104, 576]
    assert (task.longest("train"), task.longest("extrapolation")) == (393, 513)


@given(st.integers(1, 5), st.integers(1, 4), st.sampled_from([300, "fresh"]), st.data())
def test_no_held_out_pair_is_ever_in_training(low, span, size, data):
    period = st.integers(low, low + span)
    hollow = data.draw(st.lists(st.tuples(period, period), max_size=3))
    options = {"train_range": [low, low + span], "hollow": hollow, "train_examples": size}
    examples = training_examples(make_task("coper", options), data.draw(st.integers(0, 99)))
    seen = {periods(example) for example in islice(examples, 1500)}
    assert not seen & set(hollow)
    assert all(low <= period <= low + span for pair in seen for period in pair)


def test_in_range_splits_share_no_input_even_across_seeds():
    options = {"train_range": [2, 2], "hollow": []}  # only 10,000 inputs
    train, val, test = (
        {example.input for example in outrange.sample("coper", split, 5000, seed, options)}
        for seed, split in enumerate(["train", "val", "id"])
    )
    assert min(map(len, (train, val, test))) > 500
    assert len(train | val | test) == len(train) + len(val) + len(test)


def test_pairs_and_digits_are_uniform():
    examples = outrange.sample("coper", "id", 5000)
    pairs = Counter(map(periods, examples))
    digits = Counter(digit for example in examples for digit in example.input if digit.isdigit())
    assert len(pairs) == 105
    assert chisquare(list(pairs.values())).pvalue > 0.001
    assert chisquare(list(digits.values())).pvalue > 0.001


def test_a_sample_depends_on_its_seed_and_not_its_size():
    assert outrange.sample("coper", "id", 5, 1) == outrange.sample("coper", "id", 2000, 1)[:5]
    assert outrange.sample("coper", "id", 5, 1) != outrange.sample("coper", "id", 5, 2)


@pytest.mark.parametrize("size", [50, "fresh"])
def test_training_order_can_start_anywhere(size):
    task = make_task("coper", {"train_examples": size})
    whole = list(islice(training_examples(task, 0), 1200))
    assert list(islice(training_examples(task, 0, 1010), 190)) == whole[1010:]
    assert len({example.input for example in whole}) == (1200 if size == "fresh" else size)
    assert whole[:50] != whole[50:100]


def test_hollow_spellings_agree():
    square = make_task("coper", {"hollow": {"square": [5, 6]}})
    pairs = make_task("coper", {"hollow": [[6, 6], [5, 5], [6, 5], [5, 6], [5, 5]]})
    assert square.options == pairs.options


def test_a_users_rule_is_one_function():
    assert make_task("coper", {"rule": f"{USER_CODE}:multiply"}).solve("23+4=").target == "8282"
    with pytest.raises(InputError, match="Return integers shaped like its operands"):
        make_task("coper", {"rule": f"{USER_CODE}:too_short"}).solve("23+4=")


def test_baselines_show_the_shortcuts():
    add = make_task("coper")
    found = score_baselines(add, add.sample("id", 500, 0))
    assert best_baseline(found, "token_accuracy")[1] == pytest.approx(0.55, abs=0.01)
    assert best_baseline(found, "first_cycle_accuracy")[1] == pytest.approx(0.1, abs=0.015)
    assert best_baseline(found, "generated_accuracy")[1] == pytest.approx(0.1, abs=0.015)

    circular = make_task("coper", {"rule": "circular-convolution", "hollow": [[11, 13]]})
    found = score_baselines(circular, circular.sample("hollow", 100, 0))
    assert best_baseline(found, "first_cycle_accuracy")[1] > 0.99  # coprime: a constant answer


@pytest.mark.parametrize("text", ["", "12", "1+2+3=", "+1=", "1a+2=", "1+2==", "1" * 257 + "+1="])
def test_other_text_is_refused(text):
    with pytest.raises(InputError, match=r"not an input of coper|above the limit"):
        make_task("coper").solve(text)
