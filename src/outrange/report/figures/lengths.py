"""Accuracy against length, with the training range shaded."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, mode

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from outrange.report.figures.canvas import MANY, SHADE, Figure, baseline_handle, wrap
from outrange.report.figures.looks import Look, Scheme
from outrange.verdicts.evidence.ladder import Lengths
from outrange.verdicts.lengths import pools_of
from outrange.verdicts.results import StoredGroup

COLUMNS = 4
LOG_FROM = 5
"""Tests that go to so many times the longest training length get a log axis."""


def _is_drawn(group: StoredGroup) -> bool:
    return group.draws("length") and all(group.task.cells.values())


def _metrics(group: StoredGroup) -> list[str]:
    return list(dict.fromkeys([*group.task.length_metrics, group.task.headline]))


def _seed_means(group: StoredGroup) -> pd.DataFrame:
    """Give means by seed and length. A wide range is pooled, as its lengths have few examples."""
    middles: dict[int, float] = {}
    for cells in group.task.cells.values():
        for pool in pools_of(cells):
            middles |= dict.fromkeys(pool, fmean(pool))
    return group.means_by(group.criteria.length_axis, _metrics(group), middles)


def _task_means(groups: Sequence[StoredGroup]) -> pd.DataFrame:
    means = [_seed_means(group).groupby(level=1).mean() for group in groups]
    return pd.concat(means, keys=range(len(means)))


def draw_lengths(
    lines: Mapping[str, Sequence[StoredGroup]], title: str, scheme: Scheme
) -> Figure | None:
    """Draw scores against length, with a line for the mean over each entry's groups.

    Faint lines are the groups, or a lone group's seeds.
    """
    lines = {name: list(filter(_is_drawn, groups)) for name, groups in lines.items()}
    everyone = [group for groups in lines.values() for group in groups]
    offered = [_metrics(group) for group in everyone]
    metrics = [m for own in offered[:1] for m in own if all(m in other for other in offered)]
    if not metrics:
        return None
    figure = Figure(figsize=(7.2, 2.7 + 0.1 * len(lines)), layout="constrained")
    row = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    for number, (name, groups) in enumerate(lines.items()):
        if groups:
            parts = _seed_means(groups[0]) if len(groups) == 1 else _task_means(groups)
            for axes, metric in zip(row, metrics, strict=True):
                _draw_line(axes, groups, parts, metric, scheme.model(name), number)
    for axes, metric in zip(row, metrics, strict=True):
        _frame(axes, everyone)
        axes.set(title=scheme.metric_name(metric), xlabel="length")
    row[0].set_ylabel("%")
    figure.suptitle(wrap(title, 80))
    _add_legend(figure, list(lines), scheme)
    return figure


def draw_lengths_by_task(groups: Sequence[StoredGroup], scheme: Scheme) -> Figure | None:
    """Draw a small panel for each task, with its headline metric against length."""
    groups = list(filter(_is_drawn, groups))
    if not groups:
        return None
    tasks = list(dict.fromkeys(group.task.label for group in groups))
    models = list(dict.fromkeys(group.model for group in groups))
    usual = mode(group.task.headline for group in groups)
    columns = min(len(tasks), 3 if len(tasks) in (5, 6, 9) else COLUMNS)
    rows = math.ceil(len(tasks) / columns)
    figure = Figure(figsize=(7.2, 0.8 + 1.6 * rows), layout="constrained")
    for place, task in enumerate(tasks):
        axes = figure.add_subplot(rows, columns, place + 1)
        own = [group for group in groups if group.task.label == task]
        metric = own[0].task.headline
        for group in own:
            look, number = scheme.model(group.model), models.index(group.model)
            _draw_line(axes, [group], _seed_means(group), metric, look, number)
        _frame(axes, own)
        other_metric = "" if metric == usual else f"\n{scheme.metric_name(metric)}"
        axes.set_title(wrap(task, 104 // columns) + other_metric, fontsize=8)
        axes.tick_params(labelleft=place % columns == 0)
        if place % columns == 0:
            axes.set_ylabel(f"{scheme.metric_name(usual)} (%)")
        if place + columns >= len(tasks):
            axes.set_xlabel("length")
    _add_legend(figure, models, scheme)
    return figure


def _draw_line(
    axes: Axes,
    groups: Sequence[StoredGroup],
    parts: pd.DataFrame,
    metric: str,
    look: Look,
    number: int,
) -> None:
    """Draw a mean and its `parts`, which have a row for each length and seed or task."""
    table = 100 * parts[metric].unstack(0)
    if (count := table.shape[1]) > 1:
        faint = [part.dropna().reset_index().to_numpy() for _, part in table.items()]
        alpha = 0.4 if count <= MANY else 0.06
        axes.add_collection(
            LineCollection(faint, colors=look.color, lw=0.6, alpha=alpha, rasterized=count > MANY)
        )
    # Later lines are thinner, so that lines that coincide at 0 or 100 all show.
    width, means = max(0.8, 1.9 - 0.5 * number), table.mean(axis=1)
    axes.plot(means, color=look.color, marker=look.marker, lw=width, ms=1.9 * width, zorder=3)
    baselines: dict[tuple[int, int], list[float]] = {}
    for group in groups:
        for low, high, score in _baselines(group, metric):
            baselines.setdefault((low, high), []).append(100 * score)
    steps: list[list[tuple[float, float]]] = []
    for (low, high), scores in sorted(baselines.items()):
        if not steps or steps[-1][-1][0] != low - 0.5:
            steps.append([])
        steps[-1] += [(low - 0.5, fmean(scores)), (high + 0.5, fmean(scores))]
    axes.add_collection(LineCollection(steps, colors="black", linestyles="dashed", lw=0.7))


def _baselines(group: StoredGroup, metric: str) -> Iterator[tuple[int, int, float]]:
    """Give the best baseline of each stretch of lengths, or the split's where none is stored."""
    pooled = set[str]()
    for run in group.runs:
        for split, record in Lengths().stored(run.folder, run.entry.tests):
            for pool in (pool for pool in record.baselines if metric in pool.scores):
                pooled.add(split)
                yield pool.shortest, pool.longest, pool.scores[metric]
    for split, score in group.best_baselines(metric).items():
        if split not in pooled:
            yield group.task.cells[split][0][0], group.task.cells[split][-1][0], score


def _frame(axes: Axes, groups: Sequence[StoredGroup]) -> None:
    trained = {(g.task.cells["id"][0][0], g.task.cells["id"][-1][0]) for g in groups}
    for low, high in trained:
        axes.axvspan(low - 0.5, high + 0.5, color=SHADE, linewidth=0, zorder=0)
    axes.set(ylim=(-3, 103), yticks=[0, 50, 100])
    shortest, longest = axes.dataLim.intervalx
    if shortest > 0 and longest >= LOG_FROM * max(high for _, high in trained):
        axes.set_xscale("log")
        steps = (1, 2, 5) if longest < 50 * shortest else (1,)
        axes.xaxis.set(major_locator=LogLocator(subs=steps), major_formatter="{x:,g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_xlim(0, None)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))


def _add_legend(figure: Figure, names: Sequence[str], scheme: Scheme) -> None:
    handles: list[Artist] = [scheme.model(name).handle() for name in names]
    labels = [*map(wrap, names), "training range", "best baseline"]
    handles += [Patch(color=SHADE), baseline_handle()]
    figure.legend(handles, labels, loc="outside lower center", ncols=4 if len(names) == 2 else 3)
