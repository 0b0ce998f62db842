"""Single periods (Liu et al. 2026): continue a digit string to the end of its fourth cycle."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, model_validator

from outrange.core.errors import InputError, shorten
from outrange.core.examples import Example, Prediction, Vocabulary
from outrange.core.options import NotInRunName
from outrange.tasks.base import IN_RANGE_SPLITS, TaskOptions, TrainExamples
from outrange.tasks.holdout import draw_held_apart
from outrange.tasks.tokens import TokenTask

CYCLES, BASE, MAX_PERIOD = 4, 10, 256
Periods = Annotated[
    tuple[Annotated[int, Field(ge=1, le=MAX_PERIOD, strict=True)], ...],
    AfterValidator(lambda periods: tuple(sorted(set(periods)))),
]


class PeriodicOptions(TaskOptions):
    train_examples: TrainExamples = 10_000
    """The size of a fixed training set, or "fresh" for new examples at every step."""
    train_periods: Periods = (4, 5, 6, 8, 9, 10)
    """The periods of `train`, `val` and `id`."""
    hollow: Annotated[Periods, NotInRunName] = (7,)
    """Held-out periods between those of training."""
    extrapolation: Annotated[Periods, NotInRunName] = (2, 3, 11, 12)
    """Held-out periods beyond them."""

    @model_validator(mode="after")
    def _each_period_has_one_split(self) -> Self:
        periods = [*self.train_periods, *self.hollow, *self.extrapolation]
        for period in periods:
            if periods.count(period) > 1:
                raise ValueError(
                    f"the period {period} is in more than one of train_periods, hollow and "
                    "extrapolation. Keep it in one."
                )
        return self


class Periodic(TokenTask[PeriodicOptions]):
    """Continue a periodic digit string to the end of its fourth cycle.

    The input stops somewhere in the third cycle, and its least period is the stated one:

        3143143  ->  14314

    From Liu et al. 2026.
    """

    options_class = PeriodicOptions
    headline = "token_accuracy"
    outside_splits = ("hollow", "extrapolation")
    axes: ClassVar = {"period": "period"}
    factor: ClassVar[int] = 1
    """Each digit is this many times the one a period earlier."""

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(tuple(map(str, range(BASE))))

    def _periods(self, split: str) -> tuple[int, ...]:
        periods: tuple[int, ...] = getattr(self.options, _option_of(split))
        return periods

    def cells(self, split: str) -> list[tuple[int]]:
        return [(period,) for period in self._periods(split)]

    def check_split(self, split: str) -> None:
        super().check_split(split)
        if not self._periods(split):
            raise InputError(f"the split {split!r} is empty. Name periods in {_option_of(split)}.")

    def longest(self, split: str) -> int:
        return CYCLES * max(self._periods(split))

    def split_of(self, example: Example) -> str | None:
        period, splits = example.coordinates["period"], ("id", *self.outside_splits)
        return next((split for split in splits if period in self._periods(split)), None)

    def draw(self, split: str, count: int, rng: np.random.Generator) -> list[Example]:
        periods = rng.choice(self._periods(split), count)
        cuts = rng.integers(2 * periods + 1, 3 * periods + 1)
        examples: dict[int, Example] = {}
        for period in np.unique(periods).tolist():
            rows = np.flatnonzero(periods == period)
            while len(rows):
                digits = self._continue(draw_held_apart(split, periods[rows], BASE, rng))
                kept = self._least_periods(digits[:, : 2 * period + 1]) == period
                for row, whole in zip(rows[kept].tolist(), digits[kept], strict=True):
                    examples[row] = self._cut(whole, cuts[row])
                rows = rows[~kept]
        return [examples[row] for row in range(count)]

    def solve(self, text: str) -> Example:
        text = "".join(text.split())
        if set(text) <= set(self.vocabulary.symbols) and 0 < len(text) < CYCLES * MAX_PERIOD:
            digits = np.array([list(map(int, text))])
            period = self._least_periods(digits)[0]
            if len(text) < CYCLES * period:
                return self._cut(self._continue(digits[:, :period])[0], len(text))
        raise InputError(
            f"{shorten(text)!r} is not an input of this task. Write more than two cycles and "
            f"fewer than four, as in {self.spell(self._continue(np.array([[3, 1, 4]]))[0, :7])}."
        )

    def could_draw(self, example: Example) -> bool:
        period = int(example.coordinates["period"])
        shown = self._least_periods(example.prompt[None, : 2 * period + 1])[0]
        return bool(shown == period and len(example.prompt) <= 3 * period)

    def _continue(self, cycles: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.hstack([cycles * self.factor**number % BASE for number in range(CYCLES)])

    def _least_periods(self, digits: NDArray[np.int64]) -> NDArray[np.int64]:
        """Find each row's least period of which it shows more than two cycles, or else 0."""
        least = np.zeros(len(digits), np.int64)
        for period in range((digits.shape[1] - 1) // 2, 0, -1):
            least[(digits[:, period:] == digits[:, :-period] * self.factor % BASE).all(1)] = period
        return least

    def _cut(self, digits: NDArray[np.int64], cut: int) -> Example:
        prompt, answer = digits[:cut], digits[cut:]
        coordinates = {"period": len(digits) // CYCLES}
        return Example(self.spell(prompt), self.spell(answer), coordinates, prompt, answer)

    def baselines(self, examples: Sequence[Example]) -> dict[str, list[Prediction]]:
        fixed = {
            f"always period {period}": [self._from_back(example, period) for example in examples]
            for period in self.options.train_periods
        }
        repeated = [self._commonest_digit(example) for example in examples]
        return {**super().baselines(examples), "the input's commonest digit": repeated, **fixed}

    def _commonest_digit(self, example: Example) -> Prediction:
        """Repeat the input's commonest digit, which beats chance since a cycle has few."""
        text = self.spell(np.full(len(example.answer), np.bincount(example.prompt).argmax()))
        return Prediction(text, text)

    def _from_back(self, example: Example, distance: int) -> Prediction:
        """Apply the rule to the true earlier digits, at one fixed distance."""
        digits = np.concatenate([np.zeros(distance, np.int64), example.prompt, example.answer])
        earlier = digits[len(example.prompt) : example.length]
        return Prediction(self.spell(earlier * self.factor % BASE))


class Doubling(Periodic):
    """Continue a digit string in which each cycle is twice the last: f(t + T) = 2 f(t).

    Liu et al. 2026 give no encoding. Ours doubles digit by digit, mod 10:

        3146282  ->  46482
    """

    factor = 2


def _option_of(split: str) -> str:
    return "train_periods" if split in IN_RANGE_SPLITS else split
