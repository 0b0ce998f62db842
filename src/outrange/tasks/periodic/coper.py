"""Composite periodicity: the task `coper`, and the rules that it combines two strings by."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, field_validator, model_validator

from outrange.core.errors import InputError, shorten
from outrange.core.examples import Example, Prediction, Vocabulary
from outrange.core.options import NotInRunName
from outrange.tasks.base import FAR, IN_RANGE_SPLITS, TaskOptions
from outrange.tasks.holdout import draw_held_apart
from outrange.tasks.tokens import TokenTask, share_right
from outrange.usercode import describe_fault
from outrange.usercode.registry import Entry, NameOrReference, Registry

DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"
MAX_PERIOD = 256
MAX_TOKENS = 2**17


Digits = NDArray[np.int64]

RULES = Registry(
    "rule",
    Entry("add", f"{__name__}:add", "a[t] + b[t]"),
    Entry("alternating", f"{__name__}:alternating", "a[t] + (-1)^t b[t]"),
    Entry("convolution", f"{__name__}:convolution", "sum of a[t-k] b[k] for k up to t"),
    Entry("circular-convolution", f"{__name__}:circular", "sum of a[n] b[t-n] over one cycle"),
)


def _ordered(bounds: tuple[int, int]) -> tuple[int, int]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"{list(bounds)} is empty. Put the lower bound first.")
    return bounds


Period = Annotated[int, Field(ge=1, le=MAX_PERIOD, strict=True)]
Pair = tuple[Period, Period]
Range = Annotated[Pair, AfterValidator(_ordered)]


def _square(bounds: Sequence[int]) -> list[tuple[int, int]]:
    periods = range(bounds[0], bounds[1] + 1)
    return list(product(periods, periods))


def _inside(pair: tuple[int, int], bounds: tuple[int, int]) -> bool:
    return bounds[0] <= min(pair) and max(pair) <= bounds[1]


class CoperOptions(TaskOptions):
    rule: NameOrReference = "add"
    """add, alternating, convolution, circular-convolution, or your own as my_file.py:function."""
    modulus: int = Field(10, ge=2, le=len(DIGITS), strict=True)
    """Digits run from 0 to modulus − 1; those above 9 are spelled a to z."""
    cycles: int = Field(2, ge=1, le=1000, strict=True)
    """The answer's length, in common periods."""
    train_range: Range = (4, 14)
    """The least and greatest period of `train`, `val` and `id`."""
    hollow: tuple[Pair, ...] = tuple(_square((8, 11)))
    """Pairs inside train_range that are held out: [[6, 7], [7, 7]], or {square = [8, 11]}."""
    whole_range: Annotated[Range, NotInRunName] = (2, 16)
    """`extrapolation` is the pairs of this range that lie outside train_range."""
    far_range: Annotated[Range, NotInRunName] = (17, 40)
    """`far` is the pairs of this range that lie outside the other two."""

    @field_validator("hollow", mode="before")
    @classmethod
    def _expand_square(cls, hollow: Any) -> Any:
        match hollow:
            case {"square": [int(low), int(high)], **rest} if not rest:
                if not 1 <= low <= high <= MAX_PERIOD:
                    raise ValueError(f"a square needs 1 <= low <= high <= {MAX_PERIOD}.")
                return _square((low, high))
        return hollow

    @field_validator("hollow")
    @classmethod
    def _in_one_order(cls, hollow: tuple[Pair, ...]) -> tuple[Pair, ...]:
        return tuple(sorted(set(hollow)))

    @model_validator(mode="after")
    def _hollow_lies_in_range(self) -> Self:
        for pair in self.hollow:
            if not _inside(pair, self.train_range):
                raise ValueError(
                    f"the hollow pair {list(pair)} lies outside train_range "
                    f"{list(self.train_range)}. Set hollow to pairs inside it."
                )
        return self


class Coper(TokenTask[CoperOptions]):
    """Composite periodicity (Liu et al. 2026): combine two periodic digit strings by a rule.

    The input gives one cycle of each string, and the answer runs for `cycles` common periods.
    With the rule `add`, 123123… plus 121212…, digit by digit and mod 10:

        123+12=  ->  244335244335
    """

    options_class = CoperOptions
    # Token accuracy rewards copying: the second cycle repeats the first, which is in view.
    headline = "first_cycle_accuracy"
    outside_splits = ("hollow", "extrapolation", FAR)
    axes: ClassVar = {"p1": "period P₁", "p2": "period P₂"}

    def __init__(self, options: CoperOptions) -> None:
        super().__init__(options)
        self._rule = RULES.load(options.rule)
        self._digits = DIGITS[: options.modulus]
        self._characters = np.frombuffer(f"{self._digits}+=".encode(), np.uint8)
        self._split_by_pair = {
            **dict.fromkeys(_square(options.far_range), FAR),
            **dict.fromkeys(_square(options.whole_range), "extrapolation"),
            **dict.fromkeys(_square(options.train_range), "id"),
            **dict.fromkeys(options.hollow, "hollow"),
        }

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary((*self._digits, "+", "="))

    @property
    def answer_symbols(self) -> int:
        return self.options.modulus

    def cells(self, split: str) -> list[tuple[int, int]]:
        region = "id" if split in IN_RANGE_SPLITS else split
        return sorted(pair for pair, name in self._split_by_pair.items() if name == region)

    def check_split(self, split: str) -> None:
        super().check_split(split)
        if not self.cells(split):
            mend = {
                "hollow": "Name some pairs in hollow",
                "extrapolation": "Make whole_range wider than train_range",
                FAR: "Make far_range reach past whole_range",
            }.get(split, "Widen train_range, or hold out fewer pairs in hollow")
            raise InputError(f"the split {split!r} is empty: it has no pair of periods. {mend}.")
        _check_length(self.longest(split), f"the split {split!r} has examples")

    def longest(self, split: str) -> int:
        return max(self._length(*pair) for pair in self.cells(split))

    def _length(self, p1: int, p2: int) -> int:
        return p1 + p2 + 2 + self.options.cycles * math.lcm(p1, p2)

    def split_of(self, example: Example) -> str | None:
        return self._split_by_pair.get(_periods(example))

    def draw(self, split: str, count: int, rng: np.random.Generator) -> list[Example]:
        pairs = np.array(self.cells(split))
        chosen = rng.integers(len(pairs), size=count)
        digits = draw_held_apart(split, pairs[chosen].sum(axis=1), self.options.modulus, rng)
        examples: dict[int, Example] = {}
        for index in np.unique(chosen):
            p1, p2 = pairs[index]
            rows = np.flatnonzero(chosen == index)
            made = self._combine(digits[rows, :p1], digits[rows, p1 : p1 + p2])
            examples.update(zip(rows.tolist(), made, strict=True))
        return [examples[row] for row in range(count)]

    def solve(self, text: str) -> Example:
        operands = "".join(text.lower().split()).removesuffix("=").split("+")
        if len(operands) != 2 or not all(operands) or set("".join(operands)) - set(self._digits):
            raise InputError(
                f"{shorten(text)!r} is not an input of coper. Write two strings of the digits "
                f"0 to {self._digits[-1]}, as in 101+10=."
            )
        if max(map(len, operands)) > MAX_PERIOD:
            raise InputError(f"{shorten(text)!r} has a period above the limit of {MAX_PERIOD}.")
        _check_length(self._length(*map(len, operands)), f"{shorten(text)!r} is an example")
        a, b = (np.array([[DIGITS.index(digit) for digit in operand]]) for operand in operands)
        return self._combine(a, b)[0]

    def _combine(self, a: Digits, b: Digits) -> list[Example]:
        """Make examples of operands that share their periods: examples × P₁ and examples × P₂."""
        (count, p1), p2, modulus = a.shape, b.shape[1], self.options.modulus
        prompts = np.empty((count, p1 + p2 + 2), np.uint8)
        prompts[:, :p1], prompts[:, p1] = a, modulus
        prompts[:, p1 + 1 : -1], prompts[:, -1] = b, modulus + 1
        answers = (self._apply_rule(a, b) % modulus).astype(np.uint8)
        coordinates = {"p1": p1, "p2": p2}
        return [
            Example(self.spell(prompt), self.spell(answer), coordinates, prompt, answer)
            for prompt, answer in zip(prompts, answers, strict=True)
        ]

    def _apply_rule(self, a: Digits, b: Digits) -> Digits:
        cycle = math.lcm(a.shape[1], b.shape[1])
        t = np.arange(self.options.cycles * cycle)
        try:
            result = np.asarray(self._rule(a[:, t % a.shape[1]], b[:, t % b.shape[1]], cycle))
        except Exception as error:
            raise InputError(f"the rule failed: {describe_fault(error)}") from error
        if result.shape != (len(a), len(t)) or result.dtype.kind not in "iub":
            raise InputError(
                f"the rule {self.options.rule} returned {result.dtype} of shape {result.shape}. "
                f"Return integers shaped like its operands, here {(len(a), len(t))}."
            )
        return result

    def spell(self, answer: NDArray[Any]) -> str:
        return self._characters.take(answer).tobytes().decode()

    def score(self, example: Example, prediction: Prediction) -> dict[str, float]:
        first_cycle = example.target[: math.lcm(*_periods(example))]
        return {
            "first_cycle_accuracy": share_right(prediction.forced, first_cycle),
            **super().score(example, prediction),
        }

    def chance(self, example: Example) -> dict[str, float]:
        return {"first_cycle_accuracy": 1 / self.options.modulus, **super().chance(example)}

    def baselines(self, examples: Sequence[Example]) -> dict[str, list[Prediction]]:
        return {
            **super().baselines(examples),
            "copy a": [_copy_operand(example, 0) for example in examples],
            "copy b": [_copy_operand(example, 1) for example in examples],
            "repeat the last digit": [_copy_back(example, 1) for example in examples],
            # Circular convolution repeats after gcd(P₁, P₂) digits, long before a cycle ends.
            "copy from gcd back": [_copy_back(e, math.gcd(*_periods(e))) for e in examples],
            "copy the last cycle": [_copy_back(e, math.lcm(*_periods(e))) for e in examples],
        }


def _check_length(length: int, subject: str) -> None:
    if length > MAX_TOKENS:
        raise InputError(
            f"{subject} of {length:,} tokens, past the limit of {MAX_TOKENS:,}. "
            "Use shorter periods or fewer cycles."
        )


def _periods(example: Example) -> tuple[int, int]:
    return int(example.coordinates["p1"]), int(example.coordinates["p2"])


def _copy_operand(example: Example, which: int) -> Prediction:
    operand = example.input.removesuffix("=").split("+")[which]
    answer = operand * (len(example.target) // len(operand))
    return Prediction(answer, answer)


def _copy_back(example: Example, distance: int) -> Prediction:
    """Copy the true digit from this far back. Such a baseline has no generated answer."""
    return Prediction(("0" * distance + example.target)[: len(example.target)])


# A rule takes `a` and `b`, each already repeated to the answer's length (examples × length), and
# `cycle`, the lcm of their periods. It returns integers of that shape, before the modulus.


def add(a: Digits, b: Digits, cycle: int) -> Digits:
    return a + b


def alternating(a: Digits, b: Digits, cycle: int) -> Digits:
    return a + b * (1 - 2 * (np.arange(a.shape[1]) % 2))


def convolution(a: Digits, b: Digits, cycle: int) -> Digits:
    length = a.shape[1]
    # Room for twice the length keeps the end from wrapping around; a power of two is fastest.
    return _convolve(a, b, 1 << (2 * length - 1).bit_length())[:, :length]


def circular(a: Digits, b: Digits, cycle: int) -> Digits:
    return np.tile(_convolve(a[:, :cycle], b[:, :cycle], cycle), a.shape[1] // cycle)


def _convolve(a: Digits, b: Digits, size: int) -> Digits:
    # Sums stay below 1e9, where a float64 transform is off by far less than a half.
    product = np.fft.irfft(np.fft.rfft(a, size) * np.fft.rfft(b, size), size)
    return np.rint(product).astype(np.int64)
