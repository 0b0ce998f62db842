"""A study's programs: how many there are at each depth, and their entropy."""

from collections.abc import Sequence

import numpy as np
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from outrange.report.figures.scheme import Scheme
from outrange.report.figures.style import Figure
from outrange.verdicts.programs import Program

_KINDS = "passes the controls", "fails a control"
_ENTROPY = "entropy (bits)"


def draw_programs(programs: Sequence[Program], scheme: Scheme) -> Figure | None:
    # A program counts once, however many models or formats it is tried with.
    programs = list(dict.fromkeys(programs))
    if not programs:
        return None
    figure = Figure(figsize=(7.2, 2.7), layout="constrained")
    counts, histogram, by_depth = figure.subplots(1, 3)
    depths = sorted({program.depth for program in programs})
    kinds = [[p for p in programs if bool(p.failed_controls) == fails] for fails in (False, True)]
    below, colors = np.zeros(len(depths)), list(map(scheme.part, _KINDS))
    for own, color, side in zip(kinds, colors, (-1, 1), strict=True):
        heights = np.array([sum(p.depth == depth for p in own) for depth in depths])
        counts.bar(depths, heights, 0.8, below, color=color)
        below += heights
        # The golden ratio spreads ties evenly, and the same way every time.
        x = [p.depth + side * (0.05 + 0.25 * (n * 0.618 % 1)) for n, p in enumerate(own)]
        by_depth.plot(x, [p.entropy for p in own], "o", color=color, ms=3.5, mec="#555555", mew=0.3)
    top = int(max(program.entropy for program in programs)) + 1
    entropies = [[p.entropy for p in own] for own in kinds]
    histogram.hist(entropies, range(top + 1), stacked=True, color=colors, rwidth=0.9)
    counts.set(xlabel="depth", ylabel="programs", xticks=depths, ylim=(0, 1.05 * below.max()))
    histogram.set(xlabel=_ENTROPY, ylabel="programs")
    by_depth.set(xlabel="depth", ylabel=_ENTROPY, xticks=depths, ylim=(-0.03 * top, 1.03 * top))
    for axis in counts.yaxis, histogram.xaxis, histogram.yaxis, by_depth.yaxis:
        axis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    handles = [Patch(color=color) for color in colors]
    figure.legend(handles, list(_KINDS), loc="outside lower center", ncols=2)
    return figure
