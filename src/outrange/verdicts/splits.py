"""From predictions to a split's scores, beside those of its trivial baselines."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from outrange.core.examples import Diagnosis, Example, Prediction
from outrange.core.metrics import lower_is_better
from outrange.tasks.base import Task, rows_by_family, scored_part
from outrange.tasks.checks import check_headline

Scores = dict[str, float]
NOT_FINITE = "not-finite"
ERROR = "squared_error"
MEAN_SKILL = "mean_skill"
# A baseline with less error than this is wrong by rounding alone.
EXACT = 1e-12


@dataclass(frozen=True)
class FamilyScores:
    """One family's scores, in a task whose error differs too much by family to be pooled."""

    n: int
    metrics: dict[str, float]
    baselines: dict[str, dict[str, float]]

    @property
    def skill(self) -> float | None:
        return skill_of(self.metrics, self.baselines)


@dataclass(frozen=True)
class SplitScores:
    """A split's scores: each example's, their means, and those of baselines and families."""

    each: list[Scores]
    means: Scores
    baselines: dict[str, Scores]
    families: dict[str, FamilyScores]


def score_all(
    task: Task[Any], examples: Sequence[Example], predictions: Sequence[Prediction]
) -> SplitScores:
    """Score a model's predictions, and the task's trivial baselines on the same examples."""
    examples = [example.without_scratchpad() for example in examples]
    each = score_each(task, examples, predictions, needs_headline=True)
    trivial = {n: score_each(task, examples, own) for n, own in task.baselines(examples).items()}
    families = {
        family: FamilyScores(
            len(rows),
            average([each[row] for row in rows]),
            {name: average([scores[row] for row in rows]) for name, scores in trivial.items()},
        )
        for family, rows in rows_by_family(task, examples).items()
    }
    own, of_baselines = _mean_skill(families.values())
    guessed = {"chance": [task.chance(example) for example in examples], **trivial}
    baselines = {n: of_baselines | means for n, s in guessed.items() if (means := average(s))}
    return SplitScores(each, own | average(each), baselines, families)


def score_each(
    task: Task[Any],
    examples: Sequence[Example],
    predictions: Sequence[Prediction],
    needs_headline: bool = False,
) -> list[Scores]:
    """Score each prediction. A baseline with no generated answer may lack the headline."""
    each = []
    for example, prediction in zip(examples, predictions, strict=True):
        scores = task.score(example, scored_part(task, example, prediction))
        if not prediction.is_finite and math.isnan(scores.get(task.headline, 0)):
            scores = scores | {task.headline: 0.0}  # the model's fault, and not the task's
        if needs_headline or task.headline in scores:
            check_headline(task, example, prediction, scores)
        each.append(scores)
    return each


def average(scores: Sequence[Scores]) -> Scores:
    """Take the mean of each metric that every example has."""
    shared = [metric for metric in scores[0] if all(metric in each for each in scores)]
    return {metric: fmean(each[metric] for each in scores) for metric in shared}


def diagnose(
    task: Task[Any], example: Example, prediction: Prediction, seen: Collection[str] | None
) -> Diagnosis | None:
    """Find why an answer is wrong. Tokens that were read from NaN show no other cause."""
    example = example.without_scratchpad()
    found = task.diagnose(example, scored_part(task, example, prediction), seen)
    return Diagnosis(NOT_FINITE, found.first_wrong) if found and not prediction.is_finite else found


def cause_shares(task: Task[Any], diagnoses: Sequence[Diagnosis | None]) -> Scores:
    """Give, for each cause, the share of all answers that are wrong by it."""
    causes = [diagnosis.cause for diagnosis in diagnoses if diagnosis]
    known = [*task.causes, NOT_FINITE] if NOT_FINITE in causes else task.causes
    return {cause: causes.count(cause) / len(diagnoses) for cause in known}


def best_baseline(
    baselines: Mapping[str, Scores], metric: str, lower: Collection[str] = ()
) -> tuple[str, float]:
    """Give the name and score of the baseline that is hardest to beat.

    `lower` is the task's `lower_is_better`.
    """
    found = [(name, scores[metric]) for name, scores in baselines.items() if metric in scores]
    sign = -1 if lower_is_better(metric, lower) else 1
    return max(found, key=lambda pair: sign * pair[1], default=("none", 0.0))


def least_error(baselines: Mapping[str, Mapping[str, float]]) -> float:
    """Give the error of the best baseline."""
    return min(scores[ERROR] for scores in baselines.values())


def skill_of(
    metrics: Mapping[str, float], baselines: Mapping[str, Mapping[str, float]]
) -> float | None:
    """Give 1 − error / the better baseline's error; None where that baseline is exact."""
    least = least_error(baselines)
    return None if least < EXACT else 1 - metrics[ERROR] / least


def _mean_skill(families: Collection[FamilyScores]) -> tuple[dict[str, float], dict[str, float]]:
    """Sum up the families, if there are any, in one metric: the model's, and any baseline's.

    A family that loses to its baseline counts as 0, so that it cannot outweigh the others.
    """
    if not families:
        return {}, {}
    judged = [max(skill, 0.0) for family in families if (skill := family.skill) is not None]
    # Where every baseline is exact, it scores 1, which makes the split uninformative.
    return {MEAN_SKILL: fmean(judged or [0.0])}, {MEAN_SKILL: float(not judged)}
