"""Sets results as booktabs tables for a paper."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import isfinite, isnan
from os import PathLike
from statistics import stdev

from outrange.core.escaping import for_latex
from outrange.core.formatting import count, duration, metric_heading, score, score_range, seed_count
from outrange.core.metrics import lower_is_better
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


@dataclass(frozen=True)
class _Style:
    cost: bool = True
    bold: bool = False
    plain: bool = False


class _Bold(str):
    """A line of a cell that is set in bold."""


def latex_table(
    *folders: str | PathLike[str],
    tasks: Names | None = None,
    models: Names | None = None,
    splits: Names | None = None,
    metric: Metric | None = None,
    cost: bool = True,
    standalone: bool = False,
    bold: bool = False,
    plain: bool = False,
) -> str:
    """Set the means, intervals, best baselines and verdicts of study folders as LaTeX tables.

    By default it is what results.tex holds: each task's headline metric on every split. `tasks`,
    `models` and `splits` are each a list of what to show, in that order, or a dict that also gives
    the names to show. `cost` adds parameters, examples seen and time. `standalone` gives a whole
    document. `bold` marks each task's best mean on each split. `plain` gives cells of one line,
    with the mean ± the standard deviation over seeds, and no cost. Nothing is written.
    """
    style = _Style(cost and not plain, bold, plain)
    text = results_tex(choose(folders, tasks, models, splits, metric), style)
    if standalone:
        opening = f"\\documentclass{{article}}\n{_PACKAGES}\n\\begin{{document}}\n"
        return f"{opening}{text}\\end{{document}}\n"
    return text


def results_tex(choice: Choice, style: _Style | None = None) -> str:
    """Write results.tex. Tasks share a table where they have the same metric and splits."""
    style = style or _Style()
    alike: dict[tuple[str, tuple[str, ...]], list[tuple[StoredGroup, GroupSummary]]] = {}
    for kept, group in zip(choice.stored, choice.groups, strict=True):
        columns = tuple(choice.of_splits(kept.task.cells))
        if columns or not choice.splits:
            alike.setdefault((choice.metric or group.headline, columns), []).append((kept, group))
    tables = []
    for (name, columns), members in alike.items():
        stored, own = [kept for kept, _ in members], [group for _, group in members]
        lower = {s.task.label: lower_is_better(name, s.task.lower_is_better) for s in stored}
        if has_overview(len(by_task(own))):
            tables.append(_means_table(stored, own, name, columns, choice, style.plain))
        tables.append(_groups_table(own, name, columns, style, choice, lower))
    return "\n".join([f"% Written by outrange. It needs {_PACKAGES}", *tables])


def _groups_table(
    groups: Sequence[GroupSummary],
    metric: str,
    splits: Sequence[str],
    style: _Style,
    choice: Choice,
    lower: dict[str, bool],
) -> str:
    """`lower` says for each task whether the metric's best value is its lowest."""
    tasks, models = by_task(groups), {group.model for group in groups}
    # One model on many tasks needs no heading for each task.
    by_model = len(tasks) == 1 or len(models) > 1
    blocks = [
        _Block(
            task if by_model and len(tasks) > 1 else "",
            list(_task_rows(own, metric, splits, by_model, style, lower[task])),
        )
        for task, own in tasks.items()
    ]
    subject = f"{len(tasks)} tasks" if len(tasks) > 1 else groups[0].task
    caption = f"{subject if by_model else f'{groups[0].model} on {subject}'}: "
    caption += f"{_heading(metric, choice)}. "
    has_seeds = any(len(group.seeds) > 1 for group in groups)
    if style.plain:
        caption += "Mean ± standard deviation over seeds." if has_seeds else "One seed each."
    elif has_seeds:
        caption += "Means over seeds, with 95% intervals over seeds and examples."
    else:
        caption += "One seed each, with 95% intervals over examples."
    if style.bold and len(models) > 1:
        caption += " The best mean of the models is bold, which is no test of a difference."
    if style.cost:
        caption += " Under each name: parameters / examples seen / time for one seed."
    if any(group.headline != metric for group in groups):
        caption += " Verdicts rest on the headline metric."
    if any(split in group.uninformative for group in groups for split in splits):
        caption += " † The split cannot count, so it is left out of the verdict."
    return _table(
        ["model" if by_model else "task", *_columns(splits, choice), "verdict"],
        blocks,
        caption,
        style.plain,
    )


def _heading(metric: str, choice: Choice) -> str:
    return choice.metrics.get(metric) or metric_heading(metric)


def _columns(splits: Sequence[str], choice: Choice) -> list[str]:
    return [choice.splits.get(split, split) for split in splits]


def _task_rows(
    groups: Sequence[GroupSummary],
    metric: str,
    splits: Sequence[str],
    by_model: bool,
    style: _Style,
    lower: bool,
) -> Iterator[_Row]:
    best = {split: _best(groups, metric, split, lower) if style.bold else "" for split in splits}
    # Models with other seeds were tested on other examples, and have their own baseline.
    for trivial, same in groupby(groups, lambda group: _scores(group.baselines, metric, splits)):
        for group in same:
            label = [group.model if by_model else group.task, *(_cost(group) if style.cost else [])]
            means = (_mean(group, metric, split, style.plain, best[split]) for split in splits)
            yield [label, *means, _verdict(group, style.plain)]
        yield [["best baseline"], *trivial, [""]]


def _scores(by_split: dict[str, Scores], metric: str, splits: Sequence[str]) -> _Row:
    return [[score(by_split.get(split, {}).get(metric), metric)] for split in splits]


def _best(groups: Sequence[GroupSummary], metric: str, split: str, lower: bool) -> str:
    """Give the best mean as it is printed, so that all that look equal to it are bold."""
    means = (group.splits.get(split, {}).get(metric) for group in groups)
    known = [mean for mean in means if mean is not None and not isnan(mean)]
    return score((min if lower else max)(known), metric) if len(known) > 1 else ""


def _mean(group: GroupSummary, metric: str, split: str, plain: bool, best: str) -> list[str]:
    text = mean = score(group.splits.get(split, {}).get(metric), metric)
    seeds = [
        value for run in group.runs if (value := run.splits.get(split, {}).get(metric)) is not None
    ]
    if plain and len(seeds) > 1 and all(map(isfinite, seeds)):
        text += f" ± {score(stdev(seeds), metric)}"
    text += "†" if split in group.uninformative else ""
    lines = [_Bold(text) if mean == best else text]
    if not plain and (interval := group.intervals.get(split, {}).get(metric)):
        lines.append(score_range(interval, metric))
    if 0 < (scored := sum(split in run.splits for run in group.runs)) < len(group.runs):
        lines.append(f"{scored} of {len(group.runs)}")
    return lines


def _verdict(group: GroupSummary, plain: bool) -> list[str]:
    agreeing = seed_count(group.verdict_count, len(group.seeds)) if len(group.seeds) > 1 else ""
    reach = "" if plain else group.reach
    return list(filter(None, [group.verdict, agreeing, reach, group.apart_verdict]))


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
    plain: bool,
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
    return _table(
        ["model", *_columns(splits, choice), "verdicts"], [_Block("", rows)], caption, plain
    )


def _table(header: Sequence[str], blocks: Sequence[_Block], caption: str, plain: bool) -> str:
    """Set plain text as a table that fits the line, and breaks across pages if it is long.

    The first and the last column are text. The first takes the width that the others leave.
    With `plain`, each cell has one line, and each column is as wide as its cells.
    """
    if plain:
        blocks = [_Block(b.heading, [list(map(_one_line, row)) for row in b.rows]) for b in blocks]
    rows = [[[name] for name in header], *(row for block in blocks for row in block.rows)]
    widths, title = _widths(rows), rf"\caption{{{for_latex(caption)}}}"
    columns = f"@{{}}l{'r' * (len(header) - 2)}l@{{}}" if plain else _column_formats(widths)
    head = [r"\toprule", _row(rows[0]) + r" \\", r"\midrule"]
    is_long = len(rows) + sum(bool(block.heading) for block in blocks) > MAX_ROWS_IN_FLOAT
    body = "\n\\addlinespace\n".join(_block(block, len(header), is_long, plain) for block in blocks)
    size = r"\small\setlength{\tabcolsep}{0.4em}" + ("" if plain else "\n" + _first_width(widths))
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


def _one_line(cell: list[str]) -> list[str]:
    if len(cell) < 2:
        return cell
    text = f"{cell[0]} ({', '.join(cell[1:])})"
    return [_Bold(text) if isinstance(cell[0], _Bold) else text]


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


def _block(block: _Block, columns: int, is_long: bool, plain: bool) -> str:
    lines = [_row(row) + r" \\" for row in block.rows]
    if is_long and len(lines) > 1:
        lines[-2] += "*"  # a page does not begin with a baseline
    if block.heading:
        text = rf"\bfseries {for_latex(block.heading)}"
        column = "l" if plain else r"p{\linewidth}"
        heading = rf"\multicolumn{{{columns}}}{{@{{}}{column}@{{}}}}{{{text}}} \\"
        lines.insert(0, f"{heading}*" if is_long else heading)
    return "\n".join(lines)


def _row(row: _Row) -> str:
    return " & ".join(map(_cell, row))


def _cell(lines: Sequence[str]) -> str:
    first, *rest = map(for_latex, lines)
    if isinstance(lines[0], _Bold):
        first = rf"\textbf{{{first}}}"
    return r" \par ".join([first, *(rf"\scriptsize {line}" for line in rest)])
