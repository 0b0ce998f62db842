"""Figures of the headline score against a split, a coordinate, a grid's value or the state size."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, NullFormatter

from outrange.report.figures.canvas import MANY, SHADE, Figure, baseline_handle, fade, panels, wrap
from outrange.report.figures.looks import SHEET, Scheme
from outrange.report.verdict_marks import MARKS
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.summary import GroupSummary, splits_of


# MERGED: The headline metric by split: the mean, every seed, the interval and the baseline.
def draw_bars(groups: Sequence[GroupSummary], scheme: Scheme) -> Figure | None:
    splits, metric = splits_of(groups), groups[0].headline
    if not splits:
        return None
    figure = Figure(figsize=(7.2, 2.8 + 0.2 * len(groups)), layout="constrained")
    axes = figure.add_subplot()
    width = min(0.8 / len(groups), 0.4)
    colors = [scheme.model(group.model).color for group in groups]
    for number, (group, color) in enumerate(zip(groups, colors, strict=True)):
        for split, metrics in group.splits.items():
            x = splits.index(split) + width * (number - (len(groups) - 1) / 2)
            axes.bar(x, 100 * metrics[metric], 0.9 * width, color=color)
            if interval := group.intervals[split][metric]:
                axes.vlines(x, *(100 * np.array(interval)), color="#333333", linewidth=0.8)
            seeds = [100 * run.splits[split][metric] for run in group.runs if split in run.splits]
            spread = np.linspace(-0.35, 0.35, len(seeds) + 2)[1:-1] * width
            (dots,) = axes.plot(x + spread, seeds, "ko", markersize=3.5, mfc="white", mew=0.7)
            dots.set(clip_on=False, alpha=fade(len(seeds)), rasterized=len(seeds) > MANY)
            baseline = 100 * group.baselines[split][metric]
            axes.hlines(baseline, x - width / 2, x + width / 2, "black", "dashed", linewidth=1)
    axes.set_xticks(range(len(splits)), scheme.split_names(splits))
    axes.set(
        ylim=(0, 103), ylabel=f"{scheme.metric_name(metric)} (%)", title=wrap(groups[0].task, 80)
    )
    handles: list[Artist] = [Patch(color=color) for color in colors]
    handles.append(Line2D([], [], color="black", linestyle="dashed", linewidth=1))
    handles.append(Line2D([], [], color="black", marker="o", mfc="white", ms=3.5, linestyle=""))
    labels = [*(wrap(group.model) for group in groups), "best baseline", "one seed"]
    figure.legend(handles, labels, loc="outside lower center", ncols=4 if len(groups) < 3 else 3)
    return figure


# MERGED: The headline metric over one coordinate, such as the period, with the training range shade
# More would be too thin to read, and become lines.
MAX_BARS = 80


def draw_profile(groups: Sequence[StoredGroup], scheme: Scheme) -> Figure | None:
    task = groups[0].task
    if len(task.axes) != 1 or not any(run.tests for group in groups for run in group.runs):
        return None
    ((coordinate, label),) = task.axes.items()
    figure = Figure(figsize=(7.2, 2.8 + 0.2 * len(groups)), layout="constrained")
    axes, width = figure.add_subplot(), 0.8 / len(groups)
    for (place,) in task.cells["id"]:
        axes.axvspan(place - 0.5, place + 0.5, color=SHADE, linewidth=0)
    places = {place for cells in task.cells.values() for place in cells}
    as_bars = len(places) * len(groups) <= MAX_BARS
    colors = [scheme.model(group.model).color for group in groups]
    for number, (group, color) in enumerate(zip(groups, colors, strict=True)):
        if group.first_tested is None:
            continue
        table = 100 * group.means_by(coordinate, [task.headline])[task.headline].unstack("seed")
        x, seeds, dots = np.array(table.index), table.shape[1], table.to_numpy().ravel()
        marks: dict[str, Any] = {"clip_on": False, "alpha": fade(seeds), "rasterized": seeds > MANY}
        if as_bars:
            x = x + width * (number - (len(groups) - 1) / 2)
            axes.bar(x, table.mean(axis=1), 0.9 * width, color=color)
            axes.plot(x.repeat(seeds), dots, "ko", markersize=2.5, mfc="white", mew=0.6, **marks)
        else:
            axes.plot(x, table.mean(axis=1), color=color)
            axes.plot(x.repeat(seeds), dots, ".", color=color, markersize=2, **marks)
    axes.xaxis.set_major_locator(MaxNLocator(16, integer=True))
    axes.set(
        ylim=(0, 103), xlabel=label, ylabel=f"{scheme.metric_name(task.headline)} (%)", xmargin=0.01
    )
    axes.set_title(wrap(task.label, 80))
    handles: list[Artist] = [Patch(color=color) for color in (*colors, SHADE)]
    face = "white" if as_bars else "black"
    handles.append(Line2D([], [], color="black", marker="o", mfc=face, ms=2.5, mew=0.6, ls=""))
    labels = [*(wrap(group.model) for group in groups), "training range", "one seed"]
    figure.legend(handles, labels, loc="outside lower center", ncols=3)
    return figure


# MERGED: The headline metric against a number that a study's grid varies, such as the depth.
MAX_TICKS = 30  # in all panels together

Series = dict[str, dict[float, GroupSummary]]


def draw_trends(
    groups: Sequence[StoredGroup], summaries: Sequence[GroupSummary], scheme: Scheme
) -> Iterator[Figure]:
    for key in dict.fromkeys(key for group in groups for key in group.entry.grid):
        series: Series = {}
        for group, summary in zip(groups, summaries, strict=True):
            value = group.entry.grid.get(key)
            if isinstance(value, int | float) and not isinstance(value, bool) and summary.splits:
                rest = [f"{k}={v}" for k, v in group.entry.grid.items() if k != key]
                series.setdefault(", ".join([group.entry.title + group.origin, *rest]), {})[
                    value
                ] = summary
        if len(series) <= SHEET and any(len(line) > 1 for line in series.values()):
            yield _draw_trend(key, series, splits_of(summaries), summaries[0], scheme)


def _draw_trend(
    key: str, series: Series, splits: Sequence[str], first: GroupSummary, scheme: Scheme
) -> Figure:
    metric = first.headline
    figure = Figure(figsize=(7.2, 2.9 + 0.07 * len(series)), layout="constrained")
    axes_list = figure.subplots(1, len(splits), sharey=True, squeeze=False)[0]
    values = sorted({value for line in series.values() for value in line})
    for axes, split in zip(axes_list, splits, strict=True):
        for name, line in series.items():
            color, marker = scheme.model(name)
            points = [(values.index(v), line[v]) for v in sorted(line) if split in line[v].splits]
            places = [place for place, _ in points]
            axes.plot(places, [100 * g.splits[split][metric] for _, g in points], color=color)
            axes.plot(places, [100 * g.baselines[split][metric] for _, g in points], "k--", lw=0.8)
            for place, group in points:
                seeds = [
                    100 * run.splits[split][metric] for run in group.runs if split in run.splits
                ]
                axes.plot([place] * len(seeds), seeds, marker, color=color, ms=3, clip_on=False)
        ticks = range(0, len(values), math.ceil(len(values) * len(splits) / MAX_TICKS))
        axes.set_xticks(ticks, [f"{values[place]:g}" for place in ticks])
        axes.set(title=scheme.split_name(split), xlabel=key, ylim=(0, 103), xmargin=0.1)
    axes_list[0].set_ylabel(f"{scheme.metric_name(metric)} (%)")
    figure.suptitle(wrap(first.task, 80))
    handles = [scheme.model(name).handle() for name in series]
    handles.append(baseline_handle())
    figure.legend(
        handles, [*map(wrap, series), "best baseline"], loc="outside lower center", ncols=3
    )
    return figure


# MERGED: The headline metric against the size of each model's state.
def draw_states(
    groups: Sequence[StoredGroup], summaries: Sequence[GroupSummary], scheme: Scheme
) -> Figure | None:
    """A line joins a model's values of the grid, and models whose labels agree up to a comma."""
    series: dict[str, list[GroupSummary]] = {}
    for group, summary in zip(groups, summaries, strict=True):
        if summary.state_size and summary.splits:
            series.setdefault(group.entry.title.partition(",")[0] + group.origin, []).append(
                summary
            )
    drawn = [summary for line in series.values() for summary in line]
    if len({summary.state_size for summary in drawn}) < 2:
        return None
    metric, splits = drawn[0].headline, splits_of(drawn)
    looks = list(map(scheme.model, series))
    figure, axes_list = panels(len(splits), height=2.6 + 0.07 * len(series))
    for axes, split in zip(axes_list, splits, strict=True):
        for line, (color, marker) in zip(series.values(), looks, strict=True):
            points = sorted((g for g in line if split in g.splits), key=lambda g: g.state_size or 0)
            sizes = [group.state_size or 0 for group in points]
            axes.plot(sizes, [100 * g.splits[split][metric] for g in points], color=color)
            for size, point in zip(sizes, points, strict=True):
                seeds = [100 * r.splits[split][metric] for r in point.runs if split in r.splits]
                axes.plot([size] * len(seeds), seeds, marker, color=color, ms=3, clip_on=False)
        trivial = next(g.baselines[split][metric] for g in drawn if split in g.splits)
        axes.axhline(100 * trivial, color="black", ls="dashed", lw=0.8)
        axes.set(title=scheme.split_name(split), xlabel="state size (numbers)", ylim=(0, 103))
        axes.set_xscale("log", base=2)
        axes.xaxis.set(major_formatter="{x:,.0f}", minor_formatter=NullFormatter())
        axes.tick_params("x", labelrotation=45)
    axes_list[0].set_ylabel(f"{scheme.metric_name(metric)} (%)")
    figure.suptitle(wrap(drawn[0].task, 80))
    handles = [look.handle() for look in looks]
    labels = [wrap(name + _counted_at(line)) for name, line in series.items()]
    figure.legend(
        [*handles, baseline_handle()],
        [*labels, "best baseline"],
        loc="outside lower center",
        ncols=min(3, len(splits) + 1),
    )
    return figure


def _counted_at(line: Sequence[GroupSummary]) -> str:
    length = max(group.state_length or 0 for group in line)
    return f" (at {length:,} tokens)" if length else ""


# MERGED: Every model of a task at once: its score outside the range against its score inside.
_MARKERS = {"generalizes": "o", "partial": "s", "memorized": "v", "unstable": "D"}


def draw_models(groups: Sequence[GroupSummary], scheme: Scheme) -> Figure | None:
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
