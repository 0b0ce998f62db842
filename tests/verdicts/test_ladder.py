"""How far a verdict holds, on models whose chance of a right answer is known at each length."""

import random

import numpy as np
import pytest

import outrange
from outrange.report.figures.lengths import draw_lengths
from outrange.report.figures.looks import Scheme
from outrange.tasks import make_task
from outrange.tasks.ladder import longest_lengths, rungs_of
from outrange.verdicts.evidence.base import SplitTest
from outrange.verdicts.evidence.ladder import climb
from outrange.verdicts.results import load_results

pytestmark = pytest.mark.usefixtures("no_figures")
RUNGS = [24, 32, 48, 64, 96, 128, 192, 256]
LENGTHS = {"train_lengths": [11, 20], "test_lengths": [[21, 64], [65, 256]]}


class Chances(outrange.Options):
    cliff: int = 10_000
    fading: float = 0.0
    odd: bool = True
    least: int = 0


class Planted(outrange.Predictor):
    options_class = Chances

    def predict(self, examples, generate=False):
        answers = [e.target if self.is_right(e) else "" for e in examples]
        return [outrange.Prediction(answer, answer) for answer in answers]

    def is_right(self, example):
        length, own = example.coordinates["length"], self.options
        if not own.least <= length <= own.cliff or (length > 20 and length % 2 and not own.odd):
            return False
        return random.Random(example.input).random() >= own.fading * (length - 20)


class Last(outrange.TokenTask):
    """A task that can only draw whole splits, and whose lengths are no axis with cells."""

    vocabulary = outrange.Vocabulary.of("ab=")
    outside_splits, length_axis = ("long",), "length"

    def draw(self, split, count, rng):
        lengths = rng.integers(*((41, 71) if split == "long" else (14, 21)), size=count)
        return [self.solve("".join(rng.choice(["a", "b"], n)) + "=") for n in lengths]

    def solve(self, text):
        return self.fed_back(text, text[-2], length=len(text) - 1)

    def split_of(self, example):
        return "long" if example.coordinates["length"] > 20 else "id"


def judged(out, task=None, seeds=(0,), examples=60, **chances):
    study = {
        "seeds": list(seeds),
        "tasks": [task or {"name": "parity", **LENGTHS}],
        "models": [{"name": Planted, **chances}],
        "eval": {"examples": examples},
    }
    return outrange.run_study(study, out, workers=0, progress=False).summary.groups[0]


@pytest.mark.parametrize(
    ("chances", "verdict", "reach"),
    [
        ({}, "generalizes", (256, None)),
        ({"cliff": 160}, "partial", (128, 192)),
        ({"cliff": 96}, "partial", (96, 128)),
        ({"cliff": 95}, "memorized", (64, 96)),
        ({"odd": False}, "memorized", (20, 24)),
    ],
)
def test_it_holds_to_the_last_rung_that_it_gets_right(tmp_path, chances, verdict, reach):
    group = judged(tmp_path, **chances)
    assert (group.verdict, (group.holds_to, group.fails_at)) == (verdict, reach)
    assert ("at least" in group.reach) == (verdict == "generalizes")
    assert not any("estimated" in note for note in group.notes)


def test_a_plain_function_gets_a_ladder_too():
    def parity(inputs):
        return [str(text.count("1") % 2) if len(text.split()) < 160 else "0" for text in inputs]

    found = outrange.judge("parity", parity, LENGTHS, examples=60, tries=100)
    assert (found.verdict, found.holds_to) == ("partial", 128)


def test_a_failure_below_the_training_range_is_no_drift(tmp_path):
    task = {"name": "parity", **LENGTHS, "test_lengths": [[3, 8], [65, 256]]}
    group = judged(tmp_path, task, cliff=160, least=9)
    assert (group.verdict, group.holds_to) == ("memorized", 128)


def test_seeds_of_the_examples_agree_within_one_rung(tmp_path):
    # Its skill falls to the threshold, at a score of 0.95, at the length 40.
    task = {"name": "parity", **LENGTHS, "test_lengths": [[21, 64]]}
    group = judged(tmp_path, task, seeds=range(4), examples=400, fading=0.0025)
    assert {run.holds_to for run in group.runs} <= {32, 48}


def test_a_task_that_draws_only_whole_splits_has_a_ladder_too(tmp_path):
    group = judged(tmp_path, {"name": Last}, cliff=60)
    assert (group.verdict, group.holds_to, group.fails_at) == ("memorized", 48, 70)


@pytest.mark.parametrize(
    ("name", "options", "lengths"),
    [
        ("majority", LENGTHS, RUNGS),
        ("copy", {}, [32, 50, 64, 100]),
        ("modular-arithmetic", {"train_lengths": [1, 5], "test_lengths": [[6, 16]]}, [7, 11, 15]),
        ("induction", {"length": 24, "outside": {"longer": {"length": 64}}}, [32, 48, 64]),
    ],
)
def test_the_rungs_are_round_lengths_and_the_ends_of_splits(name, options, lengths):
    task = make_task(name, options)
    longest = longest_lengths(task)
    rungs = [rung for split in task.outside_splits for rung in rungs_of(task, split, longest, 0)]
    assert [rung.length for rung in rungs] == lengths
    for rung in rungs:
        examples = rung.draw(0, 6)
        assert max(example.coordinates["length"] for example in examples) == rung.length
        assert [task.solve(e.input).target for e in examples] == [e.target for e in examples]


def test_only_a_rung_in_doubt_gets_more_examples_and_a_lost_one_ends_the_climb():
    task = make_task("copy", LENGTHS)
    test = SplitTest(task, "21-64", task.sample("21-64", 200, 0), seed=0)

    def sizes(**chances):
        return [rung.n for rung in climb(Planted(Chances(**chances), None), test).rungs]

    assert (sizes(), sizes(cliff=30)) == ([50] * 4, [50] * 2)
    assert sizes(fading=0.003)[2] == 200


def test_a_run_without_a_ladder_says_so_until_the_next_run(tmp_path):
    judged(tmp_path, cliff=160)
    for path in tmp_path.glob("runs/*/tests/*.lengths.json"):
        path.unlink()
    tests = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*/tests/*")}
    (old,) = outrange.build_report(tmp_path).summary.groups
    assert 128 < old.holds_to <= 160
    assert any("estimated from the test examples" in note for note in old.notes)
    assert judged(tmp_path, cliff=160).holds_to == 128
    assert tests == {path: path.stat().st_mtime_ns for path in tests}
    assert "The ladder of lengths" in (tmp_path / "report.html").read_text()


def test_the_figure_has_the_baseline_of_each_length(tmp_path):
    task = {"name": "copy", "symbols": 2, "train_lengths": [5, 6], "test_lengths": [[1, 3]]}
    judged(tmp_path, task, examples=300)
    (group,) = load_results([tmp_path]).groups
    figure = draw_lengths({group.model: [group]}, "", Scheme())
    steps = np.concatenate(figure.axes[0].collections[-1].get_segments())
    # The commonest of the 2, 4 and 8 answers at these lengths.
    assert steps[:6:2, 1] == pytest.approx([50, 25, 12.5], abs=10)
    assert steps[:6:2, 0].tolist() == [0.5, 1.5, 2.5]
