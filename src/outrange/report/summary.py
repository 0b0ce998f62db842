"""summary.json: each group's verdict, and the numbers behind it."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from outrange.report.families import FamilySplit, FamilySummary, summarize_families
from outrange.report.results import StoredGroup, StoredRun
from outrange.scoring.intervals import t_interval
from outrange.scoring.splits import Scores, average, best_baseline
from outrange.scoring.verdicts import Evidence, judge, judge_far, majority
from outrange.store.records import Part, Record


class SeedSummary(Part):
    seed: int
    run: str
    verdict: str
    """Also `diverged`, `failed` or `unfinished`."""
    far_verdict: str | None
    failure: str | None
    splits: dict[str, Scores]
    baselines: dict[str, Scores]
    """The best baseline's score, by split and metric."""
    skill: dict[str, float | None]
    parameters: int | None
    examples_seen: int | None
    train_seconds: float | None
    test_seconds: float
    causes: dict[str, Scores] = {}
    """By split and cause: the share of all answers that are wrong by it."""


class GroupSummary(Part):
    task: str
    model: str
    verdict: str
    verdict_count: int
    """How many seeds have the commonest verdict."""
    far_verdict: str | None
    far_verdict_count: int
    seeds: list[int]
    headline: str
    splits: dict[str, Scores]
    """Means over the seeds that have scores."""
    intervals: dict[str, dict[str, tuple[float, float] | None]]
    baselines: dict[str, Scores]
    uninformative: list[str]
    overlap: dict[str, float]
    unseen_tokens: dict[str, float]
    parameters: int | None
    examples_seen: int | None
    train_seconds: float | None
    """The mean of one seed."""
    built_in: str
    """What the model's design gives it for free."""
    thresholds: dict[str, float]
    facts: dict[str, Any] = {}
    causes: dict[str, Scores] = {}
    outside_causes: Scores = {}
    """The mean over the outside splits."""
    main_cause: str | None = None
    """The commonest outside the range; None if no answer there is wrong by a known cause."""
    families: dict[str, FamilySummary] = {}
    runs: list[SeedSummary]

    def family_split(self, family: str, split: str) -> FamilySplit | None:
        return self.families[family].splits.get(split) if family in self.families else None


class Pooled(Part):
    """Means over tasks. The metric `headline` takes each task's own."""

    tasks: int
    verdicts: dict[str, int]
    splits: dict[str, Scores]
    baselines: dict[str, Scores]
    causes: dict[str, Scores]
    outside_causes: Scores


class CohortSummary(Pooled):
    model: str
    variant: str
    label: str
    by_depth: dict[int, Pooled]


class Difference(Part):
    """A model's headline score less the reference's, paired by seed."""

    task: str
    model: str
    reference: str
    split: str
    metric: str
    seeds: int
    mean: float
    interval: tuple[float, float] | None


class Summary(Record):
    name: str
    groups: list[GroupSummary]
    differences: list[Difference] = []
    across_tasks: list[CohortSummary] = []
    warnings: list[str]
    figures: list[str]


def summarize_group(group: StoredGroup) -> GroupSummary:
    seeds = [_summarize_seed(run, group) for run in group.runs]
    having = {split: [s for s in seeds if split in s.splits] for split in group.task.cells}
    having = {split: found for split, found in having.items() if found}
    tests = {
        split: [run.tests[split] for run in group.runs if split in run.tests] for split in having
    }
    splits = {split: average([s.splits[split] for s in found]) for split, found in having.items()}
    verdict, count = majority([seed.verdict for seed in seeds])
    far_verdict, far_count = None, 0
    if "far" in group.task.cells:
        far_verdict, far_count = majority([seed.far_verdict or seed.verdict for seed in seeds])
    fits = [run.fit for run in group.runs if run.fit]
    causes = {split: average([t.causes for t in found]) for split, found in tests.items()}
    causes = {split: shares for split, shares in causes.items() if shares}
    outside = outside_means(causes)
    return GroupSummary(
        task=group.task.label,
        model=group.model,
        verdict=verdict,
        verdict_count=count,
        far_verdict=far_verdict,
        far_verdict_count=far_count,
        seeds=[seed.seed for seed in seeds],
        headline=group.task.headline,
        splits=splits,
        intervals={
            split: {m: t_interval([s.splits[split][m] for s in found]) for m in splits[split]}
            for split, found in having.items()
        },
        baselines={
            split: average([s.baselines[split] for s in found]) for split, found in having.items()
        },
        uninformative=[
            split for split, found in having.items() if any(s.skill[split] is None for s in found)
        ],
        overlap={split: fmean(t.overlap for t in found) for split, found in tests.items()},
        unseen_tokens={
            split: fmean(t.unseen_tokens for t in found) for split, found in tests.items()
        },
        parameters=fits[0].parameters if fits else None,
        examples_seen=max((fit.examples_seen for fit in fits), default=None),
        train_seconds=fmean(fit.seconds for fit in fits) if fits else None,
        built_in=fits[0].built_in if fits else "",
        thresholds=group.thresholds.model_dump(),
        facts=group.entry.facts,
        causes=causes,
        outside_causes=outside,
        main_cause=max(filter(outside.get, outside), key=outside.__getitem__, default=None),
        families=summarize_families(group, [seed.verdict for seed in seeds]),
        runs=seeds,
    )


def _summarize_seed(run: StoredRun, group: StoredGroup) -> SeedSummary:
    headline, thresholds, fit = group.task.headline, group.thresholds, run.fit
    baselines = {
        split: {metric: best_baseline(test.baselines, metric)[1] for metric in test.metrics}
        for split, test in run.tests.items()
    }
    evidence = {
        split: Evidence(test.metrics[headline], baselines[split][headline])
        for split, test in run.tests.items()
    }
    failure = None
    if fit and fit.diverged:
        verdict = "diverged"
    elif len(run.tests) < len(run.entry.tests):
        failure = run.folder.failure()
        verdict = "failed" if failure else "unfinished"
    else:
        verdict = judge(evidence, thresholds)
    return SeedSummary(
        seed=run.entry.seed,
        run=run.entry.run,
        verdict=verdict,
        far_verdict=judge_far(evidence, thresholds),
        failure=failure.cause if failure else None,
        splits={split: test.metrics for split, test in run.tests.items()},
        baselines=baselines,
        skill={split: found.skill(thresholds) for split, found in evidence.items()},
        parameters=fit.parameters if fit else None,
        examples_seen=fit.examples_seen if fit else None,
        train_seconds=fit.seconds if fit else None,
        test_seconds=sum(test.seconds for test in run.tests.values()),
        causes={split: test.causes for split, test in run.tests.items() if test.causes},
    )


def outside_means(by_split: Mapping[str, Scores]) -> Scores:
    """Every outside split weighs the same. `far` is judged apart, and left out."""
    outside = [scores for split, scores in by_split.items() if split not in ("id", "far")]
    return average(outside) if outside else {}


def by_task(groups: Sequence[GroupSummary]) -> Mapping[str, list[GroupSummary]]:
    tasks: dict[str, list[GroupSummary]] = {}
    for group in groups:
        tasks.setdefault(group.task, []).append(group)
    return tasks


def families_of(groups: Sequence[GroupSummary]) -> list[str]:
    return list(dict.fromkeys(family for group in groups for family in group.families))


def splits_of(groups: Sequence[GroupSummary]) -> list[str]:
    return list(dict.fromkeys(split for group in groups for split in group.splits))
