"""Results as booktabs tables for a paper."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from os import PathLike

from outrange.core.formatting import count, duration, metric_heading, score, score_range, seed_count
from outrange.report.choice import Choice, Metric, Names, choose
from outrange.report.selection import has_overview
from outrange.report.tables.tabular import PACKAGES, Block, Row, table
from outrange.verdicts.cohorts import cohorts_of, tasks_lacking_scores
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.splits import Scores
from outrange.verdicts.summary import GroupSummary, by_task


def latex_table(
    *folders: str | PathLike[str],
    tasks: Names | None = None,
    models: Names | None = None,
    splits: Names | None = None,
    metric: Metric | None = None,
    cost: bool = True,
    standalone: bool = False,
) -> str:
    """Each model's means with their intervals, the best baselines and the verdicts, as LaTeX.

    By default it is what results.tex holds: each task's headline metric on every split. `tasks`,
    `models` and `splits` are each a list of what to show, in that order, or a dict that also gives
    the names to show. `cost` adds parameters, examples seen and time. `standalone` gives a whole
    document. Nothing is written.
    """
    text = results_tex(choose(folders, tasks, models, splits, metric), cost)
    if standalone:
        opening = f"\\documentclass{{article}}\n{PACKAGES}\n\\begin{{document}}\n"
        return f"{opening}{text}\\end{{document}}\n"
    return text


def results_tex(choice: Choice, cost: bool = True) -> str:
    """Tasks share a table where they have the same metric and splits."""
    alike: dict[tuple[str, tuple[str, ...]], list[tuple[StoredGroup, GroupSummary]]] = {}
    for kept, group in zip(choice.stored, choice.groups, strict=True):
        columns = tuple(choice.of_splits(kept.task.cells))
        if columns or not choice.splits:
            alike.setdefault((choice.metric or group.headline, columns), []).append((kept, group))
    tables = []
    for (name, columns), members in alike.items():
        own = [group for _, group in members]
        if has_overview(len(by_task(own))):
            tables.append(_means_table([kept for kept, _ in members], own, name, columns, choice))
        tables.append(_groups_table(own, name, columns, cost, choice))
    return "\n".join([f"% Written by outrange. It needs {PACKAGES}", *tables])


def _groups_table(
    groups: Sequence[GroupSummary], metric: str, splits: Sequence[str], cost: bool, choice: Choice
) -> str:
    tasks, models = by_task(groups), {group.model for group in groups}
    # One model on many tasks needs no heading for each task.
    by_model = len(tasks) == 1 or len(models) > 1
    blocks = [
        Block(
            task if by_model and len(tasks) > 1 else "",
            list(_task_rows(own, metric, splits, by_model, cost)),
        )
        for task, own in tasks.items()
    ]
    subject = f"{len(tasks)} tasks" if len(tasks) > 1 else groups[0].task
    caption = f"{subject if by_model else f'{groups[0].model} on {subject}'}: "
    caption += f"{_heading(metric, choice)}. "
    if any(len(group.seeds) > 1 for group in groups):
        caption += "Means over seeds, with 95% intervals over seeds and examples."
    else:
        caption += "One seed each, with 95% intervals over examples."
    if cost:
        caption += " Under each name: parameters / examples seen / time for one seed."
    if any(group.headline != metric for group in groups):
        caption += " Verdicts rest on the headline metric."
    if any(split in group.uninformative for group in groups for split in splits):
        caption += " † The split cannot count, so it is left out of the verdict."
    return table(
        ["model" if by_model else "task", *_columns(splits, choice), "verdict"], blocks, caption
    )


def _heading(metric: str, choice: Choice) -> str:
    return choice.metrics.get(metric) or metric_heading(metric)


def _columns(splits: Sequence[str], choice: Choice) -> list[str]:
    return [choice.splits.get(split, split) for split in splits]


def _task_rows(
    groups: Sequence[GroupSummary], metric: str, splits: Sequence[str], by_model: bool, cost: bool
) -> Iterator[Row]:
    # Models with other seeds were tested on other examples, and have their own baseline.
    for trivial, same in groupby(groups, lambda group: _scores(group.baselines, metric, splits)):
        for group in same:
            label = [group.model if by_model else group.task, *(_cost(group) if cost else [])]
            yield [label, *(_mean(group, metric, split) for split in splits), _verdict(group)]
        yield [["best baseline"], *trivial, [""]]


def _scores(by_split: dict[str, Scores], metric: str, splits: Sequence[str]) -> Row:
    return [[score(by_split.get(split, {}).get(metric), metric)] for split in splits]


def _mean(group: GroupSummary, metric: str, split: str) -> list[str]:
    mean = score(group.splits.get(split, {}).get(metric), metric)
    lines = [f"{mean}†" if split in group.uninformative else mean]
    if interval := group.intervals.get(split, {}).get(metric):
        lines.append(score_range(interval, metric))
    if 0 < (scored := sum(split in run.splits for run in group.runs)) < len(group.runs):
        lines.append(f"{scored} of {len(group.runs)}")
    return lines


def _verdict(group: GroupSummary) -> list[str]:
    agreeing = seed_count(group.verdict_count, len(group.seeds)) if len(group.seeds) > 1 else ""
    return list(filter(None, [group.verdict, agreeing, group.reach, group.apart_verdict]))


def _cost(group: GroupSummary) -> list[str]:
    if group.parameters is None:
        return []
    parts = count(group.parameters), count(group.examples_seen), duration(group.train_seconds)
    return [" / ".join(parts)]


def _means_table(
    stored: Sequence[StoredGroup],
    groups: Sequence[GroupSummary],
    metric: str,
    splits: Sequence[str],
    choice: Choice,
) -> str:
    rows: list[Row] = []
    cohorts = [cohort.summarize() for cohort in cohorts_of(stored, groups)]
    for trivial, same in groupby(cohorts, lambda cohort: _scores(cohort.baselines, metric, splits)):
        for cohort in same:
            verdicts = [f"{n} {verdict}" for verdict, n in cohort.verdicts.items()]
            rows.append([[cohort.label], *_scores(cohort.splits, metric, splits), verdicts])
        rows.append([["best baseline"], *trivial, [""]])
    counted = {group.task for group in groups if group.splits} - {*tasks_lacking_scores(groups)}
    caption = (
        f"Means over {len(counted)} tasks: {_heading(metric, choice)}. "
        "Every task weighs the same, whatever its verdict."
    )
    return table(["model", *_columns(splits, choice), "verdicts"], [Block("", rows)], caption)
