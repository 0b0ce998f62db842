"""From predictions to a split's scores, beside those of its trivial baselines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from outrange.core.examples import Diagnosis, Example, Prediction
from outrange.core.metrics import lower_is_better
from outrange.scoring.families import MEAN_SKILL, FamilyScores, mean_skill
from outrange.tasks.base import Task

Scores = dict[str, float]


@dataclass(frozen=True)
class SplitScores:
    each: list[Scores]
    means: Scores
    baselines: dict[str, Scores]
    families: dict[str, FamilyScores]


def score_all(
    task: Task[Any], examples: Sequence[Example], predictions: Sequence[Prediction]
) -> SplitScores:
    each = score_each(task, examples, predictions)
    if not task.families:
        return SplitScores(each, average(each), score_baselines(task, examples), {})
    trivial = {n: score_each(task, examples, own) for n, own in task.baselines(examples).items()}
    families = {
        family: FamilyScores(
            len(rows),
            average([each[row] for row in rows]),
            {name: average([scores[row] for row in rows]) for name, scores in trivial.items()},
        )
        for family, rows in rows_by_family(task, examples).items()
    }
    skill = mean_skill(family.skill for family in families.values())
    # Where every baseline is exact, it scores 1, which makes the split uninformative.
    baselines = {n: {MEAN_SKILL: float(skill is None), **average(s)} for n, s in trivial.items()}
    return SplitScores(each, {MEAN_SKILL: skill or 0.0, **average(each)}, baselines, families)


def rows_by_family(task: Task[Any], examples: Sequence[Example]) -> dict[str, list[int]]:
    found = {
        family: [row for row, e in enumerate(examples) if e.coordinates["family"] == family]
        for family in task.families
    }
    return {family: rows for family, rows in found.items() if rows}


def score_each(
    task: Task[Any], examples: Sequence[Example], predictions: Sequence[Prediction]
) -> list[Scores]:
    return [task.score(*pair) for pair in zip(examples, predictions, strict=True)]


def average(scores: Sequence[Scores]) -> Scores:
    """The mean of each metric that every example has."""
    shared = [metric for metric in scores[0] if all(metric in each for each in scores)]
    return {metric: fmean(each[metric] for each in scores) for metric in shared}


def cause_shares(task: Task[Any], diagnoses: Sequence[Diagnosis | None]) -> Scores:
    """For each cause, the share of all answers that are wrong by it."""
    causes = [diagnosis.cause for diagnosis in diagnoses if diagnosis]
    return {cause: causes.count(cause) / len(diagnoses) for cause in task.causes}


def score_baselines(task: Task[Any], examples: Sequence[Example]) -> dict[str, Scores]:
    baselines = {"chance": average([task.chance(example) for example in examples])}
    for name, predictions in task.baselines(examples).items():
        baselines[name] = average(score_each(task, examples, predictions))
    return {name: scores for name, scores in baselines.items() if scores}


def best_baseline(baselines: Mapping[str, Scores], metric: str) -> tuple[str, float]:
    """The name and score of the baseline that is hardest to beat."""
    found = [(name, scores[metric]) for name, scores in baselines.items() if metric in scores]
    sign = -1 if lower_is_better(metric) else 1
    return max(found, key=lambda pair: sign * pair[1], default=("none", 0.0))
