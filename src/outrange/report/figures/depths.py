"""Exact match and oracle exact match against a program's depth, and against its entropy."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from outrange.report.figures.scheme import Scheme
from outrange.report.figures.style import Figure, baseline_handle, wrap
from outrange.verdicts.cohorts import Cohort, pool
from outrange.verdicts.summary import outside_means, splits_of

METRICS = ("exact_match", "oracle_exact_match")
_KINDS = {
    "needs no unseen token": ("o", "black"),
    "needs an unseen token": ("^", "#888888"),
    "did not fit": ("x", "#888888"),
}


def draw_depths(cohorts: Sequence[Cohort], scheme: Scheme) -> Figure | None:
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
    if not (cohorts := _with_scored_programs(cohorts)):
        return None
    if not any(
        outside_means(m.summary.splits, m.summary.apart) for c in cohorts for m in c.members
    ):
        return None
    plain, unseen, unfit = _KINDS
    figure = _new_figure(cohorts)
    for axes, cohort, metric in _panels(figure, cohorts, "entropy of the outputs (bits)", scheme):
        points: dict[str, list[tuple[float, float]]] = {}
        for member in cohort.members:
            outside = outside_means(member.summary.splits, member.summary.apart)
            if member.program and outside:
                kind = unseen if member.program.needs_unseen else plain
                kind = unfit if member.summary.verdict == "did-not-fit" else kind
                points.setdefault(kind, []).append((member.program.entropy, 100 * outside[metric]))
        for kind, own in points.items():
            marker, color = _KINDS[kind]
            axes.plot(*np.transpose(own), marker, color=color, ms=3.5, alpha=0.7)
        axes.set(ylabel=f"{scheme.metric_name(metric)}\noutside the range (%)", xlim=(-0.3, None))
    handles = [Line2D([], [], marker=m, color=c, ms=3.5, ls="") for m, c in _KINDS.values()]
    figure.legend(handles, list(_KINDS), loc="outside lower center", ncols=3)
    return figure


def _with_scored_programs(cohorts: Sequence[Cohort]) -> list[Cohort]:
    return [c for c in cohorts if any(m.program and m.summary.splits for m in c.members)]


def _new_figure(cohorts: Sequence[Cohort]) -> Figure:
    return Figure(figsize=(7.2, 0.6 + 2.3 * len(cohorts)), layout="constrained")


def _panels(
    figure: Figure, cohorts: Sequence[Cohort], xlabel: str, scheme: Scheme
) -> Iterator[tuple[Axes, Cohort, str]]:
    """A row for each cohort, and a column for each metric."""
    grid = figure.subplots(len(cohorts), len(METRICS), squeeze=False, gridspec_kw={"wspace": 0.06})
    for row, cohort in zip(grid, cohorts, strict=True):
        row[0].set_title(wrap(cohort.label, 45), loc="left")
        for axes, metric in zip(row, METRICS, strict=True):
            axes.set(xlabel=xlabel, ylabel=f"{scheme.metric_name(metric)} (%)", ylim=(-3, 103))
            yield axes, cohort, metric
