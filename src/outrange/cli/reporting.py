"""A study's report as it appears in a terminal."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from outrange.cli.tables import print_table
from outrange.core.formatting import count, duration, metric_name, percent, score, seed_count

if TYPE_CHECKING:
    from outrange import Report
    from outrange.report.families import FamilySplit
    from outrange.report.summary import CohortSummary, GroupSummary, Pooled

_BRACKETS = "in %, with the best trivial baseline in brackets"


def print_report(report: "Report", as_json: bool) -> None:
    from outrange.report.selection import MAX_WITH_TABLES, has_overview
    from outrange.report.summary import by_task, splits_of
    from outrange.report.wording import explain_causes, explain_cost

    summary = report.summary
    for failure in report.failures:
        print(f"failed: {failure}", file=sys.stderr)
    if as_json:
        print(summary.model_dump_json(indent=1))
        return
    tasks = by_task(summary.groups)
    if has_overview(len(tasks)):
        splits = splits_of(summary.groups)
        headlines = dict.fromkeys(metric_name(group.headline) for group in summary.groups)
        print(f"\n{len(tasks)} tasks: {' or '.join(headlines)} {_BRACKETS}")
        if len(tasks) <= MAX_WITH_TABLES:
            _print_every_task(summary.groups, splits)
        for cohort in summary.across_tasks:
            verdicts = ", ".join(f"{n} {verdict}" for verdict, n in cohort.verdicts.items())
            print(f"\n{cohort.label}: {verdicts}")
            print(explain_cost([group for group in summary.groups if group.model == cohort.model]))
            if len(tasks) > MAX_WITH_TABLES:
                _print_means(cohort, splits)
            if cohort.outside_causes:
                print(f"Wrong outside the range: {explain_causes(cohort.outside_causes)}")
    else:
        for task, groups in tasks.items():
            print(f"\n{task}: {metric_name(groups[0].headline)} {_BRACKETS}")
            _print_task(groups, splits_of(groups))
            if groups[0].families:
                _print_families(groups[0])
            for group in filter(lambda group: group.main_cause, groups):
                causes = explain_causes(group.outside_causes)
                print(f"Wrong outside the range, for {group.model}: {causes}")
    print()
    # Variants of one model often share their note, which is then given once.
    for note, model in {g.built_in: g.model for g in reversed(summary.groups)}.items():
        if note:
            print(f"Built into {model}: {note}")
    for warning in summary.warnings:
        print(f"Note: {warning}")
    print(f"Report: {report.page}")


def _print_task(groups: Sequence["GroupSummary"], splits: Sequence[str]) -> None:
    rows = [
        [
            *(group.model, _verdict(group), *_scores(group, splits, group.headline)),
            f"{count(group.parameters)}\n{count(group.examples_seen)}",
            duration(group.train_seconds),
        ]
        for group in groups
    ]
    print_table(["model", "verdict", *splits, "parameters\nexamples", "time"], rows, left=2)


def _print_families(group: "GroupSummary") -> None:
    """Of the first model alone: the page has every one."""
    from outrange.scoring.families import ERROR, least_error

    def cell(split: "FamilySplit | None") -> str:
        if split is None:
            return percent(None)
        baseline = least_error(split.baselines)
        return f"{score(split.metrics[ERROR], ERROR)}\n[{score(baseline, ERROR)}]"

    print(f"\n{group.model}: squared error by family, with the better baseline's in brackets")
    rows = [
        [name, family.verdict or "none", *map(cell, map(family.splits.get, group.splits))]
        for name, family in group.families.items()
    ]
    print_table(["family", "verdict", *group.splits], rows, left=2)


def _print_every_task(groups: Sequence["GroupSummary"], splits: Sequence[str]) -> None:
    """Two lines to a row, so that five splits fit in 80 columns."""
    rows = []
    for group in groups:
        agreeing = f" {group.verdict_count}/{len(group.seeds)}" * (len(group.seeds) > 1)
        below = [group.main_cause, group.far_verdict and f"far: {group.far_verdict}"]
        verdict = "\n".join([group.verdict + agreeing, *filter(None, below)])
        scores = _scores(group, splits, group.headline)
        rows.append([f"{group.task}\n  {group.model}", verdict, *scores])
    cause = "\nmain cause" * any(group.main_cause for group in groups)
    print_table(["task\n  model", f"verdict{cause}", *splits], rows, left=2)


def _print_means(cohort: "CohortSummary", splits: Sequence[str]) -> None:
    parts = {f"depth {depth}": own for depth, own in cohort.by_depth.items()} | {"all": cohort}
    rows = [
        [
            *(name, count(own.tasks), count(own.verdicts.get("generalizes", 0))),
            *_scores(own, splits, "headline"),
        ]
        for name, own in parts.items()
    ]
    print_table(["mean over", "tasks", "generalize", *splits], rows)


def _verdict(group: "GroupSummary") -> str:
    far = f"\nfar: {group.far_verdict}" if group.far_verdict else ""
    return f"{group.verdict}\n{seed_count(group.verdict_count, len(group.seeds))}{far}"


def _scores(of: "GroupSummary | Pooled", splits: Sequence[str], metric: str) -> list[str]:
    return [
        f"{percent(of.splits[split][metric])}\n[{percent(of.baselines[split][metric])}]"
        if split in of.splits
        else percent(None)
        for split in splits
    ]
