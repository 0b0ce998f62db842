"""Length tasks that take counting: parity, majority, mode, and counting up itself."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from outrange.core.errors import InputError
from outrange.core.examples import Example, Prediction
from outrange.core.options import AddedLater
from outrange.tasks.length.base import Alphabet, Integers, LengthOptions, LengthTask


class UniformCountOptions(LengthOptions):
    uniform_count: bool = True
    """Every count of ones is as likely, as in Huang et al. Otherwise symbols are independent."""


class ParityOptions(UniformCountOptions):
    scratchpad: Annotated[bool, AddedLater(False)] = False
    """Before the answer, write the parity so far at each bit. Only the answer is scored."""


class MajorityOptions(UniformCountOptions):
    symbols: Alphabet = Field(2, le=1024)
    """The size of the alphabet. With more than 2, uniform_count is false."""

    @model_validator(mode="before")
    @classmethod
    def _many_symbols_are_independent(cls, values: dict[str, Any]) -> dict[str, Any]:
        return values if values.get("symbols", 2) == 2 else {"uniform_count": False, **values}

    @model_validator(mode="after")
    def _counts_ones_among_bits(self) -> Self:
        if self.uniform_count and self.symbols != 2:
            raise ValueError("uniform_count is for 2 symbols. Set it to false.")
        return self


class ModeOptions(MajorityOptions):
    uniform_count: bool = False
    """Every count of ones is as likely, as in Huang et al. Otherwise symbols are independent."""
    repeated: bool = False
    """Repeat the answer to the input's length."""


MajorityT = TypeVar("MajorityT", bound=MajorityOptions)


class Parity(LengthTask[ParityOptions]):
    """1 if the count of ones is odd, else 0.

    1 0 1 1 =  ->  1 <end>

    With scratchpad = true, 1 1 0 1 > comes before the answer.

    As in Huang et al. 2025.
    """

    options_class = ParityOptions

    @property
    def has_scratchpad(self) -> bool:
        return self.options.scratchpad

    def scratchpads(self, inputs: Integers) -> Integers:
        ones: Integers = inputs.cumsum(axis=1)
        return ones % 2

    def answers(self, inputs: Integers) -> Integers:
        ones: Integers = inputs.sum(axis=1, keepdims=True)
        return ones % 2

    def draw_inputs(self, length: int, count: int, rng: np.random.Generator) -> Integers:
        draw = _draw_by_count if self.options.uniform_count else super().draw_inputs
        return draw(length, count, rng)

    def log_chance(self, inputs: Integers) -> NDArray[np.float64] | float:
        if self.options.uniform_count:
            return _log_chance_by_count(inputs)
        return super().log_chance(inputs)

    def sources(self, values: Integers) -> Sequence[int]:
        return ()


class Majority(LengthTask[MajorityT]):
    """The commonest symbol. No input is tied.

    1 0 1 1 =  ->  1 <end>

    As in Huang et al. 2025.
    """

    options_class: ClassVar[type[MajorityOptions]] = MajorityOptions

    @property
    def alphabet(self) -> int:
        return self.options.symbols

    def _counts(self, inputs: Integers) -> Integers:
        cells = inputs + self.alphabet * np.arange(len(inputs))[:, None]
        counts = np.bincount(cells.ravel(), minlength=len(inputs) * self.alphabet)
        return counts.reshape(len(inputs), -1)

    def _tied(self, inputs: Integers) -> NDArray[np.bool_]:
        counts = np.sort(self._counts(inputs), axis=1)
        tied: NDArray[np.bool_] = counts[:, -1] == counts[:, -2]
        return tied

    def answers(self, inputs: Integers) -> Integers:
        commonest: Integers = self._counts(inputs).argmax(axis=1, keepdims=True)
        return commonest

    def draw_inputs(self, length: int, count: int, rng: np.random.Generator) -> Integers:
        draw = _draw_by_count if self.options.uniform_count else super().draw_inputs
        inputs, rows = draw(length, count, rng), np.arange(count)
        while len(rows := rows[self._tied(inputs[rows])]):
            inputs[rows] = draw(length, len(rows), rng)
        return inputs

    def log_chance(self, inputs: Integers) -> NDArray[np.float64] | float:
        if self.options.uniform_count:
            return _log_chance_by_count(inputs)
        return super().log_chance(inputs)

    def sources(self, values: Integers) -> Sequence[int]:
        return ()

    def length_of(self, values: Integers) -> int:
        if self._tied(values[None])[0]:
            raise InputError("the input has no one commonest symbol. Break the tie.")
        return len(values)

    def baselines(self, examples: Sequence[Example]) -> dict[str, list[Prediction]]:
        lasts = [str(self.format.read(example.input)[0][-1]) for example in examples]
        guesses = [self.format.guess(*pair) for pair in zip(examples, lasts, strict=True)]
        return {**super().baselines(examples), "last symbol": guesses}


class Mode(Majority[ModeOptions]):
    """The commonest symbol, once or repeated to the input's length. No input is tied.

    1 0 1 1 =  ->  1 <end>
    1 0 1 1 =  ->  1 1 1 1 <end>  with repeated = true
    """

    options_class = ModeOptions

    def answers(self, inputs: Integers) -> Integers:
        return super().answers(inputs).repeat(inputs.shape[1] if self.options.repeated else 1, 1)

    def sources(self, values: Integers) -> Sequence[int]:
        return range(len(values) if self.options.repeated else 0)


class CountingOptions(LengthOptions):
    symbols: Alphabet = 150
    """The integers run from 0 to one less than this, which is at least the longest length."""


class Counting(LengthTask[CountingOptions]):
    """Count from the first integer to the second. The length is the answer's.

    8 11 =  ->  8 9 10 11 <end>
    """

    options_class = CountingOptions

    @property
    def alphabet(self) -> int:
        return self.options.symbols

    def answers(self, inputs: Integers) -> Integers:
        counted: Integers = inputs[:, :1] + np.arange(self.length_of(inputs[0]))
        return counted

    def draw_inputs(self, length: int, count: int, rng: np.random.Generator) -> Integers:
        starts = rng.integers(self.alphabet - length + 1, size=count)
        return np.stack([starts, starts + length - 1], axis=1)

    def log_chance(self, inputs: Integers) -> float:
        return -math.log(self.alphabet - self.length_of(inputs[0]) + 1)

    def length_of(self, values: Integers) -> int:
        if len(values) != 2 or values[0] > values[1]:
            raise InputError("an input is two integers, the smaller first, as in 3 7.")
        return int(values[1] - values[0]) + 1

    def check_length(self, length: int) -> None:
        super().check_length(length)
        if length > self.alphabet:
            raise InputError(
                f"{self.alphabet} symbols are too few to count {length} of them. "
                f"Set symbols to {length} or more."
            )

    def anchor_slots(self, length: int) -> tuple[Sequence[int], Sequence[int]]:
        return range(2), range(2)

    def sources(self, values: Integers) -> Sequence[int]:
        return ()


def _draw_by_count(length: int, count: int, rng: np.random.Generator) -> Integers:
    """Draw bits so that every count of ones is as likely."""
    ones = rng.integers(length + 1, size=(count, 1))
    return rng.permuted(np.arange(length) < ones, axis=1).astype(np.int64)


def _log_chance_by_count(inputs: Integers) -> NDArray[np.float64]:
    length, ones = inputs.shape[1], inputs.sum(axis=1)
    log_factorial = np.log(np.arange(length + 1).clip(1)).cumsum()
    ways = log_factorial[length] - log_factorial[ones] - log_factorial[length - ones]
    chances: NDArray[np.float64] = -ways - math.log(length + 1)
    return chances
