"""Gives the report's figures as matplotlib's, for what a paper wants to show."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from os import PathLike
from typing import Protocol

from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import EngFormatter

from outrange.core.errors import InputError
from outrange.core.metrics import is_share
from outrange.report.figures.canvas import Figure, Sheet, named, styled, wrap
from outrange.report.figures.gallery import overview_sheets, sheets_of_all, sheets_of_each
from outrange.report.figures.looks import SHEET, Scheme
from outrange.report.paper_subset import Choice, Metric, Names, choose
from outrange.report.pictures import OVERVIEW_STEM, stem_of
from outrange.report.wording import MARKS
from outrange.verdicts.cohorts import cohorts_of
from outrange.verdicts.findings import Verdict
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.summary import GroupSummary, by_task

MAX_GROUPS = 400


def figures(
    *folders: str | PathLike[str],
    tasks: Names | None = None,
    models: Names | None = None,
    splits: Names | None = None,
    metric: Metric | None = None,
) -> dict[str, Figure]:
    """Draw every figure of study folders, and give each by a name such as `1-parity-length`.

    `tasks`, `models` and `splits` are each a list of what to show, in that order, or a dict that
    also gives the names to show. `metric` replaces the headline metric. Nothing is written.
    """
    choice = choose(folders, tasks, models, splits, metric)
    if len(choice.groups) > MAX_GROUPS:
        raise InputError(
            f"that is {len(choice.groups):,} pairs of a task and a model, and figures are drawn "
            f"for up to {MAX_GROUPS}. Choose some with `tasks` and `models`."
        )
    pairs = [_narrowed(choice, *pair) for pair in zip(choice.stored, choice.groups, strict=True)]
    scheme = Scheme((group.model for group in choice.groups), choice.splits, choice.metrics)
    with styled():
        return {
            name: figure
            for stem, sheets in _sheets(pairs, scheme)
            for name, _, figure in named(sheets, stem)
        }


def _sheets(
    pairs: list[tuple[StoredGroup, GroupSummary]], scheme: Scheme
) -> Iterator[tuple[str, Iterator[Sheet]]]:
    stored, groups = [kept for kept, _ in pairs], [group for _, group in pairs]
    yield OVERVIEW_STEM, iter([("grid", 1, draw_grid(groups))])
    if len(tasks := by_task(groups)) > 1:
        yield OVERVIEW_STEM, overview_sheets(cohorts_of(stored, groups), scheme)
    for number, (task, summaries) in enumerate(tasks.items(), 1):
        own = [group for group in stored if group.task.label == task]
        together = sheets_of_all(own, summaries, len(own) > SHEET, scheme)
        yield stem_of(number, task), chain(together, sheets_of_each(own, summaries, False, scheme))


def _narrowed(
    choice: Choice, stored: StoredGroup, group: GroupSummary
) -> tuple[StoredGroup, GroupSummary]:
    """Keep the chosen splits alone, and put the chosen metric in the headline's place."""
    task, metric = stored.task, choice.metric or group.headline
    if choice.metric:
        if not is_share(metric) or any(metric not in own for own in group.splits.values()):
            raise InputError(
                f"{metric!r} cannot be drawn for {group.task}: figures show a share that the "
                "task has on every split. Choose another metric, or leave that task out."
            )
        task = task.model_copy(update={"headline": metric, "length_metrics": [metric]})
    runs = [replace(run, tests=choice.of_splits(run.tests)) for run in stored.runs]
    kept = {"splits": choice.of_splits(group.splits), "causes": choice.of_splits(group.causes)}
    return replace(stored, task=task, runs=runs), group.model_copy(
        update={"headline": metric, **kept}
    )


class Cell(Protocol):
    """What the grid shows of one model on one task."""

    @property
    def task(self) -> str: ...
    @property
    def model(self) -> str: ...
    @property
    def verdict(self) -> Verdict: ...
    @property
    def holds_to(self) -> int | None: ...
    @property
    def examples_needed(self) -> int | None: ...


def draw_grid(groups: Sequence[Cell]) -> Figure:
    """Draw every verdict at once, as the grid that opens the page has them."""
    tasks = list(dict.fromkeys(group.task for group in groups))
    models = list(dict.fromkeys(group.model for group in groups))
    has_needs = any(group.examples_needed for group in groups)
    size = max(4.5, 2.4 + 0.42 * len(models)), 2.2 + (0.48 if has_needs else 0.36) * len(tasks)
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.add_subplot()
    for group in groups:
        x, y, mark = models.index(group.model), tasks.index(group.task), MARKS[group.verdict]
        axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=mark.wash, edgecolor="white"))
        text = mark.sign if group.holds_to is None else f"{mark.sign}\n{group.holds_to:,}"
        write = partial(axes.text, x, color=mark.ink, ha="center", va="center")
        write(y - 0.13 * has_needs, text, size=8, linespacing=1)
        if group.examples_needed:
            write(y + 0.33, EngFormatter(sep="")(group.examples_needed), size=6.5, style="italic")
    axes.set(xlim=(-0.5, len(models) - 0.5), ylim=(len(tasks) - 0.5, -0.5))
    axes.xaxis.tick_top()
    names = [wrap(model, 40) for model in models]
    axes.set_xticks(range(len(models)), names, rotation=45, ha="left", rotation_mode="anchor")
    axes.set_yticks(range(len(tasks)), list(map(wrap, tasks)))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    has_reach = any(group.holds_to is not None for group in groups)
    keys = ["A number is the length that the model holds to."] * has_reach
    axes.set_xlabel("\n".join(keys + ["In italics are the examples that it needed."] * has_needs))
    found = {group.verdict for group in groups}
    handles = [
        Patch(color=mark.wash, label=f"{mark.sign} {verdict}")
        for verdict, mark in MARKS.items()
        if verdict in found
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=int(size[0] / 1.5))
    return figure
