"""Add two numbers, digit by digit."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from outrange.core.errors import InputError
from outrange.core.examples import Example
from outrange.core.options import AddedLater, Count
from outrange.tasks.length.base import Alphabet, Integers, LengthOptions, LengthTask

PLUS = -1
DEFAULT_SHIFT = 99  # as in McLeish et al.
# The position ids of the signs and of the lowest digit, before any shift.
_FIRST_IDS = {"coupled": (1, 2), "abacus": (0, 1)}
_FORMATS = {"coupled": {"reversed": True}, "abacus": {"abacus_format": True}}


class AdditionOptions(LengthOptions):
    symbols: Alphabet = 10
    """The base."""
    reversed: bool = False
    """Write the sum from its lowest digit up."""
    abacus_format: Annotated[bool, AddedLater(False)] = False
    """Write all three numbers from the lowest digit up, with no zeros at the high end."""
    position_ids: Annotated[Literal["none", "coupled", "abacus"], AddedLater("none")] = "none"
    """Give digits of one weight the same position id: none, coupled (which makes reversed true by
    default) or abacus (which makes abacus_format true by default)."""
    max_position_id: Annotated[Count | None, AddedLater(None)] = Field(None, lt=1_048_576)
    """Training shifts the ids up at random, as far as this one. By default, by up to 99."""
    scratchpad: Annotated[bool, AddedLater(False)] = False
    """Before the sum, write each column's digit and carry. Only the sum is scored."""

    @model_validator(mode="before")
    @classmethod
    def _ids_bring_their_format(cls, values: dict[str, Any]) -> dict[str, Any]:
        values = {**_FORMATS.get(str(values.get("position_ids")), {}), **values}
        return {"reversed": True, **values} if values.get("abacus_format") else values

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.abacus_format and not self.reversed:
            raise ValueError("abacus_format reverses the sum too. Leave reversed out.")
        if self.position_ids == "none":
            return self
        if self.anchors != "none" or self.spell_digits:
            raise ValueError(
                "position_ids need one token for a digit. Unset anchors and spell_digits."
            )
        if (self.max_position_id or math.inf) < self.greatest_unshifted_id:
            raise ValueError(
                f"{self.train_lengths[1]} digits need the position ids up to "
                f"{self.greatest_unshifted_id}. Raise max_position_id."
            )
        return self

    @property
    def greatest_unshifted_id(self) -> int:
        """That of the longest trained sum's highest digit."""
        return _FIRST_IDS[self.position_ids][1] + self.train_lengths[1]


def long_carry(length: int, base: int, carries: bool, rng: np.random.Generator) -> Integers:
    """Draw two numbers, lowest digit first, in which half the columns or more pass a carry on.

    `carries` says whether one enters those columns.
    """
    numbers = rng.integers(base, size=(2, length))
    span = rng.integers((length + 1) // 2, length + 1)
    start = rng.integers(length - span + 1)
    numbers[1, start : start + span] = base - 1 - numbers[0, start : start + span]
    numbers[:, start] = base - 1 if carries else 0
    return numbers


class Addition(LengthTask[AdditionOptions]):
    """Add two numbers that each have `length` digits. The sum has one more; zeros may lead.

    5 8 + 0 7 =  ->  0 6 5 <end>
    5 8 + 0 7 =  ->  5 6 0 <end>  with reversed = true
    8 5 + 7 1 =  ->  5 7 <end>  with abacus_format = true

    Digits of the same weight share an anchor, or a position id, in both numbers and in the sum.
    With scratchpad = true, 5 1 6 0 > comes before the first answer: 8 + 7 gives 5 and carries 1.

    Coupled position ids are from Cho et al. 2024, and Abacus from McLeish et al. 2024.
    """

    options_class = AdditionOptions
    marks: ClassVar = {PLUS: "+"}

    def __init__(self, options: AdditionOptions) -> None:
        super().__init__(options)
        self.has_position_ids = options.position_ids != "none"
        if self.has_position_ids:
            unshifted = options.greatest_unshifted_id
            self.max_position_id = options.max_position_id or unshifted + DEFAULT_SHIFT
            reach = options.train_lengths[1] + self.max_position_id - unshifted
            self.told = (
                f"{self.told} Position ids tell the model which digits share a column. Training "
                f"shows it the ids of up to {reach:,} digits, and they do not reach beyond that."
            ).lstrip()

    @property
    def alphabet(self) -> int:
        return self.options.symbols

    @property
    def has_scratchpad(self) -> bool:
        return self.options.scratchpad

    def _digits_and_carries(self, inputs: Integers) -> tuple[Integers, Integers]:
        """Give the digit and the carry of each column, from the lowest."""
        length = inputs.shape[1] // 2
        sums = inputs[:, :length] + inputs[:, length + 1 :]
        sums = sums if self.options.abacus_format else sums[:, ::-1]
        # A column that sums to the highest digit passes a carry on. Any other decides its own.
        deciding = np.maximum.accumulate((sums != self.alphabet - 1) * np.arange(length), axis=1)
        sums[:, 1:] += np.take_along_axis(sums, deciding[:, :-1], axis=1) // self.alphabet
        return sums % self.alphabet, sums // self.alphabet

    def answers(self, inputs: Integers) -> Integers | list[list[int]]:
        digits, carries = self._digits_and_carries(inputs)
        sums = np.hstack([digits, carries[:, -1:]])
        if self.options.abacus_format:
            return [row if row[-1] else row[:-1] for row in sums.tolist()]
        return sums if self.options.reversed else sums[:, ::-1]

    def scratchpads(self, inputs: Integers) -> Integers:
        return np.stack(self._digits_and_carries(inputs), axis=2).reshape(len(inputs), -1)

    def position_ids(self, prompt: Sequence[str]) -> list[int]:
        options = self.options
        sign, lowest = _FIRST_IDS[options.position_ids]
        begin = [0] if options.begin_token else []
        length = (prompt.index("+") if "+" in prompt else len(prompt)) - len(begin)
        rising = [*range(lowest, lowest + length + 1)]
        number = rising[:-1] if options.abacus_format else rising[-2::-1]
        steps = [*sorted(2 * number), sign] if options.scratchpad else []
        total = rising if options.reversed else rising[::-1]
        return [*begin, *number, sign, *number, sign, *steps, *total, sign]

    def position_shifts(self, room: Integers, rng: np.random.Generator) -> Integers:
        if self.options.position_ids == "coupled":
            return super().position_shifts(room, rng)
        most = (self.max_position_id or 0) - self.options.greatest_unshifted_id
        return np.full_like(room, rng.integers(most + 1))  # Abacus has one for the whole step

    def draw_inputs(self, length: int, count: int, rng: np.random.Generator) -> Integers:
        digits = super().draw_inputs(2 * length, count, rng)
        if self.options.abacus_format and length > 1:
            digits[:, [length - 1, -1]] = rng.integers(1, self.alphabet, (count, 2))
        return np.insert(digits, length, PLUS, axis=1)

    def could_draw(self, example: Example) -> bool:
        if not self.options.abacus_format or (length := int(example.coordinates["length"])) == 1:
            return True
        values = self.values_of(example)
        return bool(values[length - 1] and values[-1])

    def hard_inputs(self, split: str, count: int, rng: np.random.Generator) -> dict[str, list[str]]:
        """Write sums whose carry runs far, and sums in which it just fails to start."""
        found: dict[str, list[str]] = {"long carries": [], "near carries": []}
        for length in rng.choice(self._lengths(split), count).tolist():
            for texts, carries in zip(found.values(), (True, False), strict=True):
                numbers = long_carry(length, self.alphabet, carries, rng)
                numbers = numbers if self.options.abacus_format else numbers[:, ::-1]
                texts += self._typed(np.insert(numbers.ravel(), length, PLUS)[None])
        return found

    def log_chance(self, inputs: Integers) -> float:
        digits, base = int(inputs.shape[1]) - 1, self.alphabet
        never_zero = 2 if self.options.abacus_format and digits > 2 else 0
        return (never_zero - digits) * math.log(base) - never_zero * math.log(base - 1)

    def length_of(self, values: Integers) -> int:
        length = len(values) // 2
        if not length or [*np.flatnonzero(values == PLUS), len(values)] != [length, 2 * length + 1]:
            raise InputError("an input is two numbers with as many digits, as in 1 0 + 0 1.")
        return length

    def anchor_slots(self, length: int) -> tuple[Sequence[int | None], Sequence[int | None]]:
        return [*range(length), None, *range(length)], self._columns(length)

    def sources(self, values: Integers) -> Sequence[int | None]:
        return self._columns(len(values) // 2)

    def _columns(self, length: int) -> list[int | None]:
        """Give, for each digit of the sum, the digit of the first number above it."""
        if self.options.abacus_format:
            return [*range(length), None]
        columns = [None, *range(length)]
        return columns[::-1] if self.options.reversed else columns
