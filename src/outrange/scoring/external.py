"""Scores and a verdict for predictions that were made elsewhere."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from outrange.core.errors import InputError, located, shorten
from outrange.core.examples import Example, Prediction
from outrange.scoring.prediction_files import Row, read_predictions
from outrange.scoring.splits import Scores, best_baseline, cause_shares, score_all
from outrange.scoring.verdicts import Evidence, Thresholds, judge, judge_far
from outrange.tasks import make_task
from outrange.tasks.base import Task


@dataclass(frozen=True)
class ScoredFile:
    headline: str
    verdict: str
    far_verdict: str | None
    splits: dict[str, Scores]
    """For each split, `n` and the mean of each metric."""
    baselines: dict[str, Scores]
    """For each split, the best baseline's score on each metric."""
    skill: dict[str, float | None]
    causes: dict[str, Scores]
    """For each split, the share of answers that are wrong by each cause that the task knows."""
    family_skill: dict[str, dict[str, float | None]]
    """For each split, the skill on each of the task's families; None where a baseline is exact."""


def score(
    task: str,
    file: str | PathLike[str],
    options: Mapping[str, Any] | None = None,
    thresholds: Thresholds | None = None,
) -> ScoredFile:
    """Score a file of `input`, `target` and `pred`. Each row's split follows from its input."""
    rule, thresholds = make_task(task, options), thresholds or Thresholds()
    examples, predictions = defaultdict(list), defaultdict(list)
    for row in read_predictions(Path(file)):
        with located(f"{file}: {row.place}"):
            split, example = _check(rule, row)
        examples[split].append(example)
        predictions[split].append(Prediction(row.pred, row.generated))

    splits, baselines, evidence, causes = {}, {}, {}, {}
    family_skill = {}
    for name in filter(examples.__contains__, rule.splits):
        scored = score_all(rule, examples[name], predictions[name])
        means, trivial = scored.means, scored.baselines
        family_skill[name] = {family: own.skill for family, own in scored.families.items()}
        splits[name] = {"n": len(examples[name]), **means}
        baselines[name] = {metric: best_baseline(trivial, metric)[1] for metric in means}
        evidence[name] = Evidence(means[rule.headline], baselines[name][rule.headline])
        pairs = zip(examples[name], predictions[name], strict=True)
        causes[name] = cause_shares(rule, [rule.diagnose(*pair, None) for pair in pairs])
    return ScoredFile(
        headline=rule.headline,
        verdict=judge(evidence, thresholds),
        far_verdict=judge_far(evidence, thresholds),
        splits=splits,
        baselines=baselines,
        skill={name: split.skill(thresholds) for name, split in evidence.items()},
        causes=causes,
        family_skill=family_skill,
    )


def _check(task: Task[Any], row: Row) -> tuple[str, Example]:
    example = task.solve(row.input)
    if row.target != example.target:
        raise InputError(
            f"the target {shorten(row.target, 24)!r} ({len(row.target)} characters) disagrees "
            f"with the task's rule, which gives {shorten(example.target, 24)!r} "
            f"({len(example.target)}). Give the options that the file was made with, "
            "as in --set rule=NAME or symbols=N, and keep targets as text."
        )
    split = task.split_of(example)
    if split is None:
        raise InputError(
            f"the input lies in no split ({dict(example.coordinates)}). "
            "Widen the task's ranges with --set."
        )
    return split, example
