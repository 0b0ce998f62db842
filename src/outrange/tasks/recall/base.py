"""The base of the recall tasks: train with one setting of the options, and test with others."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from outrange.core.errors import InputError, located, shorten, unknown
from outrange.core.examples import Example, Prediction, Vocabulary
from outrange.core.options import NotInRunName
from outrange.core.randomness import derive_rng
from outrange.tasks.base import IN_RANGE_SPLITS, Coordinate, TaskOptions
from outrange.tasks.baselines import Baselines
from outrange.tasks.holdout import hold_apart
from outrange.tasks.recall.arrays import NONE, Integers, Marks
from outrange.tasks.tokens import TokenTask

MAX_LENGTH = 16_384
MAX_ROUNDS, LEAST_DRAWN = 20, 32
# Among more inputs than this, no test input recurs in training by chance.
COUNTLESS = math.log(1e15)

Length = Annotated[int, Field(ge=4, le=MAX_LENGTH, strict=True)]
Symbols = Annotated[int, Field(ge=2, le=65_536, strict=True)]
Changes = dict[str, dict[str, int | float]]


class RecallOptions(TaskOptions):
    varied: ClassVar[tuple[str, ...]] = ("length",)
    """The options that an outside split may change. None of them decides the vocabulary."""

    length: Length
    outside: Annotated[Changes | None, NotInRunName] = None
    """Each outside split's name and the options that it changes, as in {longer = {length = 512}}.
    Unless it is set, they follow from the options of training."""

    def usual_outside(self) -> Changes:
        return {"longer": {"length": 2 * self.length}}

    def settings(self) -> dict[str, Self]:
        """Give the options of `id` and of each outside split."""
        found = {"id": self}
        for name, changes in (
            self.usual_outside() if self.outside is None else self.outside
        ).items():
            with located(f"outside: {name}"):
                if not name or name in IN_RANGE_SPLITS:
                    raise InputError("an outside split cannot have this name. Choose another.")
                if stray := [key for key in changes if key not in self.varied]:
                    raise InputError(unknown("key", stray[0], self.varied))
                own = self.parse({**self.model_dump(), **changes, "outside": {}})
                for other, setting in found.items():
                    if all(getattr(own, key) == getattr(setting, key) for key in self.varied):
                        raise InputError(f"it is the same as {other}. Change one of them.")
            found[name] = own
        return found

    def check(self) -> None:
        """Raise InputError if no input fits these options."""

    @model_validator(mode="after")
    def _every_split_has_inputs(self) -> Self:
        self.check()
        self.settings()
        return self


OptionsT = TypeVar("OptionsT", bound=RecallOptions)


class RecallTask(TokenTask[OptionsT]):
    """A subclass draws rows of tokens, and says which labels any such row has.

    Both work on whole arrays, examples × time, in which NONE pads a row or stands for no label.
    """

    headline = "token_accuracy"
    is_fed_back = False
    figures = ("scores", "state", "loss")
    form: ClassVar[str]
    """What an input looks like, for the message that refuses another."""

    def __init__(self, options: OptionsT) -> None:
        super().__init__(options)
        self.settings = options.settings()
        self.outside_splits = tuple(self.settings)[1:]

    # What a subclass says.

    @abstractmethod
    def draw_tokens(self, setting: OptionsT, count: int, rng: np.random.Generator) -> Integers: ...

    @abstractmethod
    def labels(self, tokens: Integers) -> Integers: ...

    def is_input(self, row: Integers) -> bool:
        """Say whether a user's tokens have the task's form. They must have a label, too."""
        return True

    @abstractmethod
    def log_inputs(self) -> float:
        """Estimate the logarithm of how many inputs the training range has. It may err low."""

    def log_chance(self, tokens: Integers) -> NDArray[np.float64] | float:
        """Estimate each row's log chance. Likely ones cannot be held out of training."""
        return -self.log_inputs()

    def counted_labels(self, tokens: Integers) -> Integers:
        return self.labels(tokens)

    def measure(self, tokens: Integers) -> dict[str, Integers]:
        """Give each row's coordinates, by the names of the options that decide them."""
        return {"length": np.full(len(tokens), tokens.shape[1])}

    def shortcuts(self, example: Example, rng: np.random.Generator) -> dict[str, Integers]:
        """Guess the labels without the rule, in each named way."""
        return {}

    def split_at(self, coordinates: Mapping[str, Any]) -> str | None:
        for split, setting in self.settings.items():
            if all(getattr(setting, name) == value for name, value in coordinates.items()):
                return split
        return None

    # What follows from it.

    @cached_property
    def length_axis(self) -> str | None:
        return "length" if self.outside_splits else None

    def split_of(self, example: Example) -> str | None:
        return self.split_at(example.coordinates)

    def draw(self, split: str, count: int, rng: np.random.Generator) -> list[Example]:
        """Draw examples. A row that chance puts into another split's range is drawn again."""
        wanted = "id" if split in IN_RANGE_SPLITS else split
        is_small, found = self.log_inputs() < COUNTLESS, list[Example]()
        draw = partial(self.draw_tokens, self.settings[wanted], rng=rng)
        for factor in range(1, MAX_ROUNDS + 1):
            size = max(factor * (count - len(found)), LEAST_DRAWN)
            tokens = hold_apart(split, size, draw, self.log_chance) if is_small else draw(size)
            found += [e for e in self._examples(tokens) if self.split_of(e) == wanted]
            if len(found) >= count:
                return found[:count]
        raise InputError(
            f"nearly all inputs that are drawn for {split} lie in the range of another split. "
            "Set outside to ranges that differ more, or raise length."
        )

    def hard_tokens(
        self, setting: OptionsT, count: int, rng: np.random.Generator
    ) -> dict[str, Integers]:
        """Draw the rows of each of its own families for a challenge."""
        return {}

    def hard_inputs(self, split: str, count: int, rng: np.random.Generator) -> dict[str, list[str]]:
        families = self.hard_tokens(self.settings[split], count, rng)
        return {name: list(map(self.spell, rows)) for name, rows in families.items()}

    def draw_at_length(self, length: int, count: int, rng: np.random.Generator) -> list[Example]:
        """Draw examples that differ from those of training in their length alone."""
        setting = self.options.parse({**self.options.model_dump(), "length": length, "outside": {}})
        return self._examples(self.draw_tokens(setting, count, rng))

    def solve(self, text: str) -> Example:
        separator = self.vocabulary.separator
        row = self.vocabulary.encode(text.split() if separator else "".join(text.split()))
        if len(row) > MAX_LENGTH:
            raise InputError(
                f"the input's length, {len(row):,}, is past the limit of {MAX_LENGTH:,}."
            )
        if (
            len(row)
            and self.is_input(row)
            and len((example := self._examples(row[None])[0]).answer)
        ):
            return example
        raise InputError(f"{shorten(text)!r} is not an input of this task. Write {self.form}.")

    def _examples(self, tokens: Integers) -> list[Example]:
        labels, measured = self.counted_labels(tokens), self.measure(tokens)
        is_token, is_label = tokens != NONE, labels != NONE
        prompts = _rows(tokens[is_token], is_token)
        answers = _rows(labels[is_label], is_label)
        positions = _rows(np.nonzero(is_label)[1], is_label)
        places = zip(*(values.tolist() for values in measured.values()), strict=True)
        return [
            self.example(prompt, answer, at, dict(zip(measured, place, strict=True)))
            for prompt, answer, at, place in zip(prompts, answers, positions, places, strict=True)
        ]

    def example(
        self, prompt: Integers, answer: Integers, at: Integers, place: Mapping[str, Coordinate]
    ) -> Example:
        return Example(self.spell(prompt), self.spell(answer), place, prompt, answer, positions=at)

    def baselines(self, examples: Sequence[Example]) -> Baselines:
        found, rng = super().baselines(examples), derive_rng(0, "baselines")
        for example in examples:
            for name, labels in self.shortcuts(example, rng).items():
                text = self.spell(np.broadcast_to(labels, len(example.answer)))
                found.setdefault(name, []).append(Prediction(text, text))
        return found


class NextTokenOptions(RecallOptions):
    last_label_only: bool = False
    """Label only the last token. A language model needs this, as it reads the whole input."""


NextTokenT = TypeVar("NextTokenT", bound=NextTokenOptions)


class NextTokenTask(RecallTask[NextTokenT]):
    """An input is the sequence without its last token, which is the last label.

    A causal model gives each label before it reads it.
    """

    labels_next_tokens = True

    def measure(self, tokens: Integers) -> dict[str, Integers]:
        return {"length": np.full(len(tokens), tokens.shape[1] + 1)}

    def counted_labels(self, tokens: Integers) -> Integers:
        labels = self.labels(tokens)
        if not self.options.last_label_only:
            return labels
        last = (tokens != NONE).sum(axis=1, keepdims=True) - 1
        return np.where(np.arange(tokens.shape[1]) == last, labels, NONE)

    def is_input(self, row: Integers) -> bool:
        labels = self.labels(row[None])[0]
        return bool(labels[-1] != NONE and ((labels[:-1] == NONE) | (labels[:-1] == row[1:])).all())

    def check_reading_ahead(self) -> None:
        if not self.options.last_label_only:
            raise InputError(
                "a language model is shown the whole input, in which each label follows its "
                "place. Set the task's last_label_only = true."
            )


def numbered(count: int, *signs: str) -> Vocabulary:
    return Vocabulary((*map(str, range(count)), *signs), " ")


def _rows(flat: Integers, kept: Marks) -> list[Integers]:
    """Cut values into rows, of narrow integers that halve a fixed training set's memory."""
    narrow, ends = flat.astype(np.int32), kept.sum(axis=1).cumsum().tolist()
    return [narrow[start:end] for start, end in pairwise([0, *ends])]
