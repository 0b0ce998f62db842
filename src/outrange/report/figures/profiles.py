"""The headline metric over one coordinate, such as the period, with the training range shaded."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from outrange.report.figures.scheme import Scheme
from outrange.report.figures.style import MANY, SHADE, Figure, fade, wrap
from outrange.verdicts.results import StoredGroup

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
