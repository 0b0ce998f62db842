"""Scores and a verdict for predictions that were made elsewhere."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from outrange.core.errors import InputError, located
from outrange.core.examples import Prediction
from outrange.readers.predictions import read_predictions
from outrange.tasks import make_task
from outrange.tasks.base import Task
from outrange.verdicts.file_rows import AnsweredRow, answer_rows, describe_foreign
from outrange.verdicts.findings import Verdict
from outrange.verdicts.judging import judge
from outrange.verdicts.splits import Scores, best_baseline, cause_shares, diagnose, score_all
from outrange.verdicts.tested import Criteria, evidence_from_rows
from outrange.verdicts.thresholds import Thresholds
from outrange.verdicts.wording import sentence


@dataclass(frozen=True)
class ScoredFile:
    """The verdict on a file of predictions, and the scores behind it."""

    headline: str
    """The metric that the verdict goes by."""
    verdict: Verdict
    far_verdict: Verdict | None
    """That of the splits which the task judges apart, if the file has any."""
    holds_to: int | None
    """For a task with lengths, the greatest tested one up to which the threshold is kept."""
    notes: list[str]
    """What qualifies the verdict."""
    warnings: list[str]
    """What was done to read the file's answers, and what is odd about them."""
    splits: dict[str, Scores]
    """For each split, `n` and the mean of each metric."""
    baselines: dict[str, Scores]
    """For each split, the best baseline's score on each metric."""
    skill: dict[str, float | None]
    """For each split, 0 at the best baseline and 1 when perfect."""
    causes: dict[str, Scores]
    """For each split, the share of answers that are wrong by each cause that the task knows."""
    family_skill: dict[str, dict[str, float | None]]
    """For each split, the skill on each of the task's families; None where a baseline is exact."""


def score(
    task: str | type,
    file: str | PathLike[str],
    options: Mapping[str, Any] | None = None,
    thresholds: Thresholds | None = None,
    *,
    force: bool = False,
) -> ScoredFile:
    """Score a file of `input`, `target` and `pred`. Each row's split follows from its input.

    A file is refused if its answers look damaged, or if the verdict depends on answers that
    cannot be read.

    Args:
        task: The task's name, or its class.
        file: A table with a row for each prediction, such as JSON Lines or CSV.
        options: The task's options, as they were when the inputs were made.
        thresholds: The verdict's thresholds, if not the usual ones.
        force: Whether to count such answers as wrong, and not refuse the file.
    """
    rule, thresholds = make_task(task, options), thresholds or Thresholds()
    written, on_columns = read_predictions(Path(file))
    with located(file):
        rows, on_answers = answer_rows(rule, written, force)
        warnings = on_columns + on_answers
        scored = _score(rule, rows, [row.prediction for row in rows], thresholds, warnings)
        if not force and (foreign := describe_foreign(rows)):
            best = _score(rule, rows, [row.at_best for row in rows], thresholds, warnings)
            if (best.verdict, best.far_verdict) != (scored.verdict, scored.far_verdict):
                raise InputError(
                    f"{foreign} The verdict depends on them. Keep only the answer in each row, "
                    "spelled as the target is, or add --force to count them as wrong."
                )
    return scored


def _score(
    task: Task[Any],
    rows: Sequence[AnsweredRow],
    answers: Sequence[Prediction],
    thresholds: Thresholds,
    warnings: list[str],
) -> ScoredFile:
    splits, baselines, evidence, causes, family_skill = {}, {}, {}, {}, {}
    for name in task.splits:
        pairs = [(r.example, a) for r, a in zip(rows, answers, strict=True) if r.split == name]
        if not pairs:
            continue
        examples, predictions = zip(*pairs, strict=True)
        scored = score_all(task, examples, predictions)
        splits[name] = {"n": len(examples), **scored.means}
        baselines[name] = {
            metric: best_baseline(scored.baselines, metric, task.lower_is_better)[1]
            for metric in scored.means
        }
        evidence[name] = evidence_from_rows(task, name, examples, predictions, scored)
        causes[name] = cause_shares(task, [diagnose(task, *pair, None) for pair in pairs])
        family_skill[name] = {family: own.skill for family, own in scored.families.items()}
    found = judge(evidence, Criteria.of(task), thresholds)
    return ScoredFile(
        headline=task.headline,
        verdict=found.verdict,
        far_verdict=found.far_verdict,
        holds_to=found.reach.holds_to,
        notes=list(map(sentence, found.findings)),
        warnings=warnings,
        splits=splits,
        baselines=baselines,
        skill=found.skill,
        causes=causes,
        family_skill=family_skill,
    )
