"""From a group's stored runs to its means, intervals and verdicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from outrange.core.metrics import is_share
from outrange.core.privacy import shareable
from outrange.store.records import SplitRecord
from outrange.verdicts.earlier import from_earlier_report
from outrange.verdicts.families import pooled_overlap, pooled_skills, summarize_families
from outrange.verdicts.intervals import ERROR_SIZE, SHARE, Interval, Sample, mean_interval
from outrange.verdicts.judging import Judgment, judge
from outrange.verdicts.notes import group_notes
from outrange.verdicts.paper_scores import paper_score_of
from outrange.verdicts.results import StoredGroup, StoredRun
from outrange.verdicts.splits import average
from outrange.verdicts.summary import (
    GroupSummary,
    SeedSummary,
    average_shares,
    outside_means,
)
from outrange.verdicts.tested import Evidence, Values
from outrange.verdicts.thresholds import majority


@dataclass(frozen=True)
class _Seed:
    summary: SeedSummary
    judgment: Judgment | None
    """None without all of its scores."""
    samples: dict[str, dict[str, Sample]]
    """By split and metric."""


def summarize_group(group: StoredGroup) -> GroupSummary:
    if group.earlier:
        return from_earlier_report(group, group.earlier)
    judged = [_summarize_seed(run, group) for run in group.runs]
    seeds = [seed.summary for seed in judged]
    judgments = {seed.summary.seed: seed.judgment for seed in judged if seed.judgment}
    tests = {
        split: found
        for split in group.task.cells
        if (found := [run.tests[split] for run in group.runs if split in run.tests])
    }
    splits = {split: average([test.metrics for test in found]) for split, found in tests.items()}
    verdict, count = majority([seed.verdict for seed in seeds])
    apart = [split for split in group.task.apart_splits if split in group.task.cells]
    far_verdict, far_count = None, 0
    if apart:
        far_verdict, far_count = majority([seed.far_verdict or seed.verdict for seed in seeds])
    # More than half of the seeds hold at least as far as this one.
    middle = sorted(seeds, key=lambda seed: seed.holds_to or 0)[(len(seeds) - 1) // 2]
    fits = [run.fit for run in group.runs if run.fit]
    causes = {
        split: average_shares([seed.causes[split] for seed in seeds if split in seed.causes])
        for split in tests
    }
    causes = {split: shares for split, shares in causes.items() if shares}
    outside = outside_means(causes, apart)
    paper = paper_score_of(group)
    return GroupSummary(
        task=group.task.label,
        model=group.model,
        verdict=verdict,
        verdict_count=count,
        far_verdict=far_verdict,
        far_verdict_count=far_count,
        apart=apart,
        holds_to=middle.holds_to,
        fails_at=middle.fails_at,
        notes=group_notes(group, judgments) + ([paper.caution] if paper and paper.caution else []),
        seeds=[seed.seed for seed in seeds],
        headline=group.task.headline,
        splits=splits,
        intervals={
            s: {m: _interval(group, judged, s, m) for m in means} for s, means in splits.items()
        },
        baselines={
            split: average([seed.baselines[split] for seed in seeds if split in seed.splits])
            for split in splits
        },
        uninformative=[s for s in splits if any(s in own.left_out for own in judgments.values())],
        overlap={split: fmean(t.overlap for t in found) for split, found in tests.items()},
        unseen_tokens={
            split: fmean(t.unseen_tokens for t in found) for split, found in tests.items()
        },
        parameters=fits[0].parameters if fits else None,
        state_size=next((fit.state_size for fit in fits if fit.state_size), None),
        state_length=next((fit.state_length for fit in fits if fit.state_length), None),
        examples_seen=max(seed.examples_seen or 0 for seed in seeds) if fits else None,
        train_seconds=fmean(fit.seconds for fit in fits) if fits else None,
        built_in=shareable(fits[0].built_in) if fits else "",
        thresholds=group.thresholds.model_dump(),
        grid=group.entry.grid,
        facts=group.entry.facts,
        causes=causes,
        outside_causes=outside,
        main_cause=max(filter(outside.get, outside), key=outside.__getitem__, default=None),
        families=summarize_families(group, [seed.verdict for seed in seeds]),
        paper_score=paper,
        runs=seeds,
    )


def sample_of(run: StoredRun, split: str, metric: str, columns: Mapping[str, Values]) -> Sample:
    """The one metric that has no column is the mean over families."""
    test = run.tests[split]
    values = columns[metric] if metric in columns else pooled_skills(run, split)
    if not len(values) or not np.isfinite(values).all():
        return Sample(test.n, test.metrics[metric], np.nan)
    return replace(Sample.of(values), mean=test.metrics[metric])


def _interval(
    group: StoredGroup, seeds: Sequence[_Seed], split: str, metric: str
) -> Interval | None:
    samples = [seed.samples[split][metric] for seed in seeds if split in seed.samples]
    is_within = is_share(metric) and all(0 <= sample.mean <= 1 for sample in samples)
    return mean_interval(
        samples, SHARE if is_within else ERROR_SIZE, split in group.task.fixed_splits
    )


def _summarize_seed(run: StoredRun, group: StoredGroup) -> _Seed:
    fit, evidence, samples = run.fit, {}, {}
    for split, test in run.tests.items():
        columns = run.columns(split)
        evidence[split] = _evidence(group, test, columns)
        samples[split] = {metric: sample_of(run, split, metric, columns) for metric in test.metrics}
    found = judge(evidence, group.criteria, group.thresholds)
    found = replace(found, notes={**found.notes, **(fit.notes if fit else {})})
    judgment, failure = None, None
    if fit and fit.diverged:
        verdict = "diverged"
    elif len(run.tests) < len(run.entry.tests):
        failure = run.folder.failure()
        verdict = "failed" if failure else "unfinished"
    else:
        judgment, verdict = found, found.verdict
    summary = SeedSummary(
        seed=run.entry.seed,
        run=run.entry.run,
        tests=run.entry.tests,
        verdict=verdict,
        far_verdict=found.far_verdict,
        holds_to=judgment.holds_to if judgment else None,
        fails_at=judgment.fails_at if judgment else None,
        notes=list(judgment.notes.values()) if judgment else [],
        failure=failure.cause if failure else None,
        splits={split: test.metrics for split, test in run.tests.items()},
        baselines={
            split: {metric: group.best_baseline(test, metric) for metric in test.metrics}
            for split, test in run.tests.items()
        },
        skill=found.skill,
        parameters=fit.parameters if fit else None,
        state_size=fit.state_size if fit else None,
        state_length=fit.state_length if fit else None,
        examples_seen=fit.examples_seen + fit.examples_before if fit else None,
        train_seconds=fit.seconds if fit else None,
        test_seconds=sum(test.seconds for test in run.tests.values()),
        causes={split: run.causes(split) for split, test in run.tests.items() if test.causes},
    )
    return _Seed(summary, judgment, samples)


def _evidence(group: StoredGroup, test: SplitRecord, columns: Mapping[str, Values]) -> Evidence:
    not_finite = None
    if "not_finite" in columns:
        not_finite = columns["not_finite"] > 0
    elif not test.is_finite:
        not_finite = ~np.isfinite(columns.get("loss", np.full(test.n, np.nan)))
    return replace(
        Evidence.of(group.criteria, test.n, test.metrics, test.baselines, columns),
        not_finite=not_finite,
        overlap=pooled_overlap(test),
        in_earlier_training=test.in_earlier_training,
    )
