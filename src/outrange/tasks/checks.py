"""Checks a user's task before anything rests on it.

They try a small sample, so they catch mistakes and prove nothing. `checked_draw` goes on to
check every example that is drawn, and the scorer every headline.
"""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from numbers import Integral, Real
from statistics import fmean
from typing import Any, get_args

import numpy as np

from outrange.core.errors import InputError, shorten, unknown
from outrange.core.examples import Example, Prediction, Vocabulary
from outrange.core.metrics import lower_is_better
from outrange.core.randomness import derive_rng
from outrange.tasks.base import (
    BLOCK,
    IN_RANGE_SPLITS,
    Task,
    check_side,
    checked_draw,
    default_tests,
    is_built_in,
    scored_part,
)
from outrange.tasks.example_checks import about, blaming
from outrange.tasks.length.base import LengthTask
from outrange.tasks.length.format import Form
from outrange.tasks.position_ids import with_position_ids

TRAIN_EXAMPLES, TEST_EXAMPLES = 200, 50
# Right answers must reach this, since a verdict takes 1 to be perfect.
NEARLY_PERFECT = 0.9

Samples = Mapping[str, Sequence[Example]]


def check_task(task: Task[Any], splits: Iterable[str] = ()) -> None:
    """Refuse a task that could give a wrong verdict. `splits` adds to those tested by default."""
    if not is_built_in(task):
        check_contract(task, splits)


def check_contract(task: Task[Any], splits: Iterable[str] = ()) -> None:
    """Make the checks of `check_task`, even on a built-in task."""
    _check_attributes(task)
    asked = {"train", "val", *default_tests(task), *splits}
    usable = [split for split in task.splits if split in asked and _can_draw(task, split)]
    samples = {split: _draw(task, split) for split in usable}
    tests = {split: own for split, own in samples.items() if split not in ("train", "val")}
    _check_randomness(task, samples)
    _check_cells(task, samples)
    _check_position_ids(task, samples)
    with warnings.catch_warnings(action="ignore"):  # such as NumPy's, on the way to a NaN
        finals = {s: [e.without_scratchpad() for e in own] for s, own in tests.items()}
        _check_scores(task, finals)
        for split, examples in tests.items():
            _check_solve(task, split, examples)


def check_headline(
    task: Task[Any], example: Example, prediction: Prediction, scores: Mapping[str, float]
) -> None:
    """Refuse a score whose headline is missing, or is no share from 0 to 1."""
    value = scores.get(task.headline)
    if isinstance(value, float | Real | np.bool_) and -1e-9 <= float(value) <= 1 + 1e-9:
        return
    if value is None and task.families:  # their headline exists only for a whole split
        return
    with blaming(task, "headline"):
        if value is None:
            raise InputError(f"score does not give it: {unknown('metric', task.headline, scores)}")
        raise InputError(
            f"{task.headline} must be a share from 0 to 1, but score gives {value} for the answer "
            f"{shorten(prediction.forced)!r} to {about(example)}."
        )


def _are_names(value: Any) -> bool:
    return isinstance(value, tuple | list) and all(isinstance(v, str) and v for v in value)


def _are_symbols(value: Any) -> bool:
    names = list(value) if isinstance(value, str) else value
    return _are_names(names) and len({*names}) == len(names) == len(" ".join(names).split())


def _is_vocabulary(value: Any) -> bool:
    return (
        isinstance(value, Vocabulary)
        and all(isinstance(symbol, str) for symbol in value.symbols)
        and value.end in (None, *range(len(value)))
    )


_NAMES = _are_names, 'a tuple of names, such as ("long",), where one name needs its comma'
_SYMBOLS = _are_symbols, 'different names without spaces, such as "LSR" or ("up", "down")'
_Rules = Mapping[str, tuple[Callable[[Any], bool], str]]
_LENGTH_RULES: _Rules = {
    "form": (lambda v: v in get_args(Form), f"one of {', '.join(map(repr, get_args(Form)))}"),
    "input_names": _SYMBOLS,
    "answer_names": _SYMBOLS,
    "alphabet": (lambda v: isinstance(v, Integral) and int(v) > 0, "a count, such as 6"),
    "answer_values": (
        lambda v: isinstance(v, Iterable) and all(isinstance(one, Integral) for one in v),
        "some integers, such as range(6)",
    ),
    "separator": (lambda v: v in (" ", ""), '" " or ""'),
}
_RULES: _Rules = {
    "objective": (lambda v: isinstance(v, str), 'a name, such as "regression"'),
    "headline": (lambda v: isinstance(v, str), 'a metric\'s name, such as "exact_match"'),
    "outside_splits": _NAMES,
    "lower_is_better": _NAMES,
    "families": _NAMES,
    "axes": (
        lambda v: isinstance(v, Mapping) and _are_names([*v, *v.values()]),
        'coordinates and their labels, such as {"length": "length"}',
    ),
    "vocabulary": (_is_vocabulary, "an outrange.Vocabulary of strings, whose end is an id"),
}


def _check_attributes(task: Task[Any]) -> None:
    rules = {**_LENGTH_RULES, **_RULES} if isinstance(task, LengthTask) else _RULES
    for name, (is_sound, wanted) in rules.items():
        with blaming(task, name):
            if not is_sound(value := getattr(task, name)):
                raise InputError(f"it is {shorten(repr(value))}. Make it {wanted}.")
    with blaming(task, "outside_splits"):
        if len(set(task.splits)) < len(task.splits):
            raise InputError("name each split once, and leave out train, val and id.")
    with blaming(task, "headline"):
        if lower_is_better(task.headline, task.lower_is_better):
            raise InputError(
                f"{task.headline} is an error. Name a share from 0 to 1 that is better when higher."
            )


def _can_draw(task: Task[Any], split: str) -> bool:
    """Say whether a split has examples. One that has none is refused when it is asked for."""
    with blaming(task, "draw"):
        try:
            task.check_split(split)
        except InputError:
            if split in IN_RANGE_SPLITS:
                raise
            return False
    return True


def _draw(task: Task[Any], split: str) -> list[Example]:
    count = TRAIN_EXAMPLES if split == "train" else TEST_EXAMPLES
    return checked_draw(task, split, count, derive_rng(0, f"check/{split}"))


def _content(examples: Iterable[Example]) -> list[tuple[str, str, bytes, bytes]]:
    return [(e.input, e.target, e.prompt.tobytes(), e.answer.tobytes()) for e in examples]


def _check_randomness(task: Task[Any], samples: Samples) -> None:
    def again(source: Task[Any], split: str, count: int, seed: int = 0) -> list[Any]:
        return _content(source.draw(split, count, derive_rng(seed, f"check/{split}")))

    train = _content(samples["train"])
    with blaming(task, "draw"):
        for split, examples in samples.items():
            if again(task, split, len(examples)) != _content(examples):
                raise InputError(
                    f"one seed gave other examples of {split} the second time. "
                    "Take every random number from rng, and keep nothing between calls."
                )
        # A few inputs may well be listed in a fixed order.
        is_fixed = again(task, "train", len(train), seed=1) == train
        if is_fixed and len(set(again(task, "train", BLOCK))) > BLOCK // 2:
            raise InputError("every seed gives the same examples. Take random numbers from rng.")
    with blaming(task, "__init__"):
        if again(type(task)(task.options), "train", len(train)) != train:
            raise InputError(
                "the same options gave a task with other examples. Seed whatever it draws here."
            )


def _check_position_ids(task: Task[Any], samples: Samples) -> None:
    for examples in samples.values():
        with_position_ids(task, list(examples))
    if task.has_position_ids and not task.told:
        with blaming(task, "told"):
            raise InputError("position ids tell the model something. Say what, in a sentence.")


def _check_cells(task: Task[Any], samples: Samples) -> None:
    """Refuse cells that are shared with `id`, unless something else tells a split apart."""

    def cell_of(example: Example) -> tuple[Any, ...]:
        return tuple(example.coordinates[axis] for axis in task.axes)

    def moved(example: Example, cell: tuple[int, ...]) -> Example:
        place = dict(zip(task.axes, cell, strict=True))
        return replace(example, coordinates={**example.coordinates, **place})

    for member, names in ("axes", task.axes), ("length_axis", filter(None, [task.length_axis])):
        with blaming(task, member):
            for name in names:
                if not all(name in e.coordinates for own in samples.values() for e in own):
                    raise InputError(f"{name!r} is not a coordinate of every example. Add it.")
    if not task.axes:
        return
    with blaming(task, "cells"):
        inside = set(map(tuple, task.cells("id")))
        for split in filter(samples.__contains__, task.outside_splits):
            cells = set(map(tuple, task.cells(split)))
            for cell in sorted(cells & inside):
                check_side(task, split, moved(samples[split][0], cell))
                check_side(task, "train", moved(samples["train"][0], cell))
            if trained := (cells - inside) & set(map(cell_of, samples["train"])):
                raise InputError(
                    f"training examples lie at {min(trained)}, a cell of {split}. "
                    "Draw train from the cells of id alone."
                )
            if cells and (stray := set(map(cell_of, samples[split])) - cells):
                raise InputError(
                    f"examples of {split} lie at {min(stray)}, which is none of its cells. "
                    "Have draw and cells agree."
                )


def _headline(task: Task[Any], example: Example, prediction: Prediction) -> float:
    with blaming(task, "score"):
        scores = dict(task.score(example, scored_part(task, example, prediction)))
    check_headline(task, example, prediction, scores)
    return scores.get(task.headline, 1.0)


def _check_scores(task: Task[Any], tests: Samples) -> None:
    for split, examples in tests.items():
        right = fmean(_headline(task, e, Prediction(e.target, e.target)) for e in examples)
        if right < NEARLY_PERFECT:
            with blaming(task, "headline"):
                raise InputError(
                    f"the right answers of {split} get a {task.headline} of {right:.2g}. "
                    "Name a share that is 1 for them, and lower for wrong ones."
                )
        with blaming(task, "baselines"):
            baselines = dict(task.baselines(examples))
            for name, own in baselines.items():
                if [isinstance(one, Prediction) for one in own] != [True] * len(examples):
                    raise InputError(f"give {name!r} one outrange.Prediction for each example.")
        for own in baselines.values():
            for example, prediction in zip(examples, own, strict=True):
                # One that needs the true earlier tokens has no generated answer.
                _headline(task, example, replace(prediction, generated=prediction.forced))
    # Another example's answer is well formed, so any `score` can read it.
    examples = [example for own in tests.values() for example in own]
    by_size = sorted(examples, key=lambda example: len(example.answer))
    wrong = [
        _headline(task, example, Prediction(other.target, other.target))
        for example, other in pairwise(by_size)
        if other.target != example.target and len(other.answer) == len(example.answer)
    ]
    if len(wrong) >= 10 and min(wrong) >= 1 and not task.families:
        with blaming(task, "headline"):
            raise InputError(f"wrong answers get a {task.headline} of 1. Name a share that falls.")


def _check_solve(task: Task[Any], split: str, examples: Sequence[Example]) -> None:
    inside = 0
    for example in examples:
        with blaming(task, "solve"):
            try:
                solved = task.solve(example.input)
            except (InputError, NotImplementedError):
                continue  # it cannot `predict` or `score` that input, and says so then
            inside += task.split_of(solved) in IN_RANGE_SPLITS
        if not task.is_spelled or solved.target == example.target:
            continue
        if _headline(task, example, Prediction(solved.target, solved.target)) < NEARLY_PERFECT:
            with blaming(task, "solve"):
                raise InputError(
                    f"it answers {about(example)} with {shorten(solved.target)!r}, and draw with "
                    f"{shorten(example.target)!r}. Have both follow one rule."
                )
    if split in task.outside_splits and inside > len(examples) / 2:
        with blaming(task, "draw"):
            raise InputError(
                f"{split} lies in the training range: split_of puts {inside} of {len(examples)} "
                "of its inputs there, once solve has read them. Keep the ranges apart."
            )
