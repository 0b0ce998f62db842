"""The headline metric over two coordinates, such as P₁ × P₂, with the splits outlined."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from outrange.report.figures.canvas import Figure, panels, wrap
from outrange.report.figures.looks import Scheme
from outrange.verdicts.results import StoredGroup

_OUTLINES = {"id": "training range", "hollow": "hollow (held out)"}
MAX_SIDE_WITH_NUMBERS = 10


def draw_heatmaps(
    groups: Sequence[StoredGroup], verdicts: Sequence[str], scheme: Scheme
) -> Figure | None:
    task = groups[0].task
    scored = [
        (group, verdict)
        for group, verdict in zip(groups, verdicts, strict=True)
        if any(run.tests for run in group.runs)
    ]
    if len(task.axes) != 2 or not scored or not task.cells["id"]:
        return None
    figure, axes_list = panels(len(scored), height=3.3)
    for axes, (group, verdict) in zip(axes_list, scored, strict=True):
        image = _draw_one(axes, group, scheme)
        axes.set_title(f"{wrap(group.model)}\n{verdict}")
        if (place := axes.get_subplotspec()) and not place.is_first_col():
            axes.set_ylabel("")
    label = f"{scheme.metric_name(task.headline)} (%)"
    figure.colorbar(image, ax=axes_list, label=label, shrink=0.85, aspect=25, pad=0.03)
    handles = [
        Line2D(
            [],
            [],
            color=scheme.split(split).color,
            linewidth=2,
            label=scheme.split_name(split, name),
        )
        for split, name in _OUTLINES.items()
        if split in task.cells
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=2)
    return figure


def cell_means(group: StoredGroup) -> "pd.Series[float]":
    """Pool each cell over seeds. A split that is judged apart is too wide for the picture."""
    axes, metric = list(group.task.axes), group.task.headline
    apart = group.task.apart_splits
    seeds = [
        run.numbers([*axes, metric], [s for s in run.tests if s not in apart]) for run in group.runs
    ]
    table = pd.DataFrame(np.concatenate(seeds), columns=[*axes, metric])
    return table.astype(dict.fromkeys(axes, int)).groupby(axes)[metric].mean()


def _draw_one(axes: Axes, group: StoredGroup, scheme: Scheme) -> AxesImage:
    task = group.task
    drawn = [cells for split, cells in task.cells.items() if split not in task.apart_splits]
    places = np.concatenate([cells for cells in drawn if cells])
    low, high = places.min(axis=0), places.max(axis=0)
    means = cell_means(group)
    grid = means.unstack(0).reindex(
        index=range(low[1], high[1] + 1), columns=range(low[0], high[0] + 1)
    )
    image = axes.imshow(
        100 * grid.to_numpy(),
        cmap=colormaps["viridis"].with_extremes(bad="#dddddd"),
        vmin=0,
        vmax=100,
        origin="lower",
        extent=(low[0] - 0.5, high[0] + 0.5, low[1] - 0.5, high[1] + 0.5),
    )
    if max(grid.shape) <= MAX_SIDE_WITH_NUMBERS:
        for (x, y), mean in zip(means.index, means, strict=True):
            color = "black" if mean > 0.6 else "white"
            axes.text(x, y, f"{100 * mean:.0f}", ha="center", va="center", color=color, size=7.5)
    for split in _OUTLINES:
        edges = outline(task.cells.get(split, []))
        for stroke, width in ("white", 3.4), (scheme.split(split).color, 1.8):
            lines = LineCollection(edges, colors=stroke, linewidths=width, capstyle="projecting")
            axes.add_collection(lines, autolim=False)
    for axis, label in zip((axes.xaxis, axes.yaxis), task.axes.values(), strict=True):
        axis.set_label_text(label)
        axis.set_major_locator(MaxNLocator(8, integer=True))
    axes.spines[:].set_visible(False)
    return image


def outline(cells: Sequence[tuple[int, ...]]) -> list[list[tuple[float, float]]]:
    """Give the edges between these cells and all others."""
    inside = set(cells)
    return [
        [(x + (dx - dy) / 2, y + (dy - dx) / 2), (x + (dx + dy) / 2, y + (dy + dx) / 2)]
        for x, y in cells
        for dx, dy in ((1, 0), (-1, 0), (0, 1), (0, -1))
        if (x + dx, y + dy) not in inside
    ]
