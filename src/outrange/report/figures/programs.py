"""Figures for RASP-L programs: their depths and entropy, and the scores against both."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from outrange.report.figures.canvas import Figure, baseline_handle, wrap
from outrange.report.figures.looks import Scheme
from outrange.verdicts.cohorts import Cohort, Program, pool
from outrange.verdicts.findings import Verdict
from outrange.verdicts.summary import outside_means, splits_of

METRICS = ("exact_match", "oracle_exact_match")
_MARKS_BY_KIND = {
    "needs no unseen token": ("o", "black"),
    "needs an unseen token": ("^", "#888888"),
    "did not fit": ("x", "#888888"),
}

_CONTROLS = "passes the controls", "fails a control"
_ENTROPY = "entropy (bits)"


def draw_programs(programs: Sequence[Program], scheme: Scheme) -> Figure | None:
    """Draw how many of a study's programs lie at each depth, and their entropy."""
    # A program counts once, however many models or formats it is tried with.
    programs = list(dict.fromkeys(programs))
    if not programs:
        return None
    figure = Figure(figsize=(7.2, 2.7), layout="constrained")
    counts, histogram, by_depth = figure.subplots(1, 3)
    depths = sorted({program.depth for program in programs})
    kinds = [[p for p in programs if bool(p.failed_controls) == fails] for fails in (False, True)]
    below, colors = np.zeros(len(depths)), list(map(scheme.part, _CONTROLS))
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
    figure.legend(handles, list(_CONTROLS), loc="outside lower center", ncols=2)
    return figure


def draw_depths(cohorts: Sequence[Cohort], scheme: Scheme) -> Figure | None:
    """Draw exact match and oracle exact match against the programs' depth."""
    if not (cohorts := _with_scored_programs(cohorts)):
        return None
    splits = splits_of([m.summary for cohort in cohorts for m in cohort.members if m.program])
    figure = _new_figure(cohorts)
    for axes, cohort, metric in _panels(figure, cohorts, "depth of the program", scheme):
        by_depth = cohort.by_depth()
        pooled = {depth: pool(groups, cohort.left_out) for depth, groups in by_depth.items()}
        for split, shift in zip(splits, np.linspace(-0.3, 0.3, len(splits) + 2)[1:], strict=False):
            having = {depth: p for depth, p in pooled.items() if split in p.splits}
            each = [
                (depth + shift, 100 * group.splits[split][metric])
                for depth, groups in by_depth.items()
                for group in groups
                if split in group.splits
            ]
            x, (color, marker) = np.array(list(having)) + shift, scheme.split(split)
            axes.plot(*np.transpose(each), ".", color=color, ms=3, mew=0, alpha=0.35)
            trivial = [100 * p.baselines[split][metric] for p in having.values()]
            axes.plot(x, trivial, "--", color=color, lw=0.6)
            means = [100 * p.splits[split][metric] for p in having.values()]
            axes.plot(x, means, color=color, marker=marker, ms=3.5, lw=1.3, zorder=3)
        axes.set_xticks(list(by_depth))
    handles = [scheme.split(split).handle() for split in splits]
    labels = [*scheme.split_names(splits), "best baseline"]
    figure.legend([*handles, baseline_handle()], labels, loc="outside lower center", ncols=6)
    return figure


def draw_entropy_scores(cohorts: Sequence[Cohort], scheme: Scheme) -> Figure | None:
    """Draw each program's mean score outside the range against its entropy."""
    if not (cohorts := _with_scored_programs(cohorts)):
        return None
    if not any(
        outside_means(m.summary.splits, m.summary.apart) for c in cohorts for m in c.members
    ):
        return None
    plain, unseen, unfit = _MARKS_BY_KIND
    figure = _new_figure(cohorts)
    for axes, cohort, metric in _panels(figure, cohorts, "entropy of the outputs (bits)", scheme):
        points: dict[str, list[tuple[float, float]]] = {}
        for member in cohort.members:
            outside = outside_means(member.summary.splits, member.summary.apart)
            if member.program and outside:
                kind = unseen if member.program.needs_unseen else plain
                kind = unfit if member.summary.verdict == Verdict.DID_NOT_FIT else kind
                points.setdefault(kind, []).append((member.program.entropy, 100 * outside[metric]))
        for kind, own in points.items():
            marker, color = _MARKS_BY_KIND[kind]
            axes.plot(*np.transpose(own), marker, color=color, ms=3.5, alpha=0.7)
        axes.set(ylabel=f"{scheme.metric_name(metric)}\noutside the range (%)", xlim=(-0.3, None))
    handles = [Line2D([], [], marker=m, color=c, ms=3.5, ls="") for m, c in _MARKS_BY_KIND.values()]
    figure.legend(handles, list(_MARKS_BY_KIND), loc="outside lower center", ncols=3)
    return figure


def _with_scored_programs(cohorts: Sequence[Cohort]) -> list[Cohort]:
    return [c for c in cohorts if any(m.program and m.summary.splits for m in c.members)]


def _new_figure(cohorts: Sequence[Cohort]) -> Figure:
    return Figure(figsize=(7.2, 0.6 + 2.3 * len(cohorts)), layout="constrained")


def _panels(
    figure: Figure, cohorts: Sequence[Cohort], xlabel: str, scheme: Scheme
) -> Iterator[tuple[Axes, Cohort, str]]:
    """Make a row of panels for each cohort, with a column for each metric."""
    grid = figure.subplots(len(cohorts), len(METRICS), squeeze=False, gridspec_kw={"wspace": 0.06})
    for row, cohort in zip(grid, cohorts, strict=True):
        row[0].set_title(wrap(cohort.label, 45), loc="left")
        for axes, metric in zip(row, METRICS, strict=True):
            axes.set(xlabel=xlabel, ylabel=f"{scheme.metric_name(metric)} (%)", ylim=(-3, 103))
            yield axes, cohort, metric
