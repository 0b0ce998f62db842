"""Sets results as booktabs tables for a paper."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from os import PathLike

from outrange.core.escaping import for_latex
from outrange.core.formatting import count, duration, metric_heading, score, score_range, seed_count
from outrange.report.paper_subset import Choice, Metric, Names, choose
from outrange.verdicts.cohorts import cohorts_of, tasks_lacking_scores
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.splits import Scores
from outrange.verdicts.summary import GroupSummary, by_task, has_overview

_PACKAGES = r"\usepackage{array, booktabs, longtable}"
MAX_ROWS_IN_FLOAT = 16
_EM_PER_CHARACTER = 0.5

_Row = list[list[str]]
"""Each cell's lines. Those after the first are set small."""


@dataclass(frozen=True)
class _Block:
    heading: str
    rows: list[_Row]


def latex_table(
    *folders: str | PathLike[str],
    tasks: Names | None = None,
    models: Names | None = None,
    splits: Names | None = None,
    metric: Metric | None = None,
    cost: bool = True,
    standalone: bool = False,
) -> str:
    """Set the means, intervals, best baselines and verdicts of study folders as LaTeX tables.

    By default it is what results.tex holds: each task's headline metric on every split. `tasks`,
    `models` and `splits` are each a list of what to show, in that order, or a dict that also gives
    the names to show. `cost` adds parameters, examples seen and time. `standalone` gives a whole
    document. Nothing is written.
    """
    text = results_tex(choose(folders, tasks, models, splits, metric), cost)
    if standalone:
        opening = f"\\documentclass{{article}}\n{_PACKAGES}\n\\begin{{document}}\n"
        return f"{opening}{text}\\end{{document}}\n"
    return text


def results_tex(choice: Choice, cost: bool = True) -> str:
    """Write results.tex. Tasks share a table where they have the same metric and splits."""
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
    return "\n".join([f"% Written by outrange. It needs {_PACKAGES}", *tables])


def _groups_table(
    groups: Sequence[GroupSummary], metric: str, splits: Sequence[str], cost: bool, choice: Choice
) -> str:
    tasks, models = by_task(groups), {group.model for group in groups}
    # One model on many tasks needs no heading for each task.
    by_model = len(tasks) == 1 or len(models) > 1
    blocks = [
        _Block(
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
    return _table(
        ["model" if by_model else "task", *_columns(splits, choice), "verdict"], blocks, caption
    )


def _heading(metric: str, choice: Choice) -> str:
    return choice.metrics.get(metric) or metric_heading(metric)


def _columns(splits: Sequence[str], choice: Choice) -> list[str]:
    return [choice.splits.get(split, split) for split in splits]


def _task_rows(
    groups: Sequence[GroupSummary], metric: str, splits: Sequence[str], by_model: bool, cost: bool
) -> Iterator[_Row]:
    # Models with other seeds were tested on other examples, and have their own baseline.
    for trivial, same in groupby(groups, lambda group: _scores(group.baselines, metric, splits)):
        for group in same:
            label = [group.model if by_model else group.task, *(_cost(group) if cost else [])]
            yield [label, *(_mean(group, metric, split) for split in splits), _verdict(group)]
        yield [["best baseline"], *trivial, [""]]


def _scores(by_split: dict[str, Scores], metric: str, splits: Sequence[str]) -> _Row:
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
    rows: list[_Row] = []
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
    return _table(["model", *_columns(splits, choice), "verdicts"], [_Block("", rows)], caption)


def _table(header: Sequence[str], blocks: Sequence[_Block], caption: str) -> str:
    """Set plain text as a table that fits the line, and breaks across pages if it is long.

    The first and the last column are text. The first takes the width that the others leave.
    """
    rows = [[[name] for name in header], *(row for block in blocks for row in block.rows)]
    widths, title = _widths(rows), rf"\caption{{{for_latex(caption)}}}"
    columns = _column_formats(widths)
    head = [r"\toprule", _row(rows[0]) + r" \\", r"\midrule"]
    is_long = len(rows) + sum(bool(block.heading) for block in blocks) > MAX_ROWS_IN_FLOAT
    body = "\n\\addlinespace\n".join(_block(block, len(header), is_long) for block in blocks)
    size = r"\small\setlength{\tabcolsep}{0.4em}" + "\n" + _first_width(widths)
    if is_long:
        lines = [
            rf"\begingroup\setlength{{\LTcapwidth}}{{\linewidth}}{size}",
            *(rf"\begin{{longtable}}{{{columns}}}", rf"{title} \\", *head, r"\endfirsthead"),
            *(*head, r"\endhead", r"\bottomrule", r"\endfoot"),
            *(body, r"\end{longtable}", r"\endgroup"),
        ]
    else:
        lines = [
            *(r"\begin{table}[htbp]", rf"\centering{size}", title, r"\smallskip"),
            *(rf"\begin{{tabular}}{{{columns}}}", *head, body, r"\bottomrule"),
            *(r"\end{tabular}", r"\end{table}"),
        ]
    return "\n".join(lines) + "\n"


def _widths(rows: Sequence[_Row]) -> list[float]:
    """Give the widths in em of all columns but the first."""
    _, *columns = zip(*rows, strict=True)
    return [round(0.3 + _EM_PER_CHARACTER * max(map(_characters, cells)), 1) for cells in columns]


def _first_width(widths: Sequence[float]) -> str:
    """Where many splits leave no room, the table grows past the line and stays readable."""
    taken = sum(widths) + 0.8 * len(widths) + 0.6
    rest = rf"\the\dimexpr\linewidth-{taken:.1f}em\relax"
    return rf"\edef\firstcolumn{{\ifdim\linewidth>{taken + 7:.1f}em {rest}\else 7em\fi}}"


def _column_formats(widths: Sequence[float]) -> str:
    *numbers, last = widths
    left, right = (rf">{{\ragged{side}\arraybackslash}}" for side in ("right", "left"))
    return "\n  ".join(
        [
            rf"@{{}}{left}p{{\firstcolumn}}",
            *(f"{right}p{{{width}em}}" for width in numbers),
            rf"@{{\hspace{{1.4em}}}}{left}p{{{last}em}}@{{}}",
        ]
    )


def _characters(cell: Sequence[str]) -> float:
    return max(len(line) * (0.85 if number else 1) for number, line in enumerate(cell))


def _block(block: _Block, columns: int, is_long: bool) -> str:
    lines = [_row(row) + r" \\" for row in block.rows]
    if is_long and len(lines) > 1:
        lines[-2] += "*"  # a page does not begin with a baseline
    if block.heading:
        text = rf"\bfseries {for_latex(block.heading)}"
        heading = rf"\multicolumn{{{columns}}}{{@{{}}p{{\linewidth}}@{{}}}}{{{text}}} \\"
        lines.insert(0, f"{heading}*" if is_long else heading)
    return "\n".join(lines)


def _row(row: _Row) -> str:
    return " & ".join(map(_cell, row))


def _cell(lines: Sequence[str]) -> str:
    first, *rest = map(for_latex, lines)
    return r" \par ".join([first, *(rf"\scriptsize {line}" for line in rest)])
