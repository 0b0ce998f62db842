"""A task's examples as a DataLoader, for a loop of the user's own."""

from collections import Counter
from itertools import islice

import pytest

import outrange
from outrange.engine.data import training_examples

SHORT = {"train_lengths": [2, 5], "test_lengths": [[6, 7]], "train_examples": 10}


def inputs_in(batches, task):
    rows = (row.tolist() for tokens, _ in batches for row in tokens)
    return [task.vocabulary.decode(row).partition("=")[0] + "=" for row in rows]


def test_a_fed_back_label_stands_at_the_token_before_it():
    tokens, labels = next(iter(outrange.loader("reverse", "id", 8, options=SHORT)))
    equals, end = 10, 11  # after the ten digits
    for row, own in zip(tokens.tolist(), labels.tolist(), strict=True):
        digits = row[: row.index(equals)]
        wanted = [-100] * len(digits) + digits[::-1] + [end]
        assert own == wanted + [-100] * (len(row) - len(wanted))
        assert row[len(digits) + 1 : len(wanted)] == digits[::-1]


@pytest.mark.parametrize("name", ["word-problem", "mqar", "reverse-string"])
def test_labels_that_are_not_fed_back_stand_at_their_places(name):
    tokens, labels = next(iter(outrange.loader(name, "id", 4, seed=2)))
    for example, row, own in zip(outrange.sample(name, "id", 4, 2), tokens, labels, strict=True):
        assert row[: len(example.prompt)].tolist() == example.prompt.tolist()
        assert (own != -100).nonzero().flatten().tolist() == example.positions.tolist()
        assert own[own != -100].tolist() == example.answer.tolist()


def test_each_pass_is_an_epoch_in_a_runs_order():
    task, batches = outrange.make_task("copy", SHORT), outrange.loader("copy", "train", 4, 1, SHORT)
    first, second = inputs_in(batches, task), inputs_in(batches, task)
    assert len(batches) == 3
    assert first != second
    assert Counter(second) == Counter(example.input for example in task.sample("train", 10, 1))
    assert first + second == [example.input for example in islice(training_examples(task, 1), 20)]


def test_fresh_examples_go_on_after_a_break():
    options = {**SHORT, "train_examples": "fresh"}
    task, batches = outrange.make_task("copy", options), outrange.loader("copy", options=options)
    drawn = inputs_in(islice(batches, 1), task) + inputs_in(islice(batches, 2), task)
    assert drawn == [example.input for example in task.sample("train", 96, 0)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("copy", "test"), "unknown split"),
        (("copy", "id", 0), "batch_size cannot be 0"),
        (("numeric",), "a task of numbers"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, message):
    with pytest.raises(outrange.InputError, match=message):
        outrange.loader(*arguments)
