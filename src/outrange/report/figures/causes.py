"""Each split's answers, divided into the right ones and the wrong ones by their cause."""

from collections.abc import Mapping

import numpy as np
from matplotlib.patches import Patch

from outrange.report.figures.scheme import Scheme
from outrange.report.figures.style import Figure, wrap
from outrange.verdicts.splits import Scores

_RIGHT = "#EFEFEF"
MIN_LABELED = 6  # percent; a thinner bar has no room for its number


def draw_causes(
    models: Mapping[str, Mapping[str, Scores]], title: str, scheme: Scheme
) -> Figure | None:
    """`models` holds the shares of all answers, by model, split and cause."""
    models = {model: splits for model, splits in models.items() if splits}
    if not models:
        return None
    causes = dict.fromkeys(c for splits in models.values() for s in splits.values() for c in s)
    colors = {"right": _RIGHT, **{cause: scheme.part(cause) for cause in causes}}
    heights = [0.35 + 0.21 * len(splits) for splits in models.values()]
    figure = Figure(figsize=(7.2, 1.0 + sum(heights)), layout="constrained")
    column = figure.subplots(len(models), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (model, splits) in zip(column, models.items(), strict=True):
        rows = [{"right": 1 - sum(shares.values()), **shares} for shares in splits.values()]
        left = np.zeros(len(rows))
        for cause, color in colors.items():
            widths = np.array([100 * row.get(cause, 0) for row in rows])
            axes.barh(range(len(rows)), widths, 0.8, left, color=color)
            for place in np.flatnonzero(widths >= MIN_LABELED).tolist():
                middle = left[place] + widths[place] / 2
                axes.text(middle, place, f"{widths[place]:.0f}", ha="center", va="center", size=7.5)
            left += widths
        axes.set_yticks(range(len(rows)), scheme.split_names(splits))
        axes.set(xlim=(0, 100), ylim=(len(rows) - 0.5, -0.5))
        axes.set_title(wrap(model, 80), loc="left")
    column[-1].set_xlabel("share of all answers (%)")
    figure.suptitle(wrap(title, 80))
    handles = [Patch(color=color) for color in colors.values()]
    figure.legend(handles, list(colors), loc="outside lower center", ncols=5)
    return figure
