"""Figures of the headline score against a split, a coordinate, a grid's value or the state size."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, NullFormatter
from numpy.typing import ArrayLike

from outrange.report.figures.canvas import MANY, SHADE, Figure, baseline_handle, fade, panels, wrap
from outrange.report.figures.looks import SHEET, Scheme
from outrange.report.wording import MARKS
from outrange.verdicts.findings import Verdict
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.summary import GroupSummary, splits_of

MAX_BARS = 80
"""More would be too thin to read, and become lines."""
MAX_TICKS = 30  # in all panels together
_MARKERS = {
    Verdict.GENERALIZES: "o",
    Verdict.BRITTLE: "p",
    Verdict.PARTIAL: "s",
    Verdict.MEMORIZED: "v",
    Verdict.UNSTABLE: "D",
}

_Line = Sequence[tuple[float, GroupSummary]]
"""Groups that a line joins, each with its place on the x axis, from left to right."""


def draw_bars(groups: Sequence[GroupSummary], scheme: Scheme) -> Figure | None:
    """Draw the score on each split: the mean, every seed, the interval and the baseline."""
    splits, metric = splits_of(groups), groups[0].headline
    if not splits:
        return None
    figure, axes = _one_panel(groups[0].task, metric, len(groups), scheme)
    width = min(0.8 / len(groups), 0.4)
    colors = [scheme.model(group.model).color for group in groups]
    for group, color, shift in zip(groups, colors, _side_by_side(len(groups), width), strict=True):
        for split, metrics in group.splits.items():
            x = splits.index(split) + shift
            axes.bar(x, 100 * metrics[metric], 0.9 * width, color=color)
            if interval := group.intervals[split][metric]:
                axes.vlines(x, *(100 * np.array(interval)), color="#333333", linewidth=0.8)
            seeds = _seed_scores(group, split, metric)
            spread = np.linspace(-0.35, 0.35, len(seeds) + 2)[1:-1] * width
            _plot_seeds(axes, x + spread, seeds, len(seeds), "ko", ms=3.5, mfc="white", mew=0.7)
            baseline = 100 * group.baselines[split][metric]
            axes.hlines(baseline, x - width / 2, x + width / 2, "black", "dashed", linewidth=1)
    axes.set_xticks(range(len(splits)), scheme.split_names(splits))
    handles: list[Artist] = [Patch(color=color) for color in colors]
    handles.append(Line2D([], [], color="black", linestyle="dashed", linewidth=1))
    handles.append(Line2D([], [], color="black", marker="o", mfc="white", ms=3.5, linestyle=""))
    labels = [*(wrap(group.model) for group in groups), "best baseline", "one seed"]
    figure.legend(handles, labels, loc="outside lower center", ncols=4 if len(groups) < 3 else 3)
    return figure


def draw_profile(groups: Sequence[StoredGroup], scheme: Scheme) -> Figure | None:
    """Draw the score over one coordinate, such as the period, with the training range shaded."""
    task = groups[0].task
    if len(task.axes) != 1 or not any(run.tests for group in groups for run in group.runs):
        return None
    ((coordinate, label),) = task.axes.items()
    figure, axes = _one_panel(task.label, task.headline, len(groups), scheme)
    for (place,) in task.cells["id"]:
        axes.axvspan(place - 0.5, place + 0.5, color=SHADE, linewidth=0)
    places = {place for cells in task.cells.values() for place in cells}
    as_bars, width = len(places) * len(groups) <= MAX_BARS, 0.8 / len(groups)
    colors = [scheme.model(group.model).color for group in groups]
    for group, color, shift in zip(groups, colors, _side_by_side(len(groups), width), strict=True):
        if group.first_tested is None:
            continue
        table = 100 * group.means_by(coordinate, [task.headline])[task.headline].unstack("seed")
        x, seeds, dots = np.array(table.index), table.shape[1], table.to_numpy().ravel()
        if as_bars:
            x = x + shift
            axes.bar(x, table.mean(axis=1), 0.9 * width, color=color)
            _plot_seeds(axes, x.repeat(seeds), dots, seeds, "ko", ms=2.5, mfc="white", mew=0.6)
        else:
            axes.plot(x, table.mean(axis=1), color=color)
            _plot_seeds(axes, x.repeat(seeds), dots, seeds, ".", color=color, ms=2)
    axes.xaxis.set_major_locator(MaxNLocator(16, integer=True))
    axes.set(xlabel=label, xmargin=0.01)
    handles: list[Artist] = [Patch(color=color) for color in (*colors, SHADE)]
    face = "white" if as_bars else "black"
    handles.append(Line2D([], [], color="black", marker="o", mfc=face, ms=2.5, mew=0.6, ls=""))
    labels = [*(wrap(group.model) for group in groups), "training range", "one seed"]
    figure.legend(handles, labels, loc="outside lower center", ncols=3)
    return figure


def _one_panel(task: str, metric: str, models: int, scheme: Scheme) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(7.2, 2.8 + 0.2 * models), layout="constrained")
    axes = figure.add_subplot(title=wrap(task, 80))
    _scale_scores([axes], metric, scheme)
    return figure, axes


def _side_by_side(count: int, width: float) -> list[float]:
    """Give the shifts that center so many bars on one place."""
    return [width * (number - (count - 1) / 2) for number in range(count)]


def _plot_seeds(
    axes: Axes, x: ArrayLike, scores: ArrayLike, seeds: int, marker: str, **style: Any
) -> None:
    axes.plot(x, scores, marker, clip_on=False, alpha=fade(seeds), rasterized=seeds > MANY, **style)


def draw_trends(
    groups: Sequence[StoredGroup], summaries: Sequence[GroupSummary], scheme: Scheme
) -> Iterator[Figure]:
    """Draw the score against each number that the study's grid varies, such as the depth."""
    for key in dict.fromkeys(key for group in groups for key in group.entry.grid):
        series: dict[str, dict[float, GroupSummary]] = {}
        for group, summary in zip(groups, summaries, strict=True):
            value = group.entry.grid.get(key)
            if isinstance(value, int | float) and not isinstance(value, bool) and summary.splits:
                rest = [f"{k}={v}" for k, v in group.entry.grid.items() if k != key]
                name = ", ".join([group.entry.title + group.origin, *rest])
                series.setdefault(name, {})[value] = summary
        if len(series) <= SHEET and any(len(line) > 1 for line in series.values()):
            yield _draw_trend(key, series, summaries, scheme)


def _draw_trend(
    key: str,
    series: Mapping[str, Mapping[float, GroupSummary]],
    summaries: Sequence[GroupSummary],
    scheme: Scheme,
) -> Figure:
    splits, values = splits_of(summaries), sorted({v for own in series.values() for v in own})
    lines = {
        name: [(values.index(value), own[value]) for value in sorted(own)]
        for name, own in series.items()
    }
    figure = Figure(figsize=(7.2, 2.9 + 0.07 * len(lines)), layout="constrained")
    row = list(figure.subplots(1, len(splits), sharey=True, squeeze=False)[0])
    by_split, metric = dict(zip(splits, row, strict=True)), summaries[0].headline
    _draw_lines(by_split, lines, metric, scheme, with_baselines=True)
    ticks = range(0, len(values), math.ceil(len(values) * len(splits) / MAX_TICKS))
    for axes in row:
        axes.set_xticks(ticks, [f"{values[place]:g}" for place in ticks])
        axes.set(xlabel=key, xmargin=0.1)
    _name_lines(figure, summaries[0].task, {name: name for name in lines}, 3, scheme)
    return figure


def draw_states(
    groups: Sequence[StoredGroup], summaries: Sequence[GroupSummary], scheme: Scheme
) -> Figure | None:
    """Draw the score against the size of each model's state.

    A line joins a model's values of the grid, and models whose labels agree up to a comma.
    """
    lines: dict[str, list[tuple[float, GroupSummary]]] = {}
    for group, summary in zip(groups, summaries, strict=True):
        if summary.state_size and summary.splits:
            name = group.entry.title.partition(",")[0] + group.origin
            lines.setdefault(name, []).append((summary.state_size, summary))
    drawn = [summary for line in lines.values() for _, summary in line]
    if len({summary.state_size for summary in drawn}) < 2:
        return None
    for line in lines.values():
        line.sort(key=lambda point: point[0])
    metric, splits = drawn[0].headline, splits_of(drawn)
    figure, row = panels(len(splits), height=2.6 + 0.07 * len(lines))
    by_split = dict(zip(splits, row, strict=True))
    _draw_lines(by_split, lines, metric, scheme, with_baselines=False)
    for split, axes in by_split.items():
        trivial = next(g.baselines[split][metric] for g in drawn if split in g.splits)
        axes.axhline(100 * trivial, color="black", ls="dashed", lw=0.8)
        axes.set_xlabel("state size (numbers)")
        axes.set_xscale("log", base=2)
        axes.xaxis.set(major_formatter="{x:,.0f}", minor_formatter=NullFormatter())
        axes.tick_params("x", labelrotation=45)
    labels = {name: name + _counted_at(line) for name, line in lines.items()}
    _name_lines(figure, drawn[0].task, labels, min(3, len(splits) + 1), scheme)
    return figure


def _counted_at(line: _Line) -> str:
    length = max(group.state_length or 0 for _, group in line)
    return f" (at {length:,} tokens)" if length else ""


def _draw_lines(
    by_split: Mapping[str, Axes],
    lines: Mapping[str, _Line],
    metric: str,
    scheme: Scheme,
    with_baselines: bool,
) -> None:
    """In each split's panel, join every line's means and mark its seeds."""
    for split, axes in by_split.items():
        for name, line in lines.items():
            color, marker = scheme.model(name)
            points = [(x, group) for x, group in line if split in group.splits]
            places = [x for x, _ in points]
            axes.plot(places, [100 * g.splits[split][metric] for _, g in points], color=color)
            if with_baselines:
                trivial = [100 * g.baselines[split][metric] for _, g in points]
                axes.plot(places, trivial, "k--", lw=0.8)
            for x, group in points:
                seeds = _seed_scores(group, split, metric)
                axes.plot([x] * len(seeds), seeds, marker, color=color, ms=3, clip_on=False)
        axes.set_title(scheme.split_name(split))
    _scale_scores(list(by_split.values()), metric, scheme)


def _name_lines(
    figure: Figure, task: str, labels: Mapping[str, str], columns: int, scheme: Scheme
) -> None:
    figure.suptitle(wrap(task, 80))
    handles = [*(scheme.model(name).handle() for name in labels), baseline_handle()]
    names = [*map(wrap, labels.values()), "best baseline"]
    figure.legend(handles, names, loc="outside lower center", ncols=columns)


def _scale_scores(row: Sequence[Axes], metric: str, scheme: Scheme) -> None:
    for axes in row:
        axes.set_ylim(0, 103)
    row[0].set_ylabel(f"{scheme.metric_name(metric)} (%)")


def _seed_scores(group: GroupSummary, split: str, metric: str) -> list[float]:
    return [100 * run.splits[split][metric] for run in group.runs if split in run.splits]


def draw_models(groups: Sequence[GroupSummary], scheme: Scheme) -> Figure | None:
    """Draw every model of a task at once: its score outside the range against that inside."""
    groups = [group for group in groups if "id" in group.splits]
    if not (splits := [split for split in splits_of(groups) if split != "id"]):
        return None
    metric = groups[0].headline
    marks = {g.verdict: (_MARKERS.get(g.verdict, "x"), MARKS[g.verdict].ink) for g in groups}
    figure, axes_list = panels(len(splits), height=2.7)
    for axes, split in zip(axes_list, splits, strict=True):
        having = [group for group in groups if split in group.splits]
        axes.axline((0, 0), slope=1, color="#bbbbbb", linewidth=0.7)
        axes.axhline(100 * having[0].baselines[split][metric], color="black", ls="dashed", lw=0.8)
        for verdict, (marker, color) in marks.items():
            own = [group.splits for group in having if group.verdict == verdict]
            x, y = ([100 * scores[name][metric] for scores in own] for name in ("id", split))
            axes.plot(x, y, marker, color=color, markersize=3.5, alpha=0.7)
        xlabel, ylabel = (f"{name} (%)" for name in scheme.split_names(["id", split]))
        axes.set(xlim=(-3, 103), ylim=(-3, 103), xlabel=xlabel, ylabel=ylabel)
    figure.suptitle(
        wrap(f"{groups[0].task}: {scheme.metric_name(metric)} of {len(groups)} models", 80)
    )
    handles = [Line2D([], [], marker=m, color=c, ms=3.5, ls="") for m, c in marks.values()]
    labels = [*marks, "best baseline"]
    figure.legend([*handles, baseline_handle()], labels, loc="outside lower center", ncols=4)
    return figure
