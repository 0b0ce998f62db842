"""The base of every length task: train on some lengths, test on others."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from operator import index
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, model_validator

from outrange.core.errors import InputError, located
from outrange.core.examples import BLANK, Example, Prediction, Vocabulary
from outrange.core.options import NotInRunName
from outrange.core.randomness import derive_rng
from outrange.tasks.base import (
    BLOCK,
    IN_RANGE_SPLITS,
    TaskOptions,
    TrainExamples,
)
from outrange.tasks.baselines import commonest_answer, label_shortcuts
from outrange.tasks.holdout import hold_apart
from outrange.tasks.length.format import END, Anchors, Form, Format, FormatOptions, Notation
from outrange.tasks.tokens import CAUSES, TokenTask, at_first_blanks, with_scratchpad

MAX_LENGTH = 8192
Integers = NDArray[np.int64]
Answer = list[int | None]
"""None stands at a token that gets no label."""


def _in_order(lengths: tuple[int, int]) -> tuple[int, int]:
    if lengths[0] > lengths[1]:
        raise ValueError(f"{list(lengths)} runs backward. Write [shortest, longest].")
    return lengths


Length = Annotated[int, Field(ge=1, le=MAX_LENGTH, strict=True)]
Lengths = Annotated[tuple[Length, Length], AfterValidator(_in_order)]
Alphabet = Annotated[int, Field(ge=2, le=65_536, strict=True)]


class LengthOptions(FormatOptions, TaskOptions):
    """The options of every length task: its ranges of lengths, and how it is written."""

    train_examples: TrainExamples = 10_000
    """The size of a fixed training set, or "fresh" for new examples at every step."""
    train_lengths: Lengths = (21, 30)
    """The shortest and the longest length of `train`, `val` and `id`."""
    test_lengths: Annotated[tuple[Lengths, ...], NotInRunName] = (
        (1, 10),
        (11, 20),
        (41, 50),
        (91, 100),
    )
    """A list of [shortest, longest]. Each is a split, named as in 41-50."""
    oracle_length: Annotated[bool, NotInRunName] = False
    """Rest the verdict on oracle_exact_match, for which the model is told where to stop."""

    @model_validator(mode="after")
    def _each_length_has_one_split(self) -> Self:
        for first, second in pairwise(sorted([self.train_lengths, *self.test_lengths])):
            if first[1] >= second[0]:
                raise ValueError(
                    f"the lengths {list(first)} and {list(second)} overlap. Set test_lengths to "
                    "ranges that lie apart from each other and from train_lengths."
                )
        return self


OptionsT = TypeVar("OptionsT", bound=LengthOptions)


class LengthTask(TokenTask[OptionsT]):
    """A length task is a rule from integers to integers, tested at lengths that it never trains on.

    A subclass gives `answers`, and may change the inputs or their symbols. It gets its splits,
    formats and baselines, and test inputs are kept out of training. Nothing that decides the
    vocabulary may depend on `test_lengths`, since that would change the weights.

    Args:
        options: A `LengthOptions`, or an instance of the subclass that `options_class` names.
    """

    options_class: ClassVar[type[TaskOptions]] = LengthOptions
    axes: ClassVar = {"length": "length"}
    figures: tuple[str, ...] = ("length", "scores", "causes", "loss")
    length_metrics = ("exact_match", "oracle_exact_match", "token_accuracy")
    causes = CAUSES
    form: Form = "fed-back"
    """Where the answer is read: after the input, at each of its tokens, or at blanks."""
    input_names: Sequence[str] = ()
    """The name of each integer of the inputs, from 0. By default it is written in digits."""
    answer_names: Sequence[str] = ()
    """The name of each integer of the answers. By default these are `input_names`."""
    separator: Literal[" ", ""] = " "
    """What stands between symbols in text."""
    end_mark: str | None = END
    """The symbol that ends an answer, or None where the input says how long the answer is."""
    scratchpad_end: str = ">"
    """The symbol between a scratchpad and its answer."""
    marks: ClassVar[Mapping[int, str]] = {}
    """Negative integers that stand for other signs in an input, such as a plus."""
    open_ended: ClassVar[bool] = False
    """Whether answers can hold integers that have no token. A model gets <other> for those."""

    def __init__(self, options: OptionsT) -> None:
        super().__init__(options)
        self.headline = "oracle_exact_match" if options.oracle_length else "exact_match"
        if options.oracle_length or (self.form == "fed-back" and not options.end_token):
            self.told = "The model is told where to stop."
        if options.oracle_length and self.has_scratchpad:
            raise InputError("a model's own scratchpad has no known length. Unset oracle_length.")
        outside = {f"{low}-{high}": (low, high) for low, high in sorted(options.test_lengths)}
        self.outside_splits = tuple(outside)
        self._ranges = dict.fromkeys(IN_RANGE_SPLITS, options.train_lengths) | outside

    # What a subclass says.

    @property
    def alphabet(self) -> int:
        """How many integers the inputs have, from 0 up."""
        return len(self.input_names) or 2

    @property
    def answer_values(self) -> Iterable[int]:
        """The integers that get a token, besides those of the alphabet."""
        return ()

    @abstractmethod
    def answers(self, inputs: Integers) -> Integers | Sequence[Sequence[int | None]]:
        """Apply the rule to examples × length, and give a row for each: an array or lists.

        What is masked or None is left out. So answers may differ in length, and with the form
        each-token only some tokens need have a label.
        """

    def scratchpads(self, inputs: Integers) -> Integers | Sequence[Sequence[int | None]]:
        """Give the unscored steps to write before each answer, in the form of `answers`."""
        raise NotImplementedError

    @property
    def has_scratchpad(self) -> bool:
        """Whether steps come before the answer. By default they do if it gives `scratchpads`."""
        return type(self).scratchpads is not LengthTask.scratchpads

    def longest_answer(self, length: int) -> int | None:
        """Give the size of the longest answer at a length. Blanks need it if sizes vary."""
        return None

    def lengths_in(self, low: int, high: int) -> range:
        """Give the lengths that inputs can have, from `low` to `high`."""
        return range(low, high + 1)

    def draw_inputs(self, length: int, count: int, rng: np.random.Generator) -> Integers:
        """Draw `count` independent inputs of this length as rows. By default they are uniform."""
        return rng.integers(self.alphabet, size=(count, length))

    def log_chance(self, inputs: Integers) -> NDArray[np.float64] | float:
        """Estimate each row's log chance in `draw_inputs`. Likely ones cannot be held out."""
        return -int(inputs.shape[1]) * math.log(self.alphabet)

    def length_of(self, values: Integers) -> int:
        """Give a typed input's length, or raise InputError if the rule has no answer for it."""
        return len(values)

    def check_length(self, length: int) -> None:
        """Raise InputError if inputs of this length cannot be drawn."""
        if self.format.pool and (needed := _anchor_count(self, length)) > len(self.format.pool):
            raise InputError(
                f"the length {length} needs {needed} anchors. Set anchor_pool to {needed} or more."
            )

    def anchor_slots(self, length: int) -> tuple[Sequence[int | None], Sequence[int | None]]:
        """Number the anchor before each integer of the input, and of the answer while it lasts."""
        return range(length), range(length)

    def sources(self, values: Integers) -> Sequence[int | None]:
        """Give the place in the input that each integer of the answer comes from, if any."""
        return range(len(values))

    # What follows from it.

    @cached_property
    def is_fed_back(self) -> bool:
        return self.form == "fed-back"

    @cached_property
    def format(self) -> Format:
        """The object that writes its integers as tokens, and reads them back."""
        has_end = self.is_fed_back or (
            self.form == "blanks" and self.longest_answer(self.options.train_lengths[1]) is not None
        )
        notation = Notation(
            self.form,
            self.alphabet,
            self.marks,
            () if self.options.spell_digits else self.answer_values,
            self.open_ended,
            self.input_names,
            self.answer_names or self.input_names,
            self.separator,
            self.end_mark if has_end else None,
        )
        return Format(self.options, notation)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        plain = self.format.vocabulary
        return plain.with_scratchpad_end(self.scratchpad_end) if self.has_scratchpad else plain

    def cells(self, split: str) -> list[tuple[int]]:
        return [(length,) for length in self._lengths(split)]

    def _lengths(self, split: str) -> range:
        low, high = self._ranges[split]
        if not (lengths := self.lengths_in(low, high)):
            raise InputError(f"no input has a length from {low} to {high}. Widen that range.")
        return lengths

    def check_split(self, split: str) -> None:
        super().check_split(split)
        self.check_length(self._lengths("train")[-1])
        with located(f"the split {split}"):
            self.check_length(longest := self._lengths(split)[-1])
            if not self.open_ended:  # to find an integer without a token before any training
                _Writer(self).draw(split, np.full(64, longest), derive_rng(0, "check"))

    def split_of(self, example: Example) -> str | None:
        length, splits = int(example.coordinates["length"]), ("id", *self.outside_splits)
        return next((s for s in splits if self._ranges[s][0] <= length <= self._ranges[s][1]), None)

    def longest(self, split: str) -> int:
        """Give the most tokens of an example, from a sample where those of a length differ."""

        def sizes(count: int) -> set[int]:
            lengths = np.full(count, self._lengths(split)[-1])
            examples = _Writer(self).draw(split, lengths, derive_rng(0, "longest"))
            return {example.length for example in examples}

        if not self.options.spell_digits and len(few := sizes(8)) == 1:
            return few.pop()
        return max(sizes(BLOCK))

    def draw(self, split: str, count: int, rng: np.random.Generator) -> list[Example]:
        lengths = np.array(self._lengths(split))
        return _Writer(self).draw(split, lengths[rng.integers(len(lengths), size=count)], rng)

    def draw_at_length(self, length: int, count: int, rng: np.random.Generator) -> list[Example]:
        if type(self).draw is not LengthTask.draw or length not in self.lengths_in(1, length):
            return []
        self.check_length(length)
        return _Writer(self).draw("ladder", np.full(count, length), rng)

    def _check_symbols(self, examples: Sequence[Example]) -> None:
        # An integer that has no token is <other> in the answer, and itself in the target.
        if not self.open_ended:
            super()._check_symbols(examples)

    def solve(self, text: str) -> Example:
        return _Writer(self).solve(text)

    def values_of(self, example: Example) -> list[int]:
        """Read the integers of an example's input."""
        return self.format.read(example.input)[0]

    def input_symbols(self, example: Example) -> Sequence[str]:
        return self.format.words(self.values_of(example))

    def _typed(self, inputs: Integers) -> list[str]:
        """Write rows of integers as `solve` reads them."""
        return [self.separator.join(self.format.words(row)) for row in inputs.tolist()]

    def alignment(self, example: Example) -> dict[int, list[int]]:
        return _Writer(self).alignment(example)

    def score(self, example: Example, prediction: Prediction) -> dict[str, float]:
        more = self.format.score(example, prediction)
        return super().score(example, prediction) | more

    def chance(self, example: Example) -> dict[str, float]:
        return self.format.chance(example)

    def baselines(self, examples: Sequence[Example]) -> dict[str, list[Prediction]]:
        numbers = set(self.format.numbers)
        counts = Counter(t for e in examples for t in self.tokens(e.target) if t in numbers)
        token = max(counts, key=counts.__getitem__, default=self.format.numbers[0])
        guesses = [self.format.guess(example, token) for example in examples]
        shortcuts = label_shortcuts(examples, self.vocabulary)
        return {"commonest token": guesses, **commonest_answer(examples), **shortcuts}


@dataclass(frozen=True)
class _Writer:
    """Makes a length task's examples from its rule, with their anchors, blanks and scratchpads."""

    task: LengthTask[Any]

    def draw(self, split: str, lengths: Integers, rng: np.random.Generator) -> list[Example]:
        # Anchors have their own generator, so that every format gets the same inputs.
        anchor_rng = np.random.default_rng(rng.integers(2**63))
        examples: dict[int, Example] = {}
        for length in np.unique(lengths).tolist():
            rows = np.flatnonzero(lengths == length).tolist()
            inputs = self._held_apart(split, length, len(rows), rng)
            answers = self._answer_rows(inputs)
            needed = _anchor_count(self.task, length) if self.task.format.pool else 0
            for row, values, answer in zip(rows, inputs.tolist(), answers, strict=True):
                anchors = self.task.format.draw_anchors(needed, anchor_rng) if needed else []
                examples[row] = self._example(length, values, answer, anchors)
            if self.task.has_scratchpad:
                bare = [examples[row] for row in rows]
                examples.update(zip(rows, self._with_scratchpads(bare, inputs), strict=True))
        return [examples[row] for row in range(len(lengths))]

    def _held_apart(
        self, split: str, length: int, count: int, rng: np.random.Generator
    ) -> Integers:
        def draw(count: int) -> Integers:
            inputs = np.asarray(self.task.draw_inputs(length, count, rng))
            if inputs.ndim != 2 or len(inputs) != count or inputs.dtype.kind not in "iu":
                raise InputError(
                    f"draw_inputs gave {inputs.dtype} of shape {inputs.shape}. "
                    f"Return integers in `count` rows, here {count}."
                )
            return inputs

        return hold_apart(split, count, draw, self.task.log_chance)

    def _with_scratchpads(self, examples: list[Example], inputs: Integers) -> list[Example]:
        format, rows = self.task.format, self._answer_rows(inputs, "scratchpads")
        steps = (format.steps([value for value in row if value is not None]) for row in rows)
        return [
            with_scratchpad(example, format.ids(tokens), self.task.vocabulary)
            for example, tokens in zip(examples, steps, strict=True)
        ]

    def _answer_rows(self, inputs: Integers, method: str = "answers") -> list[Answer]:
        # A copy, so that a rule that works in place cannot write its answer into the input.
        answers: Any = getattr(self.task, method)(inputs.copy())
        if not isinstance(answers, np.ndarray):
            rows = [[v if v is None else index(v) for v in row] for row in answers]
        elif answers.ndim == 2 and answers.dtype.kind in "iub":
            rows = (answers.astype(int) if answers.dtype.kind == "b" else answers).tolist()
        else:
            raise InputError(
                f"{method} gave {answers.dtype} of shape {answers.shape}. Return integers in a "
                f"row for each input, as in the shape ({len(inputs)}, 1) for a single token."
            )
        if len(rows) != len(inputs):
            raise InputError(f"{method} gave {len(rows)} rows for {len(inputs)} inputs.")
        return rows

    def _place(self, anchors: list[str], length: int, answer_size: int) -> tuple[Anchors, Anchors]:
        if not anchors:
            return (), ()
        before, after = (
            [None if slot is None else anchors[slot] for slot in slots]
            for slots in self.task.anchor_slots(length)
        )
        return before, (after + [None] * answer_size)[:answer_size]

    def _example(self, length: int, values: list[int], row: Answer, anchors: list[str]) -> Example:
        format, answer = self.task.format, [value for value in row if value is not None]
        before, after = self._place(anchors, length, len(answer))
        prompt, target = format.prompt(values, before), format.answer(answer, after)
        texts = self.task.separator.join(prompt), self.task.separator.join(target)
        positions, blanks = None, 0
        if self.task.form == "each-token":
            if len(row) != len(values):
                raise InputError(
                    f"answers gave {len(row)} labels for {len(values)} tokens. Give one for each, "
                    "and mask those that have none."
                )
            positions = np.flatnonzero([v is not None for v in row]) + self.task.options.begin_token
        elif self.task.form == "blanks":
            room = self.task.longest_answer(length)
            blanks = len(answer) if room is None else room + len(format.end)
            positions = at_first_blanks(len(prompt), len(target), blanks, texts[1])
            prompt += [BLANK] * blanks
        ids = format.ids(prompt), format.ids(target)
        return Example(*texts, {"length": length}, *ids, positions=positions, blanks=blanks)

    def _read(self, text: str) -> tuple[int, list[int], Answer, list[str]]:
        """Read an input's length, integers, answer and anchors."""
        values, written = self.task.format.read(text)
        length = self.task.length_of(np.array(values))
        if length > MAX_LENGTH:
            raise InputError(
                f"the input's length, {length:,}, is past the limit of {MAX_LENGTH:,}."
            )
        self.task.check_length(length)
        anchors = list(dict.fromkeys(written)) or self.task.format.pool
        if written:
            slots = [slot for slot in self.task.anchor_slots(length)[0] if slot is not None]
            if len(anchors) != len(set(slots)) or written != [anchors[slot] for slot in slots]:
                raise InputError(
                    "the input's anchors do not match its integers. Write them as "
                    "`outrange sample` does, or leave them all out."
                )
        return length, values, self._answer_rows(np.array([values]))[0], anchors

    def solve(self, text: str) -> Example:
        length, values, row, anchors = self._read(text)
        example = self._example(length, values, row, anchors)
        if self.task.has_scratchpad:
            (example,) = self._with_scratchpads([example], np.array([values]))
        return example

    def alignment(self, example: Example) -> dict[int, list[int]]:
        length, values, row, anchors = self._read(example.input)
        answer = [value for value in row if value is not None]
        before, after = self._place(anchors, length, len(answer))
        inputs = self.task.format.prompt_places(values, before)
        outputs = self.task.format.answer_places(answer, after)
        sources = self.task.sources(np.array(values))
        if self.task.form == "each-token":
            sources = [at for at, label in zip(sources, row, strict=False) if label is not None]
        pairs = zip(outputs, sources, strict=False)
        first = example.scratchpad_size
        return {first + s: inputs[at] for steps, at in pairs if at is not None for s in steps}


def _anchor_count(task: LengthTask[Any], length: int) -> int:
    return len(set(task.anchor_slots(length)[0]) - {None})
