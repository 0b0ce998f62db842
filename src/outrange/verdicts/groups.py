"""From a group's stored runs to its means, intervals and verdicts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from outrange.core.metrics import is_share
from outrange.core.privacy import shareable
from outrange.store.folders import RunFolder
from outrange.store.records import SplitRecord
from outrange.tasks.base import Task
from outrange.verdicts.budgets import band_of, examples_needed, needed_by_most, not_fitting
from outrange.verdicts.evidence import stored_findings
from outrange.verdicts.evidence.challenge import StoredChallenge
from outrange.verdicts.evidence.ladder import Lengths
from outrange.verdicts.families import pooled_overlap, pooled_skills, summarize_families
from outrange.verdicts.findings import (
    ByOlderRules,
    FromEarlierReport,
    NotChallenged,
    Remark,
    SearchFailed,
    SeedsDisagree,
    Verdict,
    majority,
)
from outrange.verdicts.intervals import ERROR_SIZE, SHARE, Interval, Moments, mean_interval
from outrange.verdicts.judging import Judgment, judge
from outrange.verdicts.lengths import Reach, reach_of_most
from outrange.verdicts.notes import group_findings, tuning_findings
from outrange.verdicts.paper_scores import paper_findings, paper_score_of
from outrange.verdicts.results import StoredGroup, StoredRun
from outrange.verdicts.splits import average
from outrange.verdicts.summary import (
    GroupSummary,
    SeedSummary,
    average_shares,
    outside_means,
)
from outrange.verdicts.tested import Criteria, SplitEvidence, Values
from outrange.verdicts.thresholds import Thresholds
from outrange.verdicts.wording import Note, sentence


@dataclass(frozen=True)
class _Seed:
    summary: SeedSummary
    judgment: Judgment | None
    """None without all of its scores."""
    moments: dict[str, dict[str, Moments]]
    """By split and metric."""


def summarize_group(group: StoredGroup) -> GroupSummary:
    """Judge each seed of a group, and give the verdict of most, with means and intervals."""
    if group.earlier:
        return _from_earlier_report(group, group.earlier)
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
    reach = reach_of_most([seed.judgment.reach if seed.judgment else Reach() for seed in judged])
    fits = [run.fit for run in group.runs if run.fit]
    causes = {
        split: average_shares([seed.causes[split] for seed in seeds if split in seed.causes])
        for split in tests
    }
    causes = {split: shares for split, shares in causes.items() if shares}
    outside = outside_means(causes, apart)
    paper, short = paper_score_of(group), not_fitting(group, seeds)
    band, counts = band_of(group.entry.trials), Counter(seed.verdict for seed in seeds)
    split_vote = SeedsDisagree(counts) if verdict == Verdict.UNSTABLE else None
    noted = [split_vote, short, *group_findings(group, judgments), *paper_findings(paper)]
    return GroupSummary(
        task=group.task.label,
        model=group.model,
        verdict=verdict,
        verdict_count=count,
        far_verdict=far_verdict,
        far_verdict_count=far_count,
        apart=apart,
        holds_to=reach.holds_to,
        fails_at=reach.fails_at,
        notes=[Note.of(finding) for finding in noted if finding],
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
        examples_needed=needed_by_most(seeds),
        max_steps=(group.entry.train or {}).get("max_steps") or None,
        more_steps=short.more_steps if short else None,
        rates_that_fit=list(band.rates) if band else [],
        train_seconds=fmean(fit.seconds for fit in fits) if fits else None,
        # A seed that called its reserve was given more than the others.
        built_in=shareable(max((fit.built_in for fit in fits), key=len, default="")),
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


def moments_of(run: StoredRun, split: str, metric: str, columns: Mapping[str, Values]) -> Moments:
    """Describe a metric's values on a split. The mean over families alone has no column."""
    test = run.tests[split]
    values = columns[metric] if metric in columns else pooled_skills(run, split)
    if not len(values) or not np.isfinite(values).all():
        return Moments(test.n, test.metrics[metric], np.nan)
    return replace(Moments.of(values), mean=test.metrics[metric])


def _interval(
    group: StoredGroup, seeds: Sequence[_Seed], split: str, metric: str
) -> Interval | None:
    moments = [seed.moments[split][metric] for seed in seeds if split in seed.moments]
    is_within = is_share(metric) and all(0 <= own.mean <= 1 for own in moments)
    return mean_interval(
        moments, SHARE if is_within else ERROR_SIZE, split in group.task.fixed_splits
    )


def _summarize_seed(run: StoredRun, group: StoredGroup) -> _Seed:
    fit, evidence, moments = run.fit, {}, {}
    by_length = dict(Lengths().stored(run.folder, run.entry.tests))
    for split, test in run.tests.items():
        columns = run.columns(split)
        ladder = by_length[split].ladder if split in by_length else None
        evidence[split] = replace(_evidence(group.criteria, test, columns), ladder=ladder)
        moments[split] = {
            metric: moments_of(run, split, metric, columns) for metric in test.metrics
        }
    remarks = [Remark(*pair) for pair in fit.notes.items()] if fit else []
    others = [*remarks, *stored_findings(run.folder, run.entry.tests)]
    challenge = StoredChallenge(run.folder, run.entry.tests).read()
    found = judge(evidence, group.criteria, group.thresholds, others, challenge=challenge)
    has_families = challenge is not None and bool(challenge.families)
    is_unchallenged = (
        found.verdict == Verdict.GENERALIZES and group.task.can_be_challenged and not has_families
    )
    judgment, failure, stopped = None, None, run.failure()
    if is_unchallenged:
        found.findings.append(NotChallenged())
    elif found.verdict == Verdict.GENERALIZES and "id" in group.task.fixed_splits:
        found.findings.append(NotChallenged(is_possible=False))
    elif stopped and found.verdict.is_of_outside and group.task.can_be_challenged and not challenge:
        found.findings.append(SearchFailed(stopped.cause))
    if fit and fit.diverged:
        verdict = Verdict.DIVERGED
    elif len(run.tests) < len(run.entry.tests) or (is_unchallenged and stopped):
        # A model that crashes on a fair input has not passed its challenge.
        failure = stopped
        verdict = Verdict.FAILED if failure else Verdict.UNFINISHED
    else:
        judgment, verdict = found, found.verdict
    reach = judgment.reach if judgment else Reach()
    summary = SeedSummary(
        seed=run.entry.seed,
        run=run.entry.run,
        tests=run.entry.tests,
        verdict=verdict,
        far_verdict=found.far_verdict,
        holds_to=reach.holds_to,
        fails_at=reach.fails_at,
        notes=list(map(sentence, judgment.findings)) if judgment else [],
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
        examples_needed=examples_needed(run, verdict),
        train_seconds=fit.seconds if fit else None,
        test_seconds=sum(test.seconds for test in run.tests.values()),
        causes={split: run.causes(split) for split, test in run.tests.items() if test.causes},
        challenge=challenge,
    )
    return _Seed(summary, judgment, moments)


def verdict_of_tests(
    folder: RunFolder, tests: Mapping[str, str], task: Task[Any], thresholds: Thresholds
) -> Verdict:
    """Judge a run by its stored tests alone, which decide whether it is challenged."""
    criteria, evidence = Criteria.of(task), {}
    for split, name in tests.items():
        if (test := folder.test(name)) is None:
            return Verdict.UNFINISHED
        evidence[split] = _evidence(criteria, test, folder.columns(name))
    return judge(evidence, criteria, thresholds).verdict


def _evidence(
    criteria: Criteria, test: SplitRecord, columns: Mapping[str, Values]
) -> SplitEvidence:
    not_finite = None
    if "not_finite" in columns:
        not_finite = columns["not_finite"] > 0
    elif not test.is_finite:
        not_finite = ~np.isfinite(columns.get("loss", np.full(test.n, np.nan)))
    return replace(
        SplitEvidence.of(criteria, test.n, test.metrics, test.baselines, columns),
        not_finite=not_finite,
        overlap=pooled_overlap(test),
        in_earlier_training=test.in_earlier_training,
    )


def _from_earlier_report(group: StoredGroup, earlier: GroupSummary) -> GroupSummary:
    """Keep what was reported of a group whose runs are gone, as in a folder without runs/."""
    notes = earlier.notes if "notes" in earlier.model_fields_set else [Note.of(ByOlderRules())]
    # The stored notes are only words, but study.json still has the facts of the tuning.
    tuning: dict[str, str] = {it: it for it in map(Note.of, tuning_findings(group.entry.trials))}
    notes = [tuning.get(note, note) for note in notes]
    changes: dict[str, Any] = {
        "task": group.task.label,
        "model": group.model,
        "grid": group.entry.grid,
        "facts": group.entry.facts,
        "built_in": shareable(earlier.built_in),
        "apart": [split for split in group.task.apart_splits if split in group.task.cells],
        "notes": list(dict.fromkeys([*notes, Note.of(FromEarlierReport())])),
        "intervals": {
            split: {metric: _within_limits(it, metric) for metric, it in intervals.items()}
            for split, intervals in earlier.intervals.items()
        },
        "runs": [
            seed.model_copy(update={"failure": seed.failure and shareable(seed.failure)})
            for seed in earlier.runs
        ],
    }
    return earlier.model_copy(update=changes)


def _within_limits(interval: Interval | None, metric: str) -> Interval | None:
    if interval is None:
        return None
    return max(interval[0], 0.0), min(interval[1], 1.0) if is_share(metric) else interval[1]
