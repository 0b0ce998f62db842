"""The task `sine`, which spells a periodic function digit by digit."""

import math
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from outrange.core.errors import InputError, shorten
from outrange.core.examples import Example, Prediction, Vocabulary
from outrange.core.options import NotInRunName
from outrange.tasks.base import TaskOptions
from outrange.tasks.holdout import in_share
from outrange.tasks.tokens import TokenTask

CHARACTERS, TOLERANCE = 10, 0.05
SYMBOLS = "0123456789+-.="
TWO_DIGITS = 10.0


class SineOptions(TaskOptions):
    spelling: Literal["paper", "padded"] = "paper"
    """paper (+3.1415926, +12.566371) or padded (+03.141593, +12.566371)."""
    train_limit: float = Field(3.0, ge=0.1, lt=31)
    """`train`, `val` and `id` have |x| up to this many π."""
    test_limit: Annotated[float, NotInRunName] = Field(9.0, le=31)
    """Outside, `near` has |x| below 10, and `extrapolation` the rest, up to this many π."""

    @model_validator(mode="after")
    def _tests_reach_farther(self) -> Self:
        if self.test_limit <= self.train_limit:
            raise ValueError("test_limit is not above train_limit. Raise it.")
        return self


class Sine(TokenTask[SineOptions]):
    """The sine (Liu et al. 2026): x and sin x as ten characters each.

        +1.5707963=  ->  +1.0000000

    The paper's spelling moves the point at |x| ≥ 10, which training never shows, so a model can
    fail there on the spelling alone. `spelling = "padded"` keeps it in place, as in
    +01.570796= -> +01.000000.
    """

    options_class = SineOptions
    headline = "within_tolerance"
    outside_splits = ("near", "extrapolation")
    lower_is_better = ("malformed",)
    figures = ("curve", "scores", "causes", "loss")
    needs_generation = True  # the true first digits would give the answer away

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(tuple(SYMBOLS))

    def _bounds(self, split: str) -> tuple[float, float]:
        inner, outer = math.pi * self.options.train_limit, math.pi * self.options.test_limit
        middle = min(max(inner, TWO_DIGITS), outer)
        return {"near": (inner, middle), "extrapolation": (middle, outer)}.get(split, (0, inner))

    def check_split(self, split: str) -> None:
        super().check_split(split)
        low, high = self._bounds(split)
        if high - low < 1e-3:
            raise InputError(
                f"the split {split!r} is empty. It needs |x| = 10 to lie between train_limit "
                "and test_limit, times π."
            )

    def longest(self, split: str) -> int:
        return 2 * CHARACTERS + 1

    def split_of(self, example: Example) -> str | None:
        size, splits = abs(float(example.coordinates["x"])), ("id", *self.outside_splits)
        return next((split for split in splits if size < self._bounds(split)[1]), None)

    def draw(self, split: str, count: int, rng: np.random.Generator) -> list[Example]:
        low, high = self._bounds(split)
        texts: list[str] = []
        while len(texts) < count:
            # A step short of each bound, so that rounding cannot cross it.
            xs = rng.uniform(low + 1e-6, high - 1e-6, count) * rng.choice([-1, 1], count)
            spelled = np.array([self._write(x) for x in xs.tolist()])
            codes = spelled.view(np.uint32).reshape(count, CHARACTERS).astype(np.int64)
            texts += spelled[in_share(split, codes, np.full(count, CHARACTERS))].tolist()
        return [self._example(text) for text in texts[:count]]

    def solve(self, text: str) -> Example:
        number = "".join(text.split()).removesuffix("=")
        if not re.fullmatch(r"[+-]?[0-9]{1,2}(\.[0-9]*)?", number) or abs(float(number)) >= 99:
            raise InputError(
                f"{shorten(text)!r} is not an input of sine. "
                "Write a number between -99 and 99, as in +1.5707963=."
            )
        return self._example(self._write(float(number)))

    def _write(self, value: float) -> str:
        text = f"{value:+z.7f}"
        fits = self.options.spelling == "paper" and len(text) == CHARACTERS
        return text if fits else f"{value:+z010.6f}"

    def _example(self, x: str) -> Example:
        text, target = f"{x}=", self._write(math.sin(float(x)))
        prompt, answer = (np.array([SYMBOLS.index(c) for c in part]) for part in (text, target))
        return Example(text, target, {"x": float(x)}, prompt, answer)

    def score(self, example: Example, prediction: Prediction) -> dict[str, float]:
        answer = prediction.forced if prediction.generated is None else prediction.generated
        target = float(example.target)
        point = example.target.index(".")
        malformed = not re.fullmatch(rf"[+-][0-9]{{{point - 1}}}\.[0-9]{{{9 - point}}}", answer)
        # A malformed answer costs as much as the worst one in [−1, 1].
        error = 1 + abs(target) if malformed else abs(float(answer) - target)
        return {
            "within_tolerance": float(error <= TOLERANCE),
            "absolute_error": error,
            "malformed": float(malformed),
            **super().score(example, prediction),
        }

    def baselines(self, examples: Sequence[Example]) -> dict[str, list[Prediction]]:
        xs = np.array([float(example.coordinates["x"]) for example in examples])
        edges = np.copysign(self._bounds("id")[1], xs)
        tangent = np.sin(edges) + np.cos(edges) * (xs - edges)
        peak = 1 - TOLERANCE  # a sine spends most of its time near its peaks
        guesses = {
            "zero": 0 * xs,
            "near the top": np.full_like(xs, peak),
            "near the bottom": np.full_like(xs, -peak),
            "tangent at the range's edge": tangent.clip(-peak, peak),
        }
        return {
            name: [Prediction(text, text) for text in map(self._write, values.tolist())]
            for name, values in guesses.items()
        }
