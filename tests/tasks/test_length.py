"""Length tasks: their rules, distributions and formats, against plain versions."""

from collections import Counter

import numpy as np
import pytest
from baseline_scores import score_baselines

from outrange import InputError, Prediction, make_task
from outrange.core.examples import Diagnosis
from outrange.tasks.length.base import LengthOptions, LengthTask

SHORT = {"train_lengths": [3, 6], "test_lengths": [[1, 2], [11, 12]]}


def commonest(words):
    (first, times), *others = Counter(words).most_common()
    assert not others or others[0][1] < times
    return [first]


def added(words, base=10):
    first, second = "".join(words).split("+")
    return list(np.base_repr(int(first, base) + int(second, base), base).zfill(len(first) + 1))


RULES = [
    ("copy", {}, list),
    ("copy", {"unique": True}, list),
    ("reverse", {}, lambda words: words[::-1]),
    ("sort", {"symbols": 30}, lambda words: sorted(words, key=int)),
    ("majority", {}, commonest),
    ("majority", {"symbols": 26}, commonest),
    ("mode", {}, commonest),
    ("mode", {"repeated": True}, lambda words: commonest(words) * len(words)),
    ("count", {}, lambda words: [str(n) for n in range(int(words[0]), int(words[1]) + 1)]),
    ("parity", {}, lambda words: [str(words.count("1") % 2)]),
    ("addition", {}, added),
    ("addition", {"symbols": 2, "reversed": True}, lambda words: added(words, 2)[::-1]),
]
FORMATS = [
    {"anchors": "mnemonics", "begin_token": True},
    {"anchors": "index-hints", "spell_digits": True, "end_token": False},
]


def draw(task, split="id", count=60):
    return task.draw(split, count, np.random.default_rng(0))


@pytest.mark.parametrize(("name", "options", "rule"), RULES)
def test_answers_follow_the_rule(name, options, rule):
    task = make_task(name, SHORT | options)
    for split, lengths in ("id", {3, 4, 5, 6}), ("1-2", {1, 2}), ("11-12", {11, 12}):
        examples = draw(task, split)
        assert {example.coordinates["length"] for example in examples} == lengths
        assert task.longest(split) == max(example.length for example in examples)
        for example in examples:
            assert example.target.split() == [*rule(example.input.split()[:-1]), "<end>"]
            assert task.solve(example.input) == example
            assert task.split_of(example) == split


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("name", "options", "rule"), RULES)
def test_every_format_holds_the_same_examples(name, options, rule, format):
    plain, task = make_task(name, SHORT | options), make_task(name, SHORT | options | format)
    for bare, example in zip(draw(plain), draw(task), strict=True):
        assert task.solve(example.input) == example
        assert task.spell(example.prompt) == example.input
        assert task.spell(example.answer) == example.target
        assert task.format.read(example.input)[0] == plain.format.read(bare.input)[0]
        numbers = [word for word in example.target.split() if word.isdigit()]
        assert "".join(numbers) == "".join(bare.target.split()[:-1])


@pytest.mark.parametrize(
    ("name", "options", "text", "expected"),
    [
        ("copy", {}, "314", "3 1 4 = -> 3 1 4 <end>"),
        ("copy", {"begin_token": True, "end_token": False}, "3,1", "<begin> 3 1 = -> 3 1"),
        ("copy", {"symbols": 20}, "11 1", "11 1 = -> 11 1 <end>"),
        ("copy", {"anchors": "mnemonics"}, "a7 3 a2 1", "a7 3 a2 1 = -> a7 3 a2 1 <end>"),
        ("parity", {"anchors": "index-hints"}, "10", "a0 1 a1 0 = -> a0 1 <end>"),
        ("count", {"spell_digits": True}, "9 10", "9 , 1 0 , = -> 9 , 1 0 , <end>"),
        ("addition", {"anchors": "index-hints"}, "5+7=", "a0 5 + a0 7 = -> 1 a0 2 <end>"),
    ],
)
def test_formats_are_spelled_as_documented(name, options, text, expected):
    example = make_task(name, options).solve(text)
    assert f"{example.input} -> {example.target}" == expected


@pytest.mark.parametrize("anchors", ["mnemonics", "index-hints"])
def test_anchors_are_distinct_repeated_and_cover_the_pool(anchors):
    examples = draw(make_task("copy", SHORT | {"anchors": anchors, "anchor_pool": 12}), count=200)
    drawn = [[int(word[1:]) for word in e.input.split()[:-1:2]] for e in examples]
    assert all(len(set(row)) == len(row) for row in drawn)
    assert {anchor for row in drawn for anchor in row} == set(range(12))
    assert all(set(np.diff(row)) == {1} for row in drawn) == (anchors == "index-hints")
    assert all(e.input.split()[:-1] == e.target.split()[:-1] for e in examples)


def test_unique_symbols_do_not_repeat():
    for example in draw(make_task("sort", {"unique": True}), "91-100", 5):
        assert len(set(example.prompt.tolist())) == len(example.prompt)


@pytest.mark.parametrize("name", ["copy", "majority", "parity", "addition"])
def test_in_range_splits_share_only_likely_inputs(name):
    options = {"train_lengths": [12, 12], "test_lengths": []}
    task = make_task(name, options if name == "parity" else options | {"symbols": 2})
    train, val, test = ({e.input for e in draw(task, s, 1500)} for s in ("train", "val", "id"))
    shared = (train & val) | (train & test) | (val & test)
    # Where every count of ones is as likely, these counts have under 1,000 / 13 inputs each.
    likely = {0, 1, 2, 10, 11, 12} if name in ("majority", "parity") else set()
    assert {text.count("1") for text in shared} == likely


@pytest.mark.parametrize("split", ["train", "id"])
def test_holding_apart_keeps_the_count_of_ones_uniform(split):
    options = {"train_lengths": [20, 20], "test_lengths": []}
    counts = Counter(e.input.count("1") for e in draw(make_task("parity", options), split, 4200))
    assert all(130 < counts[ones] < 270 for ones in range(21))
    independent = draw(make_task("parity", options | {"uniform_count": False}), split, 300)
    assert all(1 < example.input.count("1") < 19 for example in independent)


def test_how_a_task_is_tested_decides_nothing_of_its_training():
    task = make_task("copy")
    other = make_task("copy", {"test_lengths": [[200, 300]], "oracle_length": True})
    assert task.options.values_in_run_name() == other.options.values_in_run_name()
    assert (task.vocabulary, draw(task, "train")) == (other.vocabulary, draw(other, "train"))
    assert task.outside_splits == ("1-10", "11-20", "41-50", "91-100")
    assert (task.headline, other.headline) == ("exact_match", "oracle_exact_match")


@pytest.mark.parametrize(
    ("answer", "diagnosis", "oracle"),
    [
        ("3 1 4 <end>", None, 1),
        ("3 1 4 4", Diagnosis("did-not-stop", 3), 1),
        ("3 1 4", Diagnosis("did-not-stop", 3), 1),
        ("3 <end> 4 <end>", Diagnosis("stopped-early", 1), 0),
        ("3", Diagnosis("stopped-early", 1), 0),
        ("3 1 <end> <end>", Diagnosis("unseen-token", 2), 0),
        ("1 1 1 <end>", Diagnosis("wrong-content", 0), 0),
    ],
)
def test_the_first_wrong_token_gives_the_cause(answer, diagnosis, oracle):
    task = make_task("copy")
    example, prediction = task.solve("314"), Prediction(answer)
    assert task.diagnose(example, prediction, {"1", "3", "<end>"}) == diagnosis
    scores = task.score(example, prediction)
    assert (scores["exact_match"], scores["oracle_exact_match"]) == (diagnosis is None, oracle)


def test_anchors_are_scored_in_and_out():
    task = make_task("copy", {"anchors": "mnemonics"})
    example = task.solve("a7 3 a2 1")
    scores = task.score(example, Prediction("a7 3 a9 1 <end>"))
    assert (scores["exact_match"], scores["token_accuracy"]) == (0, 0.8)
    assert scores["exact_match_without_anchors"] == scores["token_accuracy_without_anchors"] == 1
    scores = task.score(example, Prediction("a7 3 a2 2 <end>"))
    assert scores["exact_match_without_anchors"] == 0
    assert scores["token_accuracy_without_anchors"] == pytest.approx(2 / 3)


def test_baselines_are_given_the_length_and_not_the_rule():
    task = make_task("mode", {"repeated": True})
    baselines = score_baselines(task, draw(task, count=500))
    assert baselines["commonest token"]["exact_match"] == pytest.approx(0.5, abs=0.06)
    assert baselines["commonest answer"]["exact_match"] < 0.1
    task = make_task("majority")
    baselines = score_baselines(task, draw(task, count=500))
    assert baselines["chance"]["exact_match"] == 0.5
    assert baselines["last symbol"]["exact_match"] == pytest.approx(0.76, abs=0.06)


class Running(LengthTask):
    answer_values = range(-3, 0)
    open_ended = True

    def answers(self, inputs):
        return -inputs.cumsum(axis=1)


def test_an_integer_without_a_token_is_never_answered_right():
    task = Running(LengthOptions())
    example = task.solve("1111")
    assert example.target == "-1 -2 -3 -4 <end>"
    assert task.spell(example.answer) == "-1 -2 -3 <other> <end>"
    assert not task.score(example, Prediction(task.spell(example.answer)))["exact_match"]
    spelled = Running(LengthOptions(spell_digits=True))
    assert spelled.spell(spelled.solve("1" * 10).answer).endswith("- 9 , - 1 0 , <end>")


def test_an_unlisted_integer_is_refused_before_training():
    class Bounded(Running):
        open_ended = False

    task = Bounded(LengthOptions(train_lengths=(1, 3), test_lengths=((4, 4),)))
    task.check_split("id")
    with pytest.raises(InputError, match=r"4-4.* -4, which has no token.*answer_values"):
        task.check_split("4-4")


def test_a_sum_may_have_more_digits_than_python_reads_as_an_integer():
    example = make_task("addition", {}).solve(f"{'9 ' * 8192}+ {'0 ' * 8191}1 =")
    assert example.target.split() == ["1", *"0" * 8192, "<end>"]


def test_rasp_refuses_lengths_past_its_own_limit():
    task = make_task("rasp", {"test_lengths": [[4097, 4097]]})
    with pytest.raises(InputError, match="past RASP-L's limit of 4,096"):
        task.check_split("4097-4097")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("copy", {"train_lengths": [1, 50]}, "overlap"),
        ("copy", {"train_lengths": [30, 21]}, "runs backward"),
        ("copy", {"test_lengths": [[41, 10**6]]}, "8192"),
        ("copy", {"unique": True, "symbols": 50}, "symbols to 100"),
        ("copy", {"anchors": "mnemonics", "anchor_pool": 50}, "anchor_pool to 100"),
        ("count", {"symbols": 50}, "symbols to 100"),
        ("majority", {"symbols": 3, "uniform_count": True}, "for 2 symbols"),
    ],
)
def test_bad_options_are_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        make_task(name, options).sample("91-100", 1, 0)


@pytest.mark.parametrize(
    ("name", "options", "text", "message"),
    [
        ("copy", {}, " = ", "empty"),
        ("copy", {}, "3 x", "holds 'x'"),
        ("copy", {}, "1" * 9000, "past the limit"),
        ("copy", {"symbols": 20}, "3 20", "from 0 to 19"),
        ("copy", {"unique": True}, "3 3", "repeats"),
        ("copy", {"anchors": "mnemonics"}, "a1 3 4", "anchors do not match"),
        ("copy", {"anchors": "mnemonics"}, "a1 3 a1 4", "anchors do not match"),
        ("majority", {}, "0 1", "tie"),
        ("count", {}, "7 3", "smaller first"),
        ("addition", {}, "12+3", "as many digits"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_inputs_are_refused(name, options, text, message):
    with pytest.raises(InputError, match=message):
        make_task(name, options).solve(text)
