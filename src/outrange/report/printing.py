"""Prints a study's verdicts, and other tables, in a terminal."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from outrange.core.escaping import printable, without_controls
from outrange.core.formatting import count, duration, metric_name, percent, score, seed_count
from outrange.verdicts.findings import Verdict

if TYPE_CHECKING:
    from outrange.verdicts.summary import FamilySplit, GroupSummary, Pooled, Summary

MAX_ROWS = 40
_BRACKETS = "in %, with the best trivial baseline in brackets"
_TONES: dict[str, str] = {
    Verdict.GENERALIZES: "green",
    Verdict.BRITTLE: "yellow",
    Verdict.PARTIAL: "yellow",
    Verdict.UNSTABLE: "yellow",
    Verdict.MEMORIZED: "red",
}


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """Print a table whose first `left` columns are text, and the rest numbers."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for number, name in enumerate(header):
        table.add_column(
            Text(without_controls(name)),
            justify="left" if number < left else "right",
            overflow="fold",
        )
    for row in rows:
        table.add_row(
            *(
                Text(without_controls(cell), _TONES.get(cell.split("\n")[0].partition(" ")[0], ""))
                for cell in row
            )
        )
    # In a file or a pipe there is no width to wrap to.
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def print_verdicts(summary: "Summary") -> None:
    """Print each task's scores and verdicts, or an overview of many, and the notes on them."""
    from outrange.verdicts.summary import by_task, has_overview

    tasks = by_task(summary.groups)
    if has_overview(len(tasks)):
        _print_overview(summary, len(tasks))
        _print_challenges(summary.groups)
        _print_notes(summary.groups)
    else:
        for groups in tasks.values():
            _print_task(groups)
    _print_paper_scores(summary.groups)
    print()
    # Variants of one model often share their note, which is then given once.
    for note, model in {g.built_in: g.model for g in reversed(summary.groups)}.items():
        if note:
            _say(f"Built into {model}: {note}")
    for warning in summary.warnings:
        _say(f"Note: {warning}")


def _say(line: str, gap: bool = False) -> None:
    print(f"\n{printable(line)}" if gap else printable(line))


def _print_challenges(groups: Sequence["GroupSummary"]) -> None:
    """Say, in an overview, what the search found where the tests had found no fault."""
    from outrange.report.wording import explain_challenge

    passed = [g for g in groups if g.verdict in (Verdict.GENERALIZES, Verdict.BRITTLE)]
    for group in passed[:MAX_ROWS]:
        if found := explain_challenge(group):
            _say(f"{group.model} on {group.task} {found}.")


def _print_notes(groups: Sequence["GroupSummary"]) -> None:
    from outrange.verdicts.notes import merged_notes

    for note in merged_notes(groups):
        _say(f"Note: {note}")


def _print_paper_scores(groups: Sequence["GroupSummary"]) -> None:
    from outrange.verdicts.paper_scores import paper_tables

    for heading, (header, rows) in paper_tables(groups).items():
        _say(f"{heading}, in %", gap=True)
        print_table(header, ([*map(printable, row)] for row in rows[:MAX_ROWS]), left=2)
        if len(rows) > MAX_ROWS:
            _say(f"The report has {len(rows) - MAX_ROWS} more rows.")


def _counted(verdicts: Mapping[Verdict, int]) -> str:
    return ", ".join(f"{n} {verdict}" for verdict, n in verdicts.items())


def _print_overview(summary: "Summary", tasks: int) -> None:
    from outrange.report.featured import MAX_WITH_TABLES
    from outrange.report.wording import explain_causes, explain_cost
    from outrange.verdicts.cohorts import shared_splits, with_outside
    from outrange.verdicts.summary import MAX_MODELS

    groups, cohorts, splits = summary.groups, summary.across_tasks, shared_splits(summary.groups)
    headlines = dict.fromkeys(metric_name(group.headline) for group in groups)
    _say(f"{tasks} tasks: {' or '.join(headlines)} {_BRACKETS}", gap=True)
    has_table = tasks <= MAX_WITH_TABLES and len(groups) <= MAX_ROWS
    if has_table:
        _print_every_task(list(map(with_outside, groups)), splits)
    elif len(cohorts) > MAX_MODELS:
        _print_means({cohort.label: cohort for cohort in cohorts[:MAX_ROWS]}, splits)
        _print_rest(len(cohorts), groups)
        return
    for cohort in cohorts:
        _say(f"{cohort.label}: {_counted(cohort.verdicts)}", gap=True)
        _say(explain_cost([group for group in groups if group.model == cohort.model]))
        if not has_table:
            depths = {f"depth {depth}": own for depth, own in cohort.by_depth.items()}
            _print_means(depths | {"all": cohort}, splits)
        if cohort.outside_causes:
            _say(f"Wrong outside the range: {explain_causes(cohort.outside_causes)}")


def _print_rest(models: int, groups: Sequence["GroupSummary"]) -> None:
    from outrange.verdicts.summary import count_verdicts

    if models > MAX_ROWS:
        counts = _counted(count_verdicts(groups))
        _say(f"The report has {models - MAX_ROWS} more models. In all: {counts}.")


def _print_task(groups: Sequence["GroupSummary"]) -> None:
    from outrange.report.wording import explain_causes, explain_challenge, explain_reach
    from outrange.verdicts.summary import splits_of

    splits, shown = splits_of(groups), groups[:MAX_ROWS]
    _say(f"{groups[0].task}: {metric_name(groups[0].headline)} {_BRACKETS}", gap=True)
    doubled = any(group.max_steps for group in groups)
    rows = [
        [
            *(printable(group.model), _verdict(group), *_scores(group, splits, group.headline)),
            f"{count(group.parameters)}\n{count(group.examples_seen)}"
            + (f"\n{count(group.examples_needed)}" if doubled else ""),
            duration(group.train_seconds),
        ]
        for group in shown
    ]
    cost = "parameters\nexamples" + ("\nneeded to fit" if doubled else "")
    print_table(["model", "verdict", *splits, cost, "time"], rows, left=2)
    _print_rest(len(groups), groups)
    for group in shown:
        if group.fails_at is not None:
            _say(f"{group.model} {explain_reach(group)}.")
        if found := explain_challenge(group):
            _say(f"{group.model} {found}.")
    _print_notes(groups)
    if groups[0].families:
        _print_families(groups[0])
    for group in filter(lambda group: group.main_cause, shown):
        _say(f"Wrong outside the range, for {group.model}: {explain_causes(group.outside_causes)}")


def _print_families(group: "GroupSummary") -> None:
    """Print one model's errors by family. The page has every model's."""
    from outrange.verdicts.splits import ERROR, least_error

    def cell(split: "FamilySplit | None") -> str:
        if split is None:
            return percent(None)
        baseline = least_error(split.baselines)
        return f"{score(split.metrics[ERROR], ERROR)}\n[{score(baseline, ERROR)}]"

    _say(f"{group.model}: squared error by family, with the better baseline's in brackets", True)
    rows = [
        [name, family.verdict or "none", *map(cell, map(family.splits.get, group.splits))]
        for name, family in group.families.items()
    ]
    print_table(["family", "verdict", *group.splits], rows, left=2)


def _print_every_task(groups: Sequence["GroupSummary"], splits: Sequence[str]) -> None:
    """Print each group on two lines, so that five splits fit in 80 columns."""
    rows = []
    for group in groups:
        agreeing = f" {group.verdict_count}/{len(group.seeds)}" if len(group.seeds) > 1 else ""
        needed = group.examples_needed and f"fit in {count(group.examples_needed)}"
        below = [group.main_cause, group.reach, group.apart_verdict, needed or ""]
        verdict = "\n".join([group.verdict + agreeing, *filter(None, below)])
        scores = _scores(group, splits, group.headline)
        rows.append([f"{printable(group.task)}\n  {printable(group.model)}", verdict, *scores])
    cause = "\nmain cause" if any(group.main_cause for group in groups) else ""
    print_table(["task\n  model", f"verdict{cause}", *splits], rows, left=2)


def _print_means(parts: Mapping[str, "Pooled"], splits: Sequence[str]) -> None:
    rows = [
        [
            *(printable(name), count(own.tasks), count(own.verdicts.get(Verdict.GENERALIZES, 0))),
            *_scores(own, splits, "headline"),
        ]
        for name, own in parts.items()
    ]
    print_table(["mean over", "tasks", "generalize", *splits], rows)


def _verdict(group: "GroupSummary") -> str:
    agreeing = seed_count(group.verdict_count, len(group.seeds))
    return "\n".join(filter(None, [group.verdict, agreeing, group.reach, group.apart_verdict]))


def _scores(of: "GroupSummary | Pooled", splits: Sequence[str], metric: str) -> list[str]:
    return [
        f"{percent(of.splits[split][metric])}\n[{percent(of.baselines[split][metric])}]"
        if split in of.splits
        else percent(None)
        for split in splits
    ]
