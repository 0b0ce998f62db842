"""A slip in a user's task is refused by name, and sound tasks that look like it are not."""

import json
import random
from dataclasses import replace
from pathlib import Path

import form_tasks as forms
import numpy as np
import pandas as pd
import pytest
from shortcuts import few_examples

import outrange
from helpers import EXAMPLES, USER_CODE, small_setup
from outrange import InputError, Prediction, make_task
from outrange.runs.init_from import Ancestor
from outrange.runs.overlap import OverlapCounter, seen_in_training
from outrange.store.records import FitRecord
from outrange.tasks.base import default_tests
from outrange.verdicts.splits import score_all


@pytest.mark.parametrize(
    ("number", "name", "member", "cause"),
    [
        (16, "CountUp", "split_of", "train reaches into extrapolation"),
        (17, "Last", "split_of", "extrapolation lies in the training range"),
        (19, "Typo", "headline", "Did you mean 'exact_match'"),
        (19, "Error", "headline", "digit_error is an error"),
        (19, "Percent", "headline", "a share from 0 to 1, but score gives 100"),
        (19, "NotANumber", "headline", "a share from 0 to 1, but score gives nan"),
        (22, "RunningSum", "alphabet", "a count, such as 6"),
        (35, "SpacedTarget", "draw", "its answer spells"),
        (35, "EmptyAnswer", "draw", "the answer of the example '7=' is empty"),
        (35, "OwnRandomness", "draw", "from rng"),
        (35, "IgnoresCount", "draw", "4 examples where count was"),
        (35, "NoComma", "outside_splits", "comma"),
    ],
)
def test_a_slip_is_refused_by_every_command(case, cli, number, name, member, cause):
    case(number)
    task = f"task.py:{name}"
    Path("rows.jsonl").write_text('{"input": "1*=", "target": "2", "pred": "2"}')
    for command in (
        ["sample", task],
        ["score", task, "rows.jsonl"],
        ["export", task, "--out", "exported"],
        ["run", "study.toml", "--out", "out", "--set", f"tasks.name={task}"],
    ):
        code, output, errors = cli(*command)
        message = " ".join(errors.split())
        assert (code, output) == (2, "")
        assert f"task.py: {name}.{member}: " in message
        assert cause in message
    assert not list(Path().glob("out/runs/*"))


def variant(base, **members):
    return type("Mine", (base,), {"__module__": __name__, **members})


def changing(base, **changes):
    """Each change is a function of the sound example."""

    def solve(self, text):
        example = base.solve(self, text)
        return replace(example, **{field: change(example) for field, change in changes.items()})

    return variant(base, solve=solve)


def scoring(metric):
    def score(self, example, prediction):
        scores = forms.Backward.score(self, example, prediction)
        return scores | {"mine": metric(scores, example)}

    return variant(forms.Backward, headline="mine", score=score)


def with_cells(inside, outside, base=forms.Backward):
    def cells(self, split):
        return [(length,) for length in (outside if split == "long" else inside)]

    return variant(base, axes={"length": "length"}, cells=cells)


class Stamped(forms.Backward):
    """Every split is drawn alike, and only named apart."""

    def draw(self, split, count, rng):
        return [replace(e, coordinates={"from": split}) for e in super().draw("id", count, rng)]

    def split_of(self, example):
        return "long" if example.coordinates.get("from") == "long" else "id"


class OwnTable(forms.RunningParity):
    alphabet = 50

    def __init__(self, options):
        super().__init__(options)
        self.table = np.random.default_rng().permutation(50)

    def answers(self, inputs):
        return self.table[inputs]


class FixedSeed(forms.RunningParity):
    def draw(self, split, count, rng):
        return super().draw(split, count, np.random.default_rng(0))


class OtherRule(forms.Backward):
    def draw(self, split, count, rng):
        inputs = [e.input for e in super().draw(split, count, rng)]
        return [self.fed_back(text, text, length=len(text)) for text in inputs]


class NewSymbol(forms.Backward):
    """Its outside split has the trained lengths, and another symbol."""

    def draw(self, split, count, rng):
        first = "0" if split == "long" else "a"
        return [self.solve(first + e.input[1:]) for e in super().draw("id", count, rng)]

    def split_of(self, example):
        return "long" if "0" in example.input else "id"


class Listed(forms.Backward):
    def draw(self, split, count, rng):
        size = 13 if split == "long" else 8
        return [self.solve("a" * (row % size) + "b" * (size - row % size)) for row in range(count)]


class NoisyTraining(OtherRule):
    def draw(self, split, count, rng):
        return (OtherRule if split == "train" else forms.Backward).draw(self, split, count, rng)


def unsolved(self, text):
    raise NotImplementedError


def shuffled(self, length, count, rng):
    return np.array([random.choices([0, 1], k=length) for _ in range(count)])


PARITY = forms.RunningParity
SLIPS = {
    "headline: the right answers": scoring(lambda scores, _: 1 - scores["exact_match"]),
    "headline: wrong answers get": scoring(lambda *_: 1.0),
    "headline: mine must be a share": scoring(lambda scores, _: 2 * scores["exact_match"] - 1),
    "score: it failed.*ZeroDivisionError": scoring(lambda *_: 1 / 0),
    "baselines: give 'none'": variant(PARITY, baselines=lambda *_: {"none": []}),
    "draw: one seed gave other": variant(PARITY, draw_inputs=shuffled),
    "draw: every seed gives the same": FixedSeed,
    "__init__: the same options": OwnTable,
    "draw: draw_inputs gave": variant(PARITY, draw_inputs=lambda *_: np.zeros((3, 5), int)),
    "draw: answers gave int64 of shape": variant(PARITY, answers=lambda _, x: x.sum(axis=1)),
    "draw: answers gave float": variant(PARITY, answers=lambda _, x: x / 2),
    "draw: answers gave 1 labels": variant(PARITY, answers=lambda _, x: x[:, :1]),
    "draw: .*Return a list": variant(forms.Backward, draw=lambda *_: None),
    "draw: the target.*spells": changing(forms.Backward, answer=lambda e: e.answer[::-1]),
    "draw: .*holds the id 9": changing(forms.Backward, prompt=lambda e: e.prompt * 0 + 9),
    "draw: the prompt.*NumPy": changing(forms.Backward, prompt=lambda e: e.prompt.tolist()),
    "draw: the positions": changing(forms.AsFirst, positions=lambda e: e.positions + 1),
    "draw: .*tells the model": variant(forms.WithoutDots, longest_answer=lambda *_: None),
    "draw: .*does not fit 3 blanks": variant(forms.WithoutDots, longest_answer=lambda *_: 2),
    "draw: .*shorter than its blanks": variant(
        forms.OnlyA,
        vocabulary=outrange.Vocabulary.of("ab", blank=True),
        solve=lambda self, text: self.at_blanks(text, text[:3], 5, length=len(text)),
    ),
    "solve: it answers": OtherRule,
    "draw: long lies in the training range": Stamped,
    "split_of: long lies in no outside": variant(forms.Backward, split_of=lambda *_: None),
    "cells: long lies in the training range": with_cells(range(8, 13), range(12, 17)),
    "cells: training examples lie at": with_cells(range(8, 11), range(11, 17)),
    "cells: examples of long lie at": with_cells(range(8, 13), range(20, 30)),
    "axes: 'size' is not a coordinate": variant(forms.Backward, axes={"size": "size"}),
    "axes: it is": variant(forms.Backward, axes=("length",)),
    "outside_splits: name each split once": variant(forms.Backward, outside_splits=("id",)),
    "vocabulary: it is 'ab'": variant(forms.Backward, vocabulary="ab"),
    "answer_values: it is 6": variant(PARITY, answer_values=6),
    "form: it is 'each'": variant(PARITY, form="each"),
    "input_names: it is": variant(PARITY, input_names=("go left", "stay")),
}
SOUND = {
    "a small input space": f"{EXAMPLES / 'count_up.py'}:CountUp",
    "a regression": f"{USER_CODE}:Line",
    "shared cells": with_cells(range(8, 13), range(8, 13), NewSymbol),
    "a few inputs in a fixed order": Listed,
    "wrong labels in training alone": NoisyTraining,
    "a list of splits": variant(forms.Backward, outside_splits=["long"]),
    "no outside split": variant(forms.Backward, outside_splits=()),
    "a headline of its own": scoring(lambda scores, _: np.float32(scores["token_accuracy"]) ** 2),
    "a generated headline": variant(forms.Backward, headline="generated_accuracy"),
    "no solve": variant(PARITY, solve=unsolved),
    "answers as truth values": variant(PARITY, answers=lambda _, x: x.cumsum(axis=1) > 1),
    "answers as lists": variant(forms.WithoutDots, answers=lambda _, x: [r[r > 0] for r in x]),
}


@pytest.mark.parametrize("message", SLIPS)
def test_slips_of_each_kind_are_refused(message):
    kind = SLIPS[message]
    with pytest.raises(InputError, match=rf"{kind.__name__}\.{message.replace(': ', ': .*', 1)}"):
        make_task(kind)


@pytest.mark.parametrize("what", SOUND)
def test_sound_look_alikes_pass(what):
    with few_examples():
        assert len(make_task(SOUND[what]).sample("id", 70, 0)) == 70


def test_a_rule_that_works_in_place_leaves_the_input_alone():
    def answers(self, inputs):
        inputs.sort(axis=1)
        return inputs

    (example,) = outrange.sample(variant(forms.Sorted, answers=answers), "id", 1)
    assert example.input != example.target == " ".join(sorted(example.input.split()))


def test_a_rule_of_coper_is_checked_too(tmp_path):
    file = tmp_path / "rule.py"
    file.write_text("import random\ndef rule(a, b, cycle):\n    return a + random.randrange(9)\n")
    with pytest.raises(InputError, match="one seed gave other examples"):
        make_task("coper", {"rule": f"{file}:rule"})


LATE = """
import math

import outrange
from form_tasks import Backward

class Draw(Backward):
    def longest(self, split):
        return 32

    def draw(self, split, count, rng):
        return super().draw("long" if count > 500 else split, count, rng)

class Headline(Backward):
    headline = "mine"

    def score(self, example, prediction):
        scores = super().score(example, prediction)
        return scores | {"mine": math.nan if "?" in prediction.forced else scores["exact_match"]}

class Puzzled(outrange.Predictor):
    def predict(self, examples):
        return [outrange.Prediction("?") for _ in examples]
"""


@pytest.mark.parametrize(("name", "cause"), [("Draw", "reaches into"), ("Headline", "gives nan")])
def test_a_slip_that_shows_late_fails_the_run(cli, tmp_path, no_figures, name, cause):
    (tmp_path / "late.py").write_text(LATE)
    (study := tmp_path / "study.toml").write_text(
        f'name = "late"\nseeds = [0]\ntasks = [{{name = "late.py:{name}"}}]\n'
        'models = [{name = "late.py:Puzzled"}]\neval.examples = 50'
    )
    assert cli("run", study, "--out", tmp_path / "out")[0] == 1
    (failure,) = tmp_path.glob("out/runs/*/failure.json")
    assert cause in failure.read_text()
    assert not list(tmp_path.glob("out/runs/*/tests/*.json"))


def test_a_headline_that_is_nan_because_the_output_is_counts_as_wrong():
    task = make_task(forms.Backward)
    task.score = lambda _, given: {"exact_match": 1.0 if given.is_finite else np.nan}
    scored = score_all(task, [task.solve("ab")], [Prediction("ba", loss=np.nan)])
    assert scored.means == {"exact_match": 0}


def test_output_that_is_not_finite_is_counted_and_has_its_own_cause(case, cli, no_figures):
    case(30)
    with few_examples():
        cli("run", "study.toml", "--out", "out", "--set", "train.steps=20")
    records = (table.with_suffix(".json") for table in Path().glob("out/runs/*/tests/*.parquet"))
    files = {json.loads(file.read_text())["split"]: file for file in records}
    sound, overflowed = (json.loads(files[split].read_text()) for split in ("41-50", "91-100"))
    assert (sound["not_finite"], overflowed["not_finite"]) == (0, 1)
    assert "not-finite" not in sound["causes"]
    assert (overflowed["causes"]["not-finite"], overflowed["causes"]["wrong-content"]) == (1, 0)
    assert set(pd.read_parquet(files["91-100"].with_suffix(".parquet"))["cause"]) == {"not-finite"}


def test_overlap_counts_what_the_starting_weights_were_trained_on():
    lengths = {"train_lengths": [5, 6], "test_lengths": [[1, 1], [8, 9]]}
    task = make_task("copy", {"train_examples": "fresh", **lengths})
    short_ones = {"train_lengths": [1, 1], "test_lengths": [], "train_examples": 500}
    before, other = small_setup(task_name="copy", task=short_ones), small_setup()
    with few_examples():
        tests = {split: task.sample(split, 50, 0) for split in default_tests(task)}
        fit, long, short = (FitRecord(parameters=1, examples_seen=n) for n in (1, 500, 10))
        earlier = [Ancestor(None, before, 0, long), Ancestor(None, other, 0, short)]
        alone, continued = (
            seen_in_training(None, 0, fit, e, OverlapCounter(task, tests)) for e in ([], earlier)
        )
    assert (alone.keys["overlap"], alone.outside_splits) == (set(), set())
    assert continued.keys["overlap"] == {example.input for example in tests["1-1"]}
    assert continued.outside_splits == {"1-1"}
    assert alone.tokens < continued.tokens
