"""What a group's budgets show: the examples that it needed, and whether more could help."""

import math
from collections.abc import Sequence
from statistics import fmean

from outrange.store.study_record import TrialEntry
from outrange.verdicts import findings
from outrange.verdicts.findings import Trend, Verdict
from outrange.verdicts.lengths import failing_end
from outrange.verdicts.results import StoredGroup, StoredRun, ceiling_of
from outrange.verdicts.summary import SeedSummary
from outrange.verdicts.tested import SplitEvidence
from outrange.verdicts.thresholds import Thresholds

# A loss that has changed by less than this share over the last doubling is flat.
FLAT = 0.05
MORE = 4
"""How many times its steps a run that did not fit is offered."""


def skill_passed(split: SplitEvidence) -> float:
    """Give the greatest skill that a split shows, both in its mean and at its long end.

    A verdict asks the same of `id`. Where a baseline solves the split, nothing is left to learn.
    """
    if (skill := Thresholds().skill(split.score, split.baseline)) is None:
        return 1.0
    if split.scores is not None and split.lengths is not None:
        room = 1 - split.baseline
        while skill > 0 and failing_end(split.lengths, split.scores, split.baseline + skill * room):
            skill = (math.ceil(round(100 * skill, 6)) - 1) / 100
    return round(skill, 9)


def examples_needed(run: StoredRun, verdict: Verdict) -> int | None:
    """Give the first budget at which a seed fit `val`, if it doubled and has fit in the end."""
    budgets = run.entry.budgets
    if not (budgets and run.fit and (verdict.is_of_outside or verdict == Verdict.FIT)):
        return None
    first = next((budget for budget in budgets if budget.fits), budgets[-1])
    return first.examples + run.fit.examples_before


def needed_by_most(seeds: Sequence[SeedSummary]) -> int | None:
    """Give the least budget at which more than half of the seeds had fit."""
    needed = sorted((seed.examples_needed for seed in seeds), key=lambda n: n or math.inf)
    return needed[len(needed) // 2]


def not_fitting(group: StoredGroup, seeds: Sequence[SeedSummary]) -> findings.DidNotFit | None:
    """Say how the seeds that did not fit stood at their end, if any was trained."""
    pairs = zip(group.runs, seeds, strict=True)
    short = [(run, seed) for run, seed in pairs if seed.verdict == Verdict.DID_NOT_FIT]
    # A variant can fail inside the range however well its weights were trained.
    if not (short and group.entry.train) or group.entry.variant:
        return None
    trends = {_trend(run) for run, _ in short}
    trend = next(trend for trend in Trend if trend in trends)
    ceiling = ceiling_of(group.entry)
    # A seed that stopped by itself has fit `val`, and a higher ceiling would not move it.
    can_go_on = any(run.fit and run.fit.steps >= ceiling for run, _ in short)
    is_stuck = all(run.entry.budgets and run.entry.budgets[-1].is_enough for run, _ in short)
    could_help = can_go_on and not is_stuck and trend != Trend.RISING
    return findings.DidNotFit(
        examples=max(seed.examples_seen or 0 for _, seed in short),
        trend=trend,
        seeds=() if len(short) == len(seeds) else tuple(seed.seed for _, seed in short),
        # The setting reaches every model of the study, and must not cut another short.
        more_steps=max(MORE * ceiling, group.longest) if could_help else None,
    )


def _trend(run: StoredRun) -> Trend:
    """Compare the last validation loss with that after half the steps."""
    points, losses = run.folder.curve_points() or [], dict[int, float]()
    if len(budgets := run.entry.budgets) > 1:
        losses = {budget.steps: budget.val_loss for budget in budgets}
    else:
        by_step: dict[int, list[float]] = {}
        for step, split, loss, _ in points:
            if split.partition(":")[0] == "val":
                by_step.setdefault(step, []).extend([] if math.isnan(loss) else [loss])
        losses = {step: fmean(found or [math.nan]) for step, found in by_step.items()}
    if len(losses) < 2:
        return Trend.UNKNOWN
    *earlier, last = losses
    before, now = losses[min(earlier, key=lambda step: abs(2 * step - last))], losses[last]
    if now < before - FLAT * abs(before):
        return Trend.FALLING
    # A loss also rises by chance. It is overfitting only if the training loss has left it behind.
    trained = [point.loss for point in points if point.split == "train"]
    is_overfit = now > before + FLAT * abs(before) and trained and trained[-1] < now / 2
    return Trend.RISING if is_overfit else Trend.FLAT


def band_of(trials: Sequence[TrialEntry]) -> findings.RatesThatFit | None:
    """Give the learning rates that fit `val`, where rates were tuned and some did."""
    fitting, missing = set[float](), dict[float, int]()
    for trial in trials:
        rate = next((v for k, v in trial.values.items() if k.endswith("train.learning_rate")), None)
        if rate is not None and trial.budgets:
            missing[rate] = max(trial.budgets[-1].examples, missing.get(rate, 0))
            if any(budget.fits for budget in trial.budgets):
                fitting.add(rate)
    others = {rate: missing[rate] for rate in sorted(missing.keys() - fitting)}
    return findings.RatesThatFit(tuple(sorted(fitting)), others) if fitting else None
