"""What every example of a user's task must satisfy, whenever it is drawn."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np

from outrange.core.errors import InputError, located, shorten
from outrange.core.examples import Example, Vocabulary, split_tokens
from outrange.usercode import describe_fault

_COLUMNS = frozenset({"input", "target", "pred", "generated", "loss", "scratchpad"})


@contextmanager
def blaming(task: object, member: str) -> Iterator[None]:
    """Tell whatever goes wrong inside with the task's file and this method or attribute."""
    kind = type(task)
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    with located(f"{file}: {kind.__name__}.{member}" if file else f"{kind.__name__}.{member}"):
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"it failed. {describe_fault(error)}") from error


def about(example: Example) -> str:
    return f"the example {shorten(example.input)!r}"


def check_examples(examples: Any, count: int) -> None:
    if not (isinstance(examples, list | tuple) and all(isinstance(e, Example) for e in examples)):
        raise InputError(f"it gave {shorten(repr(examples))}. Return a list of outrange.Example.")
    if len(examples) != count:
        raise InputError(
            f"it gave {len(examples):,} examples where count was {count:,}. Return that many."
        )
    blanks: dict[int, int] = {}
    for example in examples:
        _check_parts(example)
        if example.is_fed_back != examples[0].is_fed_back:
            raise InputError("only some of its answers are fed back. Give all of them one form.")
        _check_positions(example)
        if blanks.setdefault(example.prompt_end, example.blanks) != example.blanks:
            raise InputError(
                f"inputs of {example.prompt_end} tokens get {blanks[example.prompt_end]} or "
                f"{example.blanks} blanks, which tells the model about the answer. Give each as "
                "many as the longest answer at that length needs (in a LengthTask: longest_answer)."
            )


def _check_parts(example: Example) -> None:
    if not (isinstance(example.input, str) and isinstance(example.target, str)):
        raise InputError("an example's input or target is not text. Make both strings.")
    for name, part in ("prompt", example.prompt), ("answer", example.answer):
        if not (isinstance(part, np.ndarray) and part.ndim and part.dtype.kind in "iufb"):
            raise InputError(f"the {name} of {about(example)} must be a NumPy array of numbers.")
        if not len(part):
            raise InputError(f"the {name} of {about(example)} is empty. Give it a token or more.")
        if part.dtype.kind == "f" and not np.isfinite(part).all():
            raise InputError(f"the {name} of {about(example)} holds NaN or an infinity.")
    for name, value in example.coordinates.items():
        if name in _COLUMNS:
            raise InputError(f"the results have a column {name!r}. Rename that coordinate.")
        if not isinstance(value, int | str | Real | np.bool_):
            raise InputError(f"the coordinate {name!r} must be a number or text, not {value!r}.")


def _check_positions(example: Example) -> None:
    places, size = example.positions, len(example.prompt)
    if places is None and not example.blanks:
        return
    first = example.prompt_end if example.blanks else 0
    if not (
        isinstance(places, np.ndarray)
        and places.dtype.kind in "iu"
        and places.shape == (len(example.answer),)
        and 0 <= first <= places[0] <= places[-1] < size
        and (places[1:] > places[:-1]).all()
    ):
        raise InputError(
            f"the positions of {about(example)} must be an array with a place for each of its "
            f"{len(example.answer)} labels, rising from {first} to at most {size - 1}."
        )


def check_ids(examples: Sequence[Example], vocabulary: Vocabulary) -> None:
    parts = [part for example in examples for part in (example.prompt, example.answer)]
    if any(part.ndim != 1 or part.dtype.kind not in "iu" for part in parts):
        raise InputError("a prompt and an answer must each be one row of integers: token ids.")
    ids = np.concatenate(parts)
    if len(stray := ids[(ids < 0) | (ids >= len(vocabulary))]):
        raise InputError(
            f"an example holds the id {stray[0]}, and the vocabulary has {len(vocabulary)} "
            "symbols. An id is a symbol's place in it, from 0."
        )


def check_target(example: Example, spelled: str, vocabulary: Vocabulary) -> None:
    """Refuse a target other than `spelled`, which is what a right model would write."""
    if spelled != example.target:
        raise InputError(
            f"the target of {about(example)} is {shorten(example.target)!r}, but its answer "
            f"spells {shorten(spelled)!r}, so a right model would be marked wrong. "
            "Use self.spell(answer) as the target."
        )
    tokens = split_tokens(spelled, vocabulary.separator)
    if len(tokens) != (size := len(example.answer) - example.scratchpad_size):
        raise InputError(
            f"the target {shorten(spelled)!r} does not split into its {size} "
            "symbols. Give the vocabulary a separator that is in none of them."
        )
    if example.blanks > len(tokens) and tokens[-1] != vocabulary.end_mark:
        raise InputError(
            f"the answer of {about(example)} is shorter than its blanks, so the model must show "
            "where it stops. End it with the vocabulary's end mark."
        )
