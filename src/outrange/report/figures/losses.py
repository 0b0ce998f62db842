"""Loss against training step, for every split and seed."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from outrange.report.figures.canvas import MANY, Figure, panels, wrap
from outrange.report.figures.looks import Scheme
from outrange.verdicts.results import StoredGroup


def draw_losses(groups: Sequence[StoredGroup], scheme: Scheme) -> Figure | None:
    curves = {
        group.model: [curve for run in group.runs if (curve := run.folder.curves()) is not None]
        for group in groups
    }
    curves = {model: seeds for model, seeds in curves.items() if seeds}
    if not curves:
        return None
    lines = {
        model: {split: line for split, line in _lines(seeds).items() if scheme.shows(split)}
        for model, seeds in curves.items()
    }
    logged = (split for own in lines.values() for split in own)
    colors = {split: scheme.split(split).color for split in ["train", *logged]}
    figure, axes_list = panels(len(curves), height=2.5)
    for axes, (model, seeds) in zip(axes_list, curves.items(), strict=True):
        width, count = 1.4 if len(seeds) == 1 else 0.8, len(seeds)
        for split, line in lines[model].items():
            # A lone point would not show as a line.
            marker = "." if len(line) == 2 * count else ""
            axes.plot(
                *line.T, color=colors[split], lw=width, marker=marker, rasterized=count > MANY
            )
        axes.set(title=wrap(model), xlabel="step", ylabel="loss")
    first, *others = axes_list
    for axes in others:
        axes.sharex(first)
        axes.sharey(first)
    first.autoscale()
    first.set(xlim=(0, None), ylim=(0, None))
    first.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    handles = [Line2D([], [], color=color) for color in colors.values()]
    names = scheme.split_names(colors)
    figure.legend(handles, names, loc="outside lower center", ncols=3 * min(len(curves), 2))
    return figure


def _lines(seeds: Sequence[pd.DataFrame]) -> dict[str, NDArray[np.float64]]:
    """Join each split's seeds into one line with gaps, since a line apiece would be slow."""
    lines = {}
    for split, points in pd.concat(seeds, keys=range(len(seeds))).groupby("split", sort=False):
        ends = np.flatnonzero(np.diff(points.index.get_level_values(0), append=-1)) + 1
        lines[str(split)] = np.insert(points[["step", "loss"]].to_numpy(float), ends, np.nan, 0)
    return lines
