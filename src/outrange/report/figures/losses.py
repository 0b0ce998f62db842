"""Loss against training step, for every split and seed."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from outrange.report.figures.style import panels, split_colors, wrap
from outrange.report.results import StoredGroup


def draw_losses(groups: Sequence[StoredGroup]) -> Figure | None:
    curves = {
        group.model: [curve for run in group.runs if (curve := run.folder.curves()) is not None]
        for group in groups
    }
    curves = {model: seeds for model, seeds in curves.items() if seeds}
    if not curves:
        return None
    logged = (split for seeds in curves.values() for curve in seeds for split in curve["split"])
    colors = split_colors(list(dict.fromkeys(["train", *logged])))
    figure, axes_list = panels(len(curves), height=2.5)
    for axes, (model, seeds) in zip(axes_list, curves.items(), strict=True):
        for curve in seeds:
            for split, points in curve.groupby("split", sort=False):
                axes.plot(
                    points["step"],
                    points["loss"],
                    color=colors[str(split)],
                    linewidth=1.4 if len(seeds) == 1 else 0.8,
                    marker="." if len(points) == 1 else "",
                )
        axes.set(title=wrap(model), xlabel="step", ylabel="loss", xlim=(0, None), ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    handles = [Line2D([], [], color=color) for color in colors.values()]
    figure.legend(handles, list(colors), loc="outside lower center", ncols=3 * min(len(curves), 2))
    return figure
