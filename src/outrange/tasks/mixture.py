"""A task with others that are trained beside it, and the symbols that they then share."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from outrange.core.errors import InputError, located
from outrange.core.examples import Example, Prediction, Vocabulary, split_tokens
from outrange.core.randomness import derive_seed
from outrange.tasks.base import Task
from outrange.tasks.checks import check_task

FIRST_MARK = ord("①")
FOREIGN = "\N{REPLACEMENT CHARACTER}"
# If so many of its examples have the main task's answers, and no fewer are seen, it is that rule.
SAME_RULE, FEWEST_COMPARED = 0.9, 5


@dataclass(frozen=True)
class OtherTask:
    """A task that is mixed in. It turns its examples into the shared symbols, and answers back."""

    label: str
    task: Task[Any]
    per_step: int
    """How many of its examples each step has."""
    number: int
    shared: Vocabulary
    ids: NDArray[np.int64]
    """The shared id of each of its symbols."""
    mark: list[int]
    """The token that tells the model which task is asked, if it has one."""

    def seed(self, run_seed: int) -> int:
        """Give the seed of its examples, so that they are not drawn as the main task's are."""
        return derive_seed(run_seed, "mix", self.number)

    def translated(self, example: Example) -> Example:
        """Give one of its examples as the model reads it, with the mark before the input."""
        prompt = np.concatenate([np.array(self.mark, np.int64), self.ids[example.prompt]])
        answer, places = self.ids[example.answer], example.positions
        places = None if places is None else places + len(self.mark)
        target = self.shared.decode(answer.tolist())
        return replace(example, prompt=prompt, answer=answer, positions=places, target=target)

    def read_back(self, prediction: Prediction) -> Prediction:
        """Spell the model's answer in this task's own symbols."""
        own = self.task.vocabulary
        names = dict(zip((self.shared.symbols[i] for i in self.ids), own.symbols, strict=True))

        def spelled(text: str) -> str:
            tokens = split_tokens(text, self.shared.separator)
            return own.separator.join(names.get(token, FOREIGN) for token in tokens)

        generated = prediction.generated and own.up_to_end(spelled(prediction.generated))
        unended = prediction.unended and spelled(prediction.unended)
        forced = spelled(prediction.forced)
        return replace(prediction, forced=forced, generated=generated, unended=unended)

    @cached_property
    def sample(self) -> list[Example]:
        """Some of its training examples."""
        return self.task.example_source.block("train", 0, 0)

    @cached_property
    def lengths(self) -> tuple[int, int] | None:
        """Its least and greatest trained length, if it has a length axis."""
        if (axis := self.task.length_axis) is None:
            return None
        found = [int(example.coordinates[axis]) for example in self.sample]
        if axis in self.task.axes:
            found += [cell[list(self.task.axes).index(axis)] for cell in self.task.cells("id")]
        return min(found), max(found)


class Mixture:
    """Stands for the main task where its model is built and run: it is that task with more symbols.

    The main task's symbols keep their ids, so its examples are the same with and without the
    others. Symbols of one name are one token.

    Args:
        main: The task that gets the verdict.
        others: For each other task, its label, itself, its examples in a step, and whether a mark
            goes before its inputs.
    """

    def __init__(self, main: Task[Any], others: Sequence[tuple[str, Task[Any], int, bool]]) -> None:
        self.main, own = main, main.vocabulary
        taken = {name for _, task, *_ in others for name in task.vocabulary.symbols} | {*own.ids}
        spare = (c for c in map(chr, count(FIRST_MARK)) if c.isprintable() and c not in taken)
        marks = [[next(spare)] if is_marked else [] for *_, is_marked in others]
        names = [_shared_names(task.vocabulary, own, spare) for _, task, *_ in others]
        added = (name for some in (*names, *marks) for name in some)
        self.vocabulary = shared = replace(own, symbols=(*dict.fromkeys([*own.symbols, *added]),))
        self.others = [
            OtherTask(*other[:3], n, shared, shared.encode(names[n]), [*shared.encode(marks[n])])
            for n, other in enumerate(others)
        ]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.main, name)

    def spell(self, answer: NDArray[Any]) -> str:
        return self.vocabulary.decode(answer.tolist())

    def longest(self, split: str) -> int:
        others = self.others if split == "train" else []
        return max(
            [self.main.longest(split), *(o.task.longest(split) + len(o.mark) for o in others)]
        )

    def seen_through(self, examples: Sequence[Example]) -> dict[str, float]:
        """Give, by other task, the share of an outside split whose length it has shown the model.

        Two tasks may count lengths in other units, so their numbers of tokens are compared too.
        """
        axis, trained = self.main.length_axis, self.main.longest("train")

        def share(other: OtherTask) -> float:
            most, (low, high) = other.task.longest("train"), other.lengths or (1, 0)
            return fmean(
                trained < e.length <= most or bool(axis and low <= int(e.coordinates[axis]) <= high)
                for e in examples
            )

        return {other.label: seen for other in self.others if (seen := share(other))}

    def check(self) -> None:
        """Refuse tasks that one model cannot learn together, or that would spoil the verdict."""
        for other in self.others:
            with located(f"mix: {other.label}"):
                check_task(other.task)
                self._check_form(other)
                self._check_rule_differs(other)

    def _check_form(self, other: OtherTask) -> None:
        if not (self.main.is_spelled and other.task.is_spelled):
            raise InputError("only tasks of tokens can be mixed. Remove the task of numbers.")
        if self.main.has_position_ids or other.task.has_position_ids:
            raise InputError("tasks with position ids cannot be mixed. Turn the ids off.")
        if other.task.vocabulary.scratchpad_mark:
            raise InputError("only the main task can have a scratchpad. Turn this one's off.")
        ours, theirs = self.main.example_source.trial_examples(1)[0], other.sample[0]
        if (ours.is_fed_back, ours.blanks > 0) != (theirs.is_fed_back, theirs.blanks > 0):
            raise InputError(
                "its answers have another form than the main task's. Mix tasks whose answers are "
                "all fed back, all at blanks, or all on the input's tokens."
            )

    def _check_rule_differs(self, other: OtherTask) -> None:
        agreed = []
        for example in other.sample:
            given = self.spell(other.ids[example.prompt[: example.prompt_end]])
            with suppress(ValueError, LookupError):  # it is no input of the main task
                solved = self.main.solve(given)
                if solved.target and self.main.split_of(solved) != "id":
                    answers = solved.target, other.translated(example).target
                    agreed.append(len({self._without_end(answer) for answer in answers}) == 1)
        if len(agreed) >= FEWEST_COMPARED and fmean(agreed) >= SAME_RULE:
            raise InputError(
                "it gives the main task's own answers outside the training range, so no test "
                "there could count. Mix in another rule, or widen the main task's range."
            )

    def _without_end(self, answer: str) -> str:
        return answer.removesuffix(self.vocabulary.end_mark).removesuffix(self.vocabulary.separator)


def _shared_names(theirs: Vocabulary, ours: Vocabulary, spare: Iterator[str]) -> list[str]:
    """Name another task's symbols. One that our text cannot hold, or that is a mark, is renamed."""

    def name(symbol: str) -> str:
        if symbol == theirs.end_mark and ours.end_mark:
            return ours.end_mark
        fits = ours.separator not in symbol if ours.separator else len(symbol) == 1
        return (
            symbol if fits and symbol not in (ours.end_mark, ours.scratchpad_mark) else next(spare)
        )

    return list(map(name, theirs.symbols))
