"""Steps before an answer: trained on, generated, and never scored or given."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from shortcuts import few_examples
from torch import nn

import outrange
from helpers import CPU, SMALL_TRANSFORMER, small_study
from outrange.core.errors import InputError
from outrange.core.prompts import Prompter
from outrange.core.replies import score_reply
from outrange.engine import loop
from outrange.engine.objectives.base import make_objective
from outrange.engine.settings import TrainSettings
from outrange.tasks import make_task
from outrange.verdicts.splits import score_all

LENGTHS = {"train_lengths": [3, 6], "test_lengths": [[8, 9]], "train_examples": "fresh"}
PARITY = {**LENGTHS, "scratchpad": True}


@pytest.fixture(autouse=True)
def small_blocks():
    with few_examples():
        yield


def test_parity_writes_the_parity_so_far_for_the_same_inputs():
    task, plain = make_task("parity", PARITY), make_task("parity", LENGTHS)
    for example, bare in zip(task.sample("id", 40, 0), plain.sample("id", 40, 0), strict=True):
        bits = example.input.split()[:-1]
        steps = " ".join(str(bits[: n + 1].count("1") % 2) for n in range(len(bits)))
        assert example.as_row() == {**bare.as_row(), "scratchpad": f"{steps} >"}
        assert task.spell(example.answer) == f"{steps} > {bare.target}"
        assert task.solve(example.input) == example


@pytest.mark.parametrize("base", [2, 10])
def test_addition_writes_each_columns_digit_and_carry(base):
    for example in make_task("addition", {**PARITY, "symbols": base}).sample("id", 40, 0):
        numbers = [int(n, base) for n in example.input.replace(" ", "")[:-1].split("+")]
        steps = []
        for place in range(example.coordinates["length"]):
            low = sum(number % base ** (place + 1) for number in numbers)
            steps += [low // base**place % base, low // base ** (place + 1)]
        assert example.scratchpad.split() == [*map(str, steps), ">"]
        assert int("".join(example.target.split()[:-1]), base) == sum(numbers)


class Scripted(outrange.TokenModel):
    """Writes the token that `write` picks, from the input's bits and what follows them so far."""

    def __init__(self, vocabulary, write):
        super().__init__(self.options_class(), vocabulary)
        self.vocabulary, self.write, self.unused = vocabulary, write, nn.Linear(1, 1)

    def forward(self, batch):
        texts = [self.vocabulary.decode(row).split() for row in batch.tokens.tolist()]
        tokens = [[self.after(text[: t + 1]) for t in range(len(text))] for text in texts]
        return F.one_hot(torch.tensor(tokens), len(self.vocabulary)).float()

    def after(self, text):
        if "=" not in text:
            return 0
        bits, written = text[: text.index("=")], text[text.index("=") + 1 :]
        return self.vocabulary.ids["<end>" if ">" in written[:-1] else self.write(bits, written)]


def copies_the_last_step(bits, written):
    """Its own steps are all 0, so only the true ones make it right."""
    if written[-1:] == [">"]:
        return written[-2]
    return "0" if len(written) < len(bits) else ">"


def answers_after(steps):
    def write(bits, written):
        if written[-1:] == [">"]:
            return str(bits.count("1") % 2)
        return "1" if len(written) < steps(bits) else ">"

    return write


def objective_for(write, **train):
    task = make_task("parity", PARITY)
    return make_objective(Scripted(task.vocabulary, write), task, TrainSettings.parse(train), CPU)


@pytest.mark.parametrize("generate", [True, False])
def test_the_true_steps_earn_nothing(generate):
    objective = objective_for(copies_the_last_step)
    examples = objective.task.sample("id", 30, 0)
    scored = score_all(objective.task, examples, objective.predict(examples, generate))
    is_even = [float(example.target == "0 <end>") for example in examples]
    assert 0 < sum(is_even) < 30
    for metric in "exact_match", "oracle_exact_match":
        assert [scores[metric] for scores in scored.each] == is_even
    assert scored.means["token_accuracy"] == scored.means["generated_accuracy"] < 1
    assert scored.baselines["chance"]["exact_match"] == 0.5


@pytest.mark.parametrize(
    ("steps", "right"), [(len, 1), (lambda bits: 0, 1), (lambda bits: 6, 1), (lambda bits: 99, 0)]
)
def test_only_the_final_answer_counts_however_long_the_steps(steps, right):
    objective = objective_for(answers_after(steps))
    examples = objective.task.sample("id", 12, 0)
    predictions = objective.predict(examples, True)
    assert score_all(objective.task, examples, predictions).means["exact_match"] == right
    assert all(set(prediction.scratchpad.split()) <= {"1", ">"} for prediction in predictions)


@pytest.mark.parametrize(("write", "solved"), [(copies_the_last_step, 0), (answers_after(len), 1)])
def test_curves_stopping_and_the_curriculum_rest_on_its_own_steps(monkeypatch, write, solved):
    checks = {"curriculum": "accuracy", "curriculum_every": 1, "stop_check_examples": 20}
    objective = objective_for(write, steps=2, stop_check_steps=1, **checks)
    watched = {"val": objective.task.sample("val", 20, 0)}
    monkeypatch.setattr(loop.Stepper, "take", lambda *_: torch.tensor(1.0))  # it has no gradient
    history = loop.train(loop.TrainingRun(objective, 0, Path("none"), watched, 2, id))
    assert history.step == 2 - solved
    assert (history.curves[0].headline == 1) == solved
    assert len(history.stages) == 1 + solved


@pytest.mark.parametrize(
    ("columns", "right"),
    [
        (lambda e, wrong: {"pred": e.target}, 1),
        (lambda e, wrong: {"pred": f"{e.scratchpad} {e.target}"}, 1),
        (lambda e, wrong: {"pred": f"1 1 1 1 1 1 1 1 1 1 1 > {e.target[0]}"}, 1),
        (lambda e, wrong: {"pred": f"0101>{e.target[0]}"}, 1),
        (lambda e, wrong: {"pred": e.target, "target": f"{e.scratchpad} {e.target}"}, 1),
        (lambda e, wrong: {"pred": f"{e.scratchpad} {wrong}"}, 0),
        (lambda e, wrong: {"pred": e.scratchpad}, 0),
        (lambda e, wrong: {"pred": e.target, "generated": f"0 > {wrong}"}, 0),
    ],
)
def test_score_reads_the_final_answer(tmp_path, columns, right):
    examples = make_task("parity", PARITY).sample("id", 20, 0)
    rows = [{**e.as_row(), **columns(e, f"{1 - int(e.target[0])} <end>")} for e in examples]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert outrange.score("parity", file, PARITY).splits["id"]["exact_match"] == right


@pytest.mark.parametrize(
    ("reply", "right"),
    [(" 1 1 0 > 0\n1", 1), (" 0 0 0 0 0 > 0\n", 1), (" 0\n", 1), (" 1 1 0 > 1\n", 0), (" 0 >", 0)],
)
def test_a_language_model_is_shown_steps_and_scored_on_its_answer(tmp_path, reply, right):
    task = make_task("parity", PARITY)
    prompter, example = Prompter(task.vocabulary), task.solve("101")
    assert prompter.text([task.solve("11")], example) == "1 1 = 1 0 > 0\n1 0 1 ="
    assert not prompter.is_over(" 1 1 0 > 0", example)
    assert len(reply) <= prompter.token_limit(example)
    assert (prompter.read(reply, example) == example.target) == right
    doc = {**example.as_row(), "separator": " ", "end": "<end>"}
    assert score_reply(doc, [reply])["exact_match"] == right


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_export_has_a_column_of_steps(tmp_path, format):
    options = {**PARITY, "position_ids": "coupled"}
    (file,) = outrange.export("addition", tmp_path, format, options=options, splits=["id"], n=3)
    table = pd.read_json(file, lines=True) if format == "jsonl" else pd.read_parquet(file)
    examples = make_task("addition", options).sample("id", 3, 0)
    assert list(table["scratchpad"]) == [example.scratchpad for example in examples]
    assert list(table["target"]) == [example.target for example in examples]


class Total(outrange.LengthTask):
    alphabet = 5

    def scratchpads(self, inputs):
        return inputs.cumsum(axis=1) % 5

    def answers(self, inputs):
        return inputs.sum(axis=1, keepdims=True) % 5


class Last(outrange.TokenTask):
    vocabulary = outrange.Vocabulary.of("ab", end="#", scratchpad_end="|")
    outside_splits = ("long",)

    def draw(self, split, count, rng):
        size = 8 if split == "long" else 4
        return [self.solve("".join(rng.choice(["a", "b"], size))) for _ in range(count)]

    def solve(self, text):
        return self.with_scratchpad(self.fed_back(text, text[-1]), text[::-1])

    def split_of(self, example):
        return "long" if len(example.input) > 4 else "id"


@pytest.mark.parametrize(
    ("task", "text", "steps"),
    [({"name": Total, **LENGTHS}, "3 4 1", "3 2 3 >"), ({"name": Last}, "aabb", "bbaa|")],
)
def test_a_users_task_trains_reports_and_predicts(tmp_path, cli, no_figures, task, text, steps):
    models = [{"name": "transformer", **SMALL_TRANSFORMER}]
    report = outrange.run_study(small_study(tasks=[task], models=models), tmp_path)
    page = report.page.read_text()
    assert "<dt>own steps</dt>" in page
    assert "follows its own steps" in " ".join(report.summary.groups[0].notes)
    assert "<dt>forced</dt>" not in page
    (run,) = (tmp_path / "runs").iterdir()
    trained = outrange.load(run)
    assert trained.task.solve(text).scratchpad == steps
    assert f"steps   {trained.predict(text).scratchpad}\n" in cli("predict", run, text)[1]


class AtBlanks(Total):
    form = "blanks"


class TakenMark(Total):
    input_names = "<>abc"


class NoMark(Last):
    vocabulary = outrange.Vocabulary.of("ab", end="#")


class MarkInSteps(Last):
    def solve(self, text):
        return self.with_scratchpad(self.fed_back(text, "a"), "a|")


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (AtBlanks, {}, "needs an answer that is fed back"),
        (TakenMark, {}, "is also a symbol"),
        (NoMark, {}, "no mark to end a scratchpad"),
        (MarkInSteps, {}, "Give only its steps"),
        ("parity", {"scratchpad": True, "oracle_length": True}, "Unset oracle_length"),
    ],
)
def test_a_faulty_scratchpad_is_refused(task, options, message):
    with pytest.raises(InputError, match=message):
        make_task(task, options)
