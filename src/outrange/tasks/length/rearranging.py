"""Length tasks whose answer is the input in some order: copy, reverse and sort."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import model_validator

from outrange.core.errors import InputError
from outrange.tasks.length.base import Alphabet, Integers, LengthOptions, LengthTask


class RearrangingOptions(LengthOptions):
    symbols: Alphabet = 10
    """The size of the alphabet. With unique symbols the default is 100."""
    unique: bool = False
    """No symbol occurs twice in an input. The alphabet must then cover the longest length."""

    @model_validator(mode="before")
    @classmethod
    def _unique_symbols_are_many(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"symbols": 100, **values} if values.get("unique") else values


class Rearranging(LengthTask[RearrangingOptions]):
    options_class = RearrangingOptions

    @abstractmethod
    def order(self, inputs: Integers) -> Integers:
        """Give, for each row, the places of the input in the answer's order."""

    @property
    def alphabet(self) -> int:
        return self.options.symbols

    def answers(self, inputs: Integers) -> Integers:
        return np.take_along_axis(inputs, self.order(inputs), axis=1)

    def sources(self, values: Integers) -> Sequence[int]:
        places: list[int] = self.order(values[None])[0].tolist()
        return places

    def draw_inputs(self, length: int, count: int, rng: np.random.Generator) -> Integers:
        if not self.options.unique:
            return super().draw_inputs(length, count, rng)
        return np.stack([rng.choice(self.alphabet, length, replace=False) for _ in range(count)])

    def log_chance(self, inputs: Integers) -> float:
        length: int = inputs.shape[1]
        if self.options.unique:
            return math.lgamma(self.alphabet - length + 1) - math.lgamma(self.alphabet + 1)
        return -length * math.log(self.alphabet)

    def length_of(self, values: Integers) -> int:
        if self.options.unique and len(set(values.tolist())) < len(values):
            raise InputError("the input repeats a symbol, and unique is true. Use each once.")
        return len(values)

    def check_length(self, length: int) -> None:
        super().check_length(length)
        if self.options.unique and length > self.alphabet:
            raise InputError(
                f"{self.alphabet} unique symbols cannot fill the length {length}. "
                f"Set symbols to {length} or more."
            )


class Copy(Rearranging):
    """Repeat the input.

    3 1 4 1 =  ->  3 1 4 1 <end>

    As in Huang et al. 2025.
    """

    def order(self, inputs: Integers) -> Integers:
        return np.arange(inputs.shape[1])[None]


class Reverse(Rearranging):
    """Repeat the input backward.

    3 1 4 1 =  ->  1 4 1 3 <end>
    """

    def order(self, inputs: Integers) -> Integers:
        return np.arange(inputs.shape[1])[None, ::-1]


class Sort(Rearranging):
    """Sort the input, smallest first.

    3 1 4 1 =  ->  1 1 3 4 <end>

    As in Huang et al. 2025.
    """

    def order(self, inputs: Integers) -> Integers:
        return inputs.argsort(axis=1, kind="stable")
