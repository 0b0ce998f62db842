"""The token objective on every form of example, against the model's plain `forward`."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from helpers import CPU, objective_of, shaken, small_setup
from outrange import TokenBatch, TokenModel
from outrange.core.examples import Example
from outrange.core.options import Options
from outrange.engine.objectives.base import make_objective
from outrange.engine.objectives.compiled import CompiledNextToken
from outrange.engine.steps import accumulate_gradients

COPY = {"task_name": "copy", "task": {"train_lengths": [2, 9], "test_lengths": [[10, 11]]}}
FORMS = ["fed back", "each token", "a few places", "blanks"]


def examples_of(form, task, count=9):
    rng, made = np.random.default_rng(0), []
    plain = [token for token in range(len(task.vocabulary)) if token != task.vocabulary.end]
    for length in rng.integers(4, 12, count):
        positions = {
            "fed back": None,
            "each token": np.arange(length),
            "a few places": np.sort(rng.choice(length, 3, replace=False)),
            "blanks": np.arange(length - 3, length),
        }[form]
        prompt = rng.choice(plain, length)
        answer = rng.choice(plain, length // 2 if positions is None else len(positions))
        blanks = 3 if form == "blanks" else 0
        texts = task.spell(prompt), task.spell(answer)
        made.append(Example(*texts, {}, prompt, answer, positions=positions, blanks=blanks))
    return made


def logits_alone(model, example):
    batch, _ = TokenBatch.collate([example], torch.device("cpu"))
    return model(batch)[0, example.label_positions]


@pytest.mark.parametrize("tuned", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_loss_and_answers_are_those_of_each_example_alone(form, tuned):
    objective = objective_of(small_setup(**COPY), path=CPU.model_copy(update={"tuned": tuned}))
    model, task = shaken(objective.model), objective.task
    examples = examples_of(form, task)
    logits = [logits_alone(model, example).detach() for example in examples]
    losses = [
        F.cross_entropy(some, torch.tensor(example.answer), reduction="none")
        for some, example in zip(logits, examples, strict=True)
    ]
    torch.testing.assert_close(accumulate_gradients(objective, examples), torch.cat(losses).mean())
    with torch.no_grad():
        predictions = objective.predict(examples, False)
    assert [p.loss for p in predictions] == pytest.approx([x.mean().item() for x in losses], 1e-5)
    answers = [task.spell(some.argmax(-1).numpy()) for some in logits]
    assert [p.forced for p in predictions] == answers
    answers = [task.vocabulary.up_to_end(a) if form == "blanks" else a for a in answers]
    assert [p.generated for p in predictions] == ([None] * 9 if form == "fed back" else answers)


@pytest.mark.parametrize("form", FORMS)
def test_the_head_runs_once_for_each_label(form):
    objective, rows = objective_of(small_setup(**COPY)), []
    examples = examples_of(form, objective.task)
    objective.model.head.register_forward_hook(lambda _, x, y: rows.append(len(y)))
    accumulate_gradients(objective, examples)
    with torch.no_grad():
        objective.predict(examples, form != "fed back")
    assert rows == [sum(len(example.answer) for example in examples)] * 2


@pytest.mark.parametrize("form", FORMS)
def test_a_compiled_steps_padding_leaves_the_loss_and_gradients_as_they_are(form, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda loss_sum, **options: loss_sum)
    setup = small_setup(**COPY)
    examples = examples_of(form, setup.task, 8)
    pair = objective_of(setup), CompiledNextToken(objective_of(setup))
    torch.testing.assert_close(*(accumulate_gradients(one, examples) for one in pair))
    torch.testing.assert_close(*([p.grad for p in one.model.parameters()] for one in pair))


class Scripted(TokenModel):
    """Its logits at a place follow from the token there alone."""

    def __init__(self, table):
        super().__init__(Options(), None)
        self.table = table

    def forward(self, batch):
        return self.table[batch.tokens]


def predicted(changes, **form):
    """The model answers a with b and b with the end. The true answer to a is c c c."""
    setup = small_setup(**COPY)
    task, end = setup.task, setup.task.vocabulary.end
    a, b, c = [token for token in range(len(task.vocabulary)) if token != end][:3]
    names = {"a": a, "b": b, "c": c, "end": end, "all": slice(None)}
    table = torch.zeros(len(task.vocabulary), len(task.vocabulary))
    table[a, b] = table[b, end] = table[c, c] = 1
    for (row, column), value in changes.items():
        table[names[row], names[column]] = value
    answer = np.array([c, c, c])
    example = Example("", task.spell(answer), {}, np.array([a]), answer)
    if form:
        example = replace(example, prompt=np.array([a, b, c]), positions=np.arange(3), **form)
    objective = make_objective(Scripted(table), task, setup.train, CPU)
    return objective.predict([example], True)[0], task.spell(np.array([b, end, c]))


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("after", ["a", "b", "c"])  # only decoding meets b, and only forcing c
def test_logits_that_overflow_give_a_loss_that_is_not_finite(after, value):
    assert not math.isfinite(predicted({(after, "a"): value})[0].loss)


@pytest.mark.parametrize("changes", [{}, {("all", "a"): -math.inf}, {("end", "all"): math.nan}])
def test_a_ruled_out_token_and_whatever_follows_the_end_leave_the_loss_finite(changes):
    assert math.isfinite(predicted(changes)[0].loss)


def test_an_end_token_ends_an_answer_at_blanks_but_not_a_label_for_each_token():
    at_blanks, whole = predicted({}, blanks=3)
    assert (at_blanks.forced, at_blanks.generated) == (whole, whole.rpartition(" ")[0])
    each, _ = predicted({}, blanks=0)
    assert each.forced == each.generated == whole


def test_a_users_model_gets_fp32_for_complex_numbers_in_training_and_decoding():
    class Turning(Scripted):
        def forward(self, batch):
            logits = super().forward(batch) @ self.table  # bf16, which has no complex form
            return torch.complex(logits, logits).abs()

    setup = small_setup(**COPY)
    model = Turning(torch.nn.Parameter(torch.randn(2 * [len(setup.task.vocabulary)])))
    bf16 = CPU.model_copy(update={"precision": "bf16"})
    objective = make_objective(model, setup.task, setup.train, bf16)
    examples = examples_of("fed back", setup.task)
    assert accumulate_gradients(objective, examples).isfinite()
    with torch.no_grad():
        assert all(math.isfinite(p.loss) for p in objective.predict(examples, True))
