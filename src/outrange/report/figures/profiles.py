"""The headline metric over one coordinate, such as the period, with the training range shaded."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from outrange.core.formatting import metric_name
from outrange.report.figures.style import COLORS, SHADE, wrap
from outrange.report.results import StoredGroup

# More would be too thin to read, and become lines.
MAX_BARS = 80


def draw_profile(groups: Sequence[StoredGroup]) -> Figure | None:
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
    for number, (group, color) in enumerate(zip(groups, COLORS, strict=False)):
        seeds = [
            pd.concat(map(run.examples, run.tests)).groupby(coordinate)[task.headline].mean()
            for run in group.runs
            if run.tests
        ]
        if not seeds:
            continue
        table = 100 * pd.concat(seeds, axis=1).sort_index()
        if as_bars:
            x = np.array(table.index) + width * (number - (len(groups) - 1) / 2)
            axes.bar(x, table.mean(axis=1), 0.9 * width, color=color)
            axes.plot(x, table, "ko", markersize=2.5, mfc="white", mew=0.6, clip_on=False)
        else:
            axes.plot(table.index, table.mean(axis=1), color=color)
            axes.plot(table.index, table, ".", color=color, markersize=2, clip_on=False)
    axes.xaxis.set_major_locator(MaxNLocator(16, integer=True))
    axes.set(ylim=(0, 103), xlabel=label, ylabel=f"{metric_name(task.headline)} (%)", xmargin=0.01)
    axes.set_title(wrap(task.label, 80))
    handles: list[Artist] = [Patch(color=color) for color in (*COLORS[: len(groups)], SHADE)]
    face = "white" if as_bars else "black"
    handles.append(Line2D([], [], color="black", marker="o", mfc=face, ms=2.5, mew=0.6, ls=""))
    labels = [*(wrap(group.model) for group in groups), "training range", "one seed"]
    figure.legend(handles, labels, loc="outside lower center", ncols=3)
    return figure
