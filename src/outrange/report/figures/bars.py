"""The headline metric by split: the mean, every seed, the interval and the baseline."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from outrange.report.figures.scheme import Scheme
from outrange.report.figures.style import MANY, Figure, fade, wrap
from outrange.verdicts.summary import GroupSummary, splits_of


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
