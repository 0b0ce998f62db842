"""From predictions to a split's scores, beside those of its trivial baselines."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from outrange.core.examples import Diagnosis, Example, Prediction
from outrange.core.metrics import lower_is_better
from outrange.tasks.base import Task
from outrange.tasks.checks import check_headline
from outrange.verdicts.family_skill import FamilyScores, pooled

Scores = dict[str, float]
NOT_FINITE = "not-finite"


@dataclass(frozen=True)
class SplitScores:
    each: list[Scores]
    means: Scores
    baselines: dict[str, Scores]
    families: dict[str, FamilyScores]


def score_all(
    task: Task[Any], examples: Sequence[Example], predictions: Sequence[Prediction]
) -> SplitScores:
    examples = [example.without_scratchpad() for example in examples]
    each = score_each(task, examples, predictions, needs_headline=True)
    trivial = {n: score_each(task, examples, own) for n, own in task.baselines(examples).items()}
    families = {
        family: FamilyScores(
            len(rows),
            average([each[row] for row in rows]),
            {name: average([scores[row] for row in rows]) for name, scores in trivial.items()},
        )
        for family, rows in task.rows_by_family(examples).items()
    }
    own, of_baselines = pooled(families.values())
    guessed = {"chance": [task.chance(example) for example in examples], **trivial}
    baselines = {n: of_baselines | means for n, s in guessed.items() if (means := average(s))}
    return SplitScores(each, own | average(each), baselines, families)


def score_each(
    task: Task[Any],
    examples: Sequence[Example],
    predictions: Sequence[Prediction],
    needs_headline: bool = False,
) -> list[Scores]:
    """A baseline with no generated answer may lack the headline."""
    each = []
    for example, prediction in zip(examples, predictions, strict=True):
        scores = task.score(example, task.scored_part(example, prediction))
        if not prediction.is_finite and math.isnan(scores.get(task.headline, 0)):
            scores = scores | {task.headline: 0.0}  # the model's fault, and not the task's
        if needs_headline or task.headline in scores:
            check_headline(task, example, prediction, scores)
        each.append(scores)
    return each


def average(scores: Sequence[Scores]) -> Scores:
    """The mean of each metric that every example has."""
    shared = [metric for metric in scores[0] if all(metric in each for each in scores)]
    return {metric: fmean(each[metric] for each in scores) for metric in shared}


def diagnose(
    task: Task[Any], example: Example, prediction: Prediction, seen: Collection[str] | None
) -> Diagnosis | None:
    """Tokens that were read from NaN say nothing of what the model took the answer to be."""
    example = example.without_scratchpad()
    found = task.diagnose(example, task.scored_part(example, prediction), seen)
    return Diagnosis(NOT_FINITE, found.first_wrong) if found and not prediction.is_finite else found


def cause_shares(task: Task[Any], diagnoses: Sequence[Diagnosis | None]) -> Scores:
    """For each cause, the share of all answers that are wrong by it."""
    causes = [diagnosis.cause for diagnosis in diagnoses if diagnosis]
    known = [*task.causes, NOT_FINITE] if NOT_FINITE in causes else task.causes
    return {cause: causes.count(cause) / len(diagnoses) for cause in known}


def best_baseline(
    baselines: Mapping[str, Scores], metric: str, lower: Collection[str] = ()
) -> tuple[str, float]:
    """The name and score of the baseline that is hardest to beat.

    `lower` is the task's `lower_is_better`.
    """
    found = [(name, scores[metric]) for name, scores in baselines.items() if metric in scores]
    sign = -1 if lower_is_better(metric, lower) else 1
    return max(found, key=lambda pair: sign * pair[1], default=("none", 0.0))
