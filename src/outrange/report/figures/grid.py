"""Every verdict at once, as the page's opening grid has them."""

from collections.abc import Sequence

from matplotlib.patches import Patch, Rectangle

from outrange.report.figures.style import Figure, wrap
from outrange.report.verdict_marks import MARKS
from outrange.verdicts.summary import GroupSummary


def draw_grid(groups: Sequence[GroupSummary]) -> Figure:
    tasks = list(dict.fromkeys(group.task for group in groups))
    models = list(dict.fromkeys(group.model for group in groups))
    size = max(4.5, 2.4 + 0.42 * len(models)), 2.2 + 0.36 * len(tasks)
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.add_subplot()
    for group in groups:
        x, y, mark = models.index(group.model), tasks.index(group.task), MARKS[group.verdict]
        axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=mark.wash, edgecolor="white"))
        text = mark.sign if group.holds_to is None else f"{mark.sign}\n{group.holds_to:,}"
        axes.text(x, y, text, color=mark.ink, ha="center", va="center", size=8, linespacing=1)
    axes.set(xlim=(-0.5, len(models) - 0.5), ylim=(len(tasks) - 0.5, -0.5))
    axes.xaxis.tick_top()
    names = [wrap(model, 40) for model in models]
    axes.set_xticks(range(len(models)), names, rotation=45, ha="left", rotation_mode="anchor")
    axes.set_yticks(range(len(tasks)), list(map(wrap, tasks)))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if any(group.holds_to is not None for group in groups):
        axes.set_xlabel("A number is the length that the model holds to.")
    found = {group.verdict for group in groups}
    handles = [
        Patch(color=mark.wash, label=f"{mark.sign} {verdict}")
        for verdict, mark in MARKS.items()
        if verdict in found
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=int(size[0] / 1.5))
    return figure
