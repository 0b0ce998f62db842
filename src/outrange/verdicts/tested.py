"""What a verdict rests on: what the task declares, and each split's scores, example by example."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from outrange.core.examples import Example, Prediction
from outrange.store.records import Part
from outrange.tasks.base import BLOCK, Task
from outrange.verdicts.splits import Scores, SplitScores, best_baseline, score_all

Values = NDArray[np.float64]


class Declared(Protocol):
    """A task, or what a study folder stored of one."""

    @property
    def headline(self) -> str: ...
    @property
    def outside_splits(self) -> Sequence[str]: ...
    @property
    def apart_splits(self) -> Sequence[str]: ...
    @property
    def length_axis(self) -> str | None: ...
    @property
    def needs_generation(self) -> bool: ...
    @property
    def told(self) -> str: ...
    @property
    def remark(self) -> str: ...


@dataclass(frozen=True)
class Criteria:
    """What a task says of how it is judged."""

    headline: str
    outside: tuple[str, ...]
    """The outside splits that count toward the verdict, whether they were tested or not."""
    apart: tuple[str, ...] = ()
    """Those that get a verdict of their own."""
    length_axis: str = "length"
    """The coordinate that is a length, where the examples have it."""
    needs_generation: bool = False
    told: str = ""
    """What the headline tells the model for free."""
    remark: str = ""

    @classmethod
    def of(cls, task: Declared) -> Self:
        return cls(
            headline=task.headline,
            outside=tuple(name for name in task.outside_splits if name not in task.apart_splits),
            apart=tuple(task.apart_splits),
            length_axis=task.length_axis or cls.length_axis,
            needs_generation=task.needs_generation,
            told=task.told,
            remark=task.remark,
        )


class RungScore(Part):
    """The headline on examples that were drawn for one length, beside their best baseline."""

    length: int
    n: int
    score: float
    baseline: float


class Ladder(Part):
    """A split's part of the ladder of lengths. One that is no longer than training has no rungs."""

    trained: int
    """The greatest length of the training range."""
    longest: int
    """The greatest length of the split's range."""
    rungs: list[RungScore]
    """In rising order, from the end of the next shorter split."""


@dataclass(frozen=True)
class SplitEvidence:
    """One seed's results on one split. The arrays have a value for each example."""

    score: float
    baseline: float
    n: int
    scores: Values | None = None
    """None where the headline is not a mean over examples."""
    lengths: Values | None = None
    not_finite: NDArray[np.bool_] | None = None
    wholly_right: float | None = None
    """The share of the model's own answers that have no wrong token."""
    generated: tuple[float, float, float] | None = None
    """The token accuracy of its own answers, of its forced ones, and of the best baseline."""
    overlap: float = 0.0
    """The share of the inputs that were trained on."""
    in_earlier_training: bool = False
    repeats: int = 0
    """How many rows were left out as copies of others."""
    ladder: Ladder | None = None
    """None where no examples were drawn for it, as for a file of predictions."""

    @classmethod
    def of(
        cls,
        criteria: Criteria,
        n: int,
        means: Scores,
        baselines: Mapping[str, Scores],
        columns: Mapping[str, Values],
    ) -> Self:
        """Weigh a split's scores. `columns` are the examples' metrics and numeric coordinates."""
        headline, own = criteria.headline, "generated_accuracy"
        wholly_right, generated = means.get("exact_match"), None
        if own in means and own in columns:
            forced = means.get("token_accuracy", means[headline])
            generated = means[own], forced, best_baseline(baselines, own, ())[1]
            wholly_right = min(means.get("exact_match", 1.0), float(np.mean(columns[own] == 1)))
        return cls(
            score=means[headline],
            baseline=best_baseline(baselines, headline, ())[1],
            n=n,
            scores=columns.get(headline),
            lengths=columns.get(criteria.length_axis),
            wholly_right=wholly_right,
            generated=generated,
        )


def evidence_from_rows(
    task: Task[Any],
    split: str,
    examples: Sequence[Example],
    predictions: Sequence[Prediction],
    scored: SplitScores,
) -> SplitEvidence:
    """Weigh rows that someone else chose, in which a repeated input is not more evidence."""
    firsts = sorted({example.input: row for row, example in [*enumerate(examples)][::-1]}.values())
    repeats = len(examples) - len(firsts)
    if repeats and _repeats_more_than_draws(task, split, examples):
        examples, predictions = [examples[r] for r in firsts], [predictions[r] for r in firsts]
        scored = score_all(task, examples, predictions)
    else:
        repeats = 0
    criteria = Criteria.of(task)
    columns = {
        metric: np.array([each[metric] for each in scored.each], float)
        for metric in scored.means
        if metric in scored.each[0]
    }
    lengths = [example.coordinates.get(criteria.length_axis) for example in examples]
    if all(isinstance(length, int | float | np.number) for length in lengths):
        columns[criteria.length_axis] = np.array(lengths, float)
    found = SplitEvidence.of(criteria, len(examples), scored.means, scored.baselines, columns)
    not_finite = np.array([not prediction.is_finite for prediction in predictions])
    overlap = task.example_source.known_overlap(examples)
    return replace(found, repeats=repeats, not_finite=not_finite, overlap=overlap)


def _repeats_more_than_draws(task: Task[Any], split: str, examples: Sequence[Example]) -> bool:
    """Tell whether the rows repeat more than the task's own draws would.

    In a small space of inputs, honest draws repeat too, and they all count.
    """
    drawn = task.sample(split, min(len(examples), 16 * BLOCK), 0)
    given, usual = ({example.input for example in some} for some in (examples, drawn))
    if len(usual) == len(drawn):
        return True
    return 2 * len(given) < len(usual)
