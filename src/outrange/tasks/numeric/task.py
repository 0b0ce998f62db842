"""The task `numeric`, which forecasts nine families of number sequences."""

import math
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from outrange.core.errors import InputError, shorten, unknown
from outrange.core.examples import Example, Prediction, Vocabulary
from outrange.tasks.base import CURVE_EXAMPLES, Task, TaskOptions, TrainExamples, rows_by_family
from outrange.tasks.holdout import in_share
from outrange.tasks.numeric.families import FAMILIES, TERMS, Dice, Numbers
from outrange.tasks.numeric.file import parse_line
from outrange.tasks.numeric.windows import ERROR_FLOOR, Frame, Window, error_units, squared_errors

WINDOW, HORIZON = 30, 5
HOLLOW = (0.6, 0.7)
# Ids stay exact in JSON's numbers.
IDS = 2**48
# Normalized windows that agree to this many decimals count as one.
SHAPE_DECIMALS = 4
_FIRST_TERM = 50  # a purpose of the dice that no family uses


class NumericOptions(TaskOptions):
    train_examples: TrainExamples = 180_000
    """The number of training windows, each from a sequence of its own, or "fresh"."""
    families: tuple[str, ...] = Field(tuple(FAMILIES), min_length=1)
    """The families to train and test on."""
    split_by: Literal["parameters", "sequence"] = "parameters"
    """parameters holds every test's main parameters out of training. sequence draws all splits
    alike, with the report's whole-number parameters and its one Fibonacci sequence."""

    @field_validator("families")
    @classmethod
    def _known(cls, families: tuple[str, ...]) -> tuple[str, ...]:
        for name in families:
            if name not in FAMILIES:
                raise ValueError(unknown("family", name, FAMILIES))
        return tuple(name for name in FAMILIES if name in families)


class Numeric(Task[NumericOptions]):
    """Number sequences of nine families: from a window of 30 terms, forecast the next 5.

        prime,0,2,3,5,…,113  ->  127,131,137,139,149

    An input is a line of the hybrid report's file: a label, an id and the window. The id decides
    the sequence and the window's place in it, and a model is never shown it.
    """

    options_class = NumericOptions
    objective = "forecast"
    headline = "mean_skill"
    figures = ("families", "horizon", "epochs", "forecasts", "gate")

    def __init__(self, options: NumericOptions) -> None:
        super().__init__(options)
        self.families = options.families
        self._as_report = options.split_by == "sequence"
        self.outside_splits = () if self._as_report else ("hollow", "extrapolation")

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The only symbols that a model reads are the families' names."""
        return Vocabulary(self.families, ",")

    def watched(self, tested: Iterable[str], seed: int) -> dict[str, list[Example]]:
        """Give each family its own curves, as in `val:prime`, on new and on training windows."""
        count, size = CURVE_EXAMPLES * len(self.families), self.options.train_examples
        samples = {
            "val": self.sample("val", count, seed),
            "train": self.sample("train", count if size == "fresh" else min(count, size), seed),
        }
        return {
            f"{split}:{family}": [examples[row] for row in rows]
            for split, examples in samples.items()
            for family, rows in rows_by_family(self, examples).items()
        }

    def longest(self, split: str) -> int:
        return WINDOW + HORIZON

    def spell(self, answer: NDArray[Any]) -> str:
        return ",".join(map(str, answer.tolist()))

    def draw(self, split: str, count: int, rng: np.random.Generator) -> list[Example]:
        """Draw from the families by turns, so that every sample holds as many of each."""
        each = math.ceil(count / len(self.families))
        drawn = [self._windows(n, self._draw_ids(n, split, each, rng)) for n in self.families]
        return [window for turn in zip(*drawn, strict=True) for window in turn][:count]

    def _draw_ids(
        self, name: str, split: str, count: int, rng: np.random.Generator
    ) -> NDArray[np.int64]:
        ids = np.empty(0, np.int64)
        while len(ids) < count:
            more = rng.integers(IDS, size=8 * count + 64)
            main = FAMILIES[name].main(Dice(more, self._as_report))[:, 0]
            ids = np.concatenate([ids, more[self._holds(split, name, main)]])
        return ids[:count]

    def _holds(self, split: str, name: str, main: Numbers) -> NDArray[np.bool_]:
        if self._as_report:
            return np.ones(len(main), bool)
        place = FAMILIES[name].place(main)
        outside = {"hollow": (HOLLOW[0] <= place) & (place < HOLLOW[1]), "extrapolation": place > 1}
        if split in outside:
            return np.asarray(outside[split])
        bits = main.astype(np.float64).view(np.int64)[:, None]
        own = in_share(split, bits, np.ones(len(main), np.int64))
        return np.asarray(own & ~outside["hollow"] & ~outside["extrapolation"])

    def _windows(self, name: str, ids: NDArray[np.int64]) -> list[Window]:
        family, dice = FAMILIES[name], Dice(ids, self._as_report)
        main = family.main(dice)
        firsts = dice.whole(_FIRST_TERM, 0, (TERMS - WINDOW - HORIZON) * family.slides)
        known = [{"parameter": parameter} for parameter in main[:, 0].tolist()]
        return self._cut(name, ids.tolist(), family.terms(main, dice), firsts, known)

    def _cut(
        self,
        name: str,
        ids: list[int],
        sequences: Numbers,
        firsts: Numbers,
        known: Sequence[dict[str, float]],
    ) -> list[Window]:
        """Cut one window from each sequence. `firsts` is a column of their first places."""
        terms = np.take_along_axis(sequences, firsts + np.arange(WINDOW + HORIZON), axis=1)
        prompts, answers = terms[:, :WINDOW], terms[:, WINDOW:]
        units, whole_units = error_units(prompts), error_units(sequences)
        return [
            Window(
                input=f"{name},{ids[row]},{self.spell(prompts[row])}",
                target=self.spell(answers[row]),
                coordinates={"family": name, **known[row], "first": first},
                prompt=prompts[row],
                answer=answers[row],
                family=self.families.index(name) + 1 if name in self.families else 0,
                sequence=sequences[row],
                unit=units[row],
                whole_unit=whole_units[row],
            )
            for row, first in enumerate(firsts[:, 0].tolist())
        ]

    def solve(self, text: str) -> Example:
        """Continue a sampled input, or hold back the last 5 of a line of at least 35 terms."""
        line = parse_line(text)
        if (first := len(line.terms) - WINDOW - HORIZON) >= 0:
            return self._cut(line.label, [line.id], line.terms[None], np.array([[first]]), [{}])[0]
        if len(line.terms) == WINDOW and line.label in self.families and 0 <= line.id < IDS:
            (window,) = self._windows(line.label, np.array([line.id]))
            if np.allclose(window.prompt, line.terms, rtol=1e-9, atol=0):
                return window
        raise InputError(
            f"the terms that follow {shorten(text)!r} are not known. Give an input from `outrange "
            f"sample numeric`, made with the same options, or at least {WINDOW + HORIZON} terms, "
            f"of which the last {HORIZON} are held back. `outrange forecast` continues any numbers."
        )

    def split_of(self, example: Example) -> str | None:
        if "parameter" not in example.coordinates:
            return None
        name, main = str(example.coordinates["family"]), example.coordinates["parameter"]
        holding = (s for s in self.outside_splits if self._holds(s, name, np.array([main]))[0])
        return next(holding, "id")

    def score(self, example: Example, prediction: Prediction) -> dict[str, float]:
        assert isinstance(example, Window)
        given = [*map(_number, prediction.forced.split(",")), *[math.nan] * HORIZON][:HORIZON]
        errors = squared_errors(given, example.answer.tolist(), example.unit)
        whole = squared_errors(given, example.answer.tolist(), example.whole_unit)
        return {
            "squared_error": sum(errors) / HORIZON,
            **{f"step_{step}_error": error for step, error in enumerate(errors, 1)},
            "whole_scale_error": sum(whole) / HORIZON,
        }

    def baselines(self, examples: Sequence[Example]) -> dict[str, list[Prediction]]:
        before, last = np.array([example.prompt[-2:] for example in examples], float).T[..., None]
        steps = np.arange(1, HORIZON + 1)
        guesses = {"last value": last + 0 * steps, "straight line": last + (last - before) * steps}
        return {name: [Prediction(self.spell(r)) for r in rows] for name, rows in guesses.items()}

    def overlap_keys(self, examples: Sequence[Example]) -> dict[str, Sequence[Hashable]]:
        windows = np.array([example.prompt for example in examples], float)
        shapes = Frame.of(windows, ERROR_FLOOR).normalize(windows).round(SHAPE_DECIMALS)
        # Adding zero turns −0.0 into 0.0.
        kinds = {"overlap": windows + 0.0, "normalized_overlap": shapes + 0.0}
        return {kind: [row.tobytes() for row in rows] for kind, rows in kinds.items()}


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
