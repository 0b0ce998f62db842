"""Evidence by length: scores on a ladder of round lengths, and the baselines of each length."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

import numpy as np

from outrange.core.examples import Example, Prediction
from outrange.store.records import Part
from outrange.tasks.base import Task
from outrange.tasks.ladder import Rung, has_ladder, length_of, longest_lengths, rungs_of
from outrange.verdicts.evidence.base import EvidenceKind, ModelUnderTest, SplitTest
from outrange.verdicts.lengths import pools_of
from outrange.verdicts.splits import Scores, best_baseline, score_all
from outrange.verdicts.tested import Ladder, RungScore
from outrange.verdicts.thresholds import Thresholds

FEWEST_IN_A_RUNG, MOST_IN_A_RUNG = 50, 400
# A rung gets more examples until its score is this many standard errors from the threshold.
CLEAR = 2.2
# So many examples of `id` show where the threshold lies.
INSIDE = 200
MOST_IN_A_POOL = 200


class PoolBaselines(Part):
    """The best baseline's score on each metric, on a split's examples of a few lengths."""

    shortest: int
    longest: int
    scores: Scores


class ByLength(Part):
    """What one split adds to the evidence by length."""

    ladder: Ladder
    baselines: list[PoolBaselines]


class Lengths(EvidenceKind[ByLength]):
    """The reach depends on a study's thresholds, so `judge` finds it with the verdict."""

    name = "lengths"
    record_type = ByLength

    def suits(self, task: Task[Any]) -> bool:
        return has_ladder(task) and not task.families

    def collect(self, model: ModelUnderTest, test: SplitTest) -> ByLength:
        return ByLength(ladder=climb(model, test), baselines=list(_pool_baselines(test)))


def climb(model: ModelUnderTest, test: SplitTest) -> Ladder:
    """Score a split's rungs from the shortest up, and stop at one that clearly falls short."""
    task, scores = test.task, []
    longest = longest_lengths(task)
    if rungs := list(rungs_of(task, test.split, longest, test.seed)):
        bar = _Bar.of(model, task, task.sample("id", min(len(test.examples), INSIDE), test.seed))
        for rung in rungs:
            if scored := _score_rung(model, test, rung, bar):
                scores.append(scored)
                if bar.is_missed(scored):
                    break
    return Ladder(trained=longest["id"], longest=longest[test.split], rungs=scores)


@dataclass(frozen=True)
class _Bar:
    """The range in which lies the skill that `generalizes` usually asks of this model.

    It only says where examples are worth spending. The verdict has the study's own thresholds.
    """

    lowest: float
    highest: float

    @classmethod
    def of(cls, model: ModelUnderTest, task: Task[Any], inside: Sequence[Example]) -> Self:
        usual, found = Thresholds(), _scored(task, inside, _answers(model, task, inside), 0)
        skills = (
            usual.skill(found.score + sign * _noise(found.score, found.n), found.baseline)
            for sign in (-1, 1)
        )
        return cls(*(usual.generalizes * min(max(s or 0, usual.fit), 1) for s in skills))

    def is_missed(self, rung: RungScore) -> bool:
        needed = rung.baseline + self.lowest * (1 - rung.baseline)
        return rung.score < needed - _noise(needed, rung.n)

    def is_in_doubt(self, rung: RungScore) -> bool:
        """A rung with no wrong answer is let pass: if that was luck, the next one shows it."""
        needed = rung.baseline + self.highest * (1 - rung.baseline)
        return rung.score < min(needed + _noise(needed, rung.n), 1) and not self.is_missed(rung)


def _noise(share: float, n: int) -> float:
    return CLEAR * math.sqrt(max(share * (1 - share), 0) / n)


def _score_rung(model: ModelUnderTest, test: SplitTest, rung: Rung, bar: _Bar) -> RungScore | None:
    """Double a rung's examples while its score is in doubt, up to as many as the split has."""
    task, most = test.task, min(len(test.examples), MOST_IN_A_RUNG)
    examples, predictions, found = list[Example](), list[Prediction](), None
    while (count := min(len(examples) or FEWEST_IN_A_RUNG, most - len(examples))) > 0:
        if not (more := rung.draw(len(examples), count)):
            break
        examples += more
        predictions += _answers(model, task, more)
        if not bar.is_in_doubt(found := _scored(task, examples, predictions, rung.length)):
            break
    return found


def _answers(
    model: ModelUnderTest, task: Task[Any], examples: Sequence[Example]
) -> list[Prediction]:
    return model.predict(examples, task.needs_generation or task.headline == "generated_accuracy")


def _scored(
    task: Task[Any], examples: Sequence[Example], predictions: Sequence[Prediction], length: int
) -> RungScore:
    """Give the headline, in which an answer from output that is not finite counts as wrong."""
    scored = score_all(task, examples, predictions)
    pairs = zip(scored.each, predictions, strict=True)
    score = fmean(each[task.headline] * given.is_finite for each, given in pairs)
    baseline = best_baseline(scored.baselines, task.headline)[1]
    return RungScore(length=length, n=len(examples), score=score, baseline=baseline)


def _pool_baselines(test: SplitTest) -> Iterator[PoolBaselines]:
    """Score the baselines on each stretch of lengths that is one point of the figure."""
    task = test.task
    if "length" not in task.figures or list(task.axes) != [task.length_axis]:
        return
    lengths = np.array([length_of(task, example) for example in test.examples])
    for pool in pools_of(task.cells(test.split)):
        rows = np.flatnonzero(np.isin(lengths, pool))[:MOST_IN_A_POOL]
        if examples := [test.examples[row] for row in rows]:
            scores = _best_baselines(task, examples)
            yield PoolBaselines(shortest=pool[0], longest=pool[-1], scores=scores)


def _best_baselines(task: Task[Any], examples: Sequence[Example]) -> Scores:
    scored = score_all(task, examples, [Prediction(e.target, e.target) for e in examples])
    return {m: best_baseline(scored.baselines, m, task.lower_is_better)[1] for m in scored.means}
