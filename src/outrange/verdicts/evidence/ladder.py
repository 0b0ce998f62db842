"""Evidence by length: scores on a ladder of round lengths, and the baselines of each length."""

from collections.abc import Iterator, Sequence
from typing import Any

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
# A rung gets more examples until its skill is this many standard errors from any threshold.
CLEAR = 3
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
        return has_ladder(task)

    def collect(self, model: ModelUnderTest, test: SplitTest) -> ByLength:
        return ByLength(ladder=climb(model, test), baselines=list(_pool_baselines(test)))


def climb(model: ModelUnderTest, test: SplitTest) -> Ladder:
    """Score a split's rungs from the shortest up, and stop at one where most skill is lost."""
    longest, scores, usual = longest_lengths(test.task), [], Thresholds()
    for rung in rungs_of(test.task, test.split, longest, test.seed):
        if scored := _score_rung(model, test, rung):
            scores.append(scored)
            skill = usual.skill(scored.score, scored.baseline)
            if skill is not None and skill < usual.fit * usual.memorized:
                break
    return Ladder(trained=longest["id"], longest=longest[test.split], rungs=scores)


def _score_rung(model: ModelUnderTest, test: SplitTest, rung: Rung) -> RungScore | None:
    """Double a rung's examples while its score is in doubt, up to as many as the split has."""
    task, most = test.task, min(len(test.examples), MOST_IN_A_RUNG)
    generate = task.needs_generation or task.headline == "generated_accuracy"
    examples, predictions, found = list[Example](), list[Prediction](), None
    while (count := min(len(examples) or FEWEST_IN_A_RUNG, most - len(examples))) > 0:
        if not (more := rung.draw(len(examples), count)):
            break
        examples += more
        predictions += model.predict(more, generate)
        scored = score_all(task, examples, predictions)
        if task.headline not in scored.each[0]:  # it is no mean over examples
            return None
        pairs = zip(scored.each, predictions, strict=True)
        values = np.array([each[task.headline] * given.is_finite for each, given in pairs])
        baseline = best_baseline(scored.baselines, task.headline)[1]
        found = RungScore(length=rung.length, n=len(values), score=values.mean(), baseline=baseline)
        if not _is_in_doubt(found, CLEAR * values.std() / len(values) ** 0.5):
            break
    return found


def _is_in_doubt(rung: RungScore, margin: float) -> bool:
    """Tell whether the score could lie at the usual threshold of some model that fit."""
    usual = Thresholds()
    lowest, highest = (
        rung.baseline + inside * usual.generalizes * (1 - rung.baseline)
        for inside in (usual.fit, 1)
    )
    return margin > 0 and lowest - margin < rung.score < highest + margin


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
