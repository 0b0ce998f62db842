"""Every model of a task at once: its score outside the range against its score inside."""

from collections.abc import Sequence

from matplotlib.lines import Line2D

from outrange.report.figures.scheme import Scheme
from outrange.report.figures.style import Figure, baseline_handle, panels, wrap
from outrange.report.verdict_marks import MARKS
from outrange.verdicts.summary import GroupSummary, splits_of

_MARKERS = {"generalizes": "o", "partial": "s", "memorized": "v", "unstable": "D"}


def draw_models(groups: Sequence[GroupSummary], scheme: Scheme) -> Figure | None:
    groups = [group for group in groups if "id" in group.splits]
    if not (splits := [split for split in splits_of(groups) if split != "id"]):
        return None
    metric = groups[0].headline
    marks = {g.verdict: (_MARKERS.get(g.verdict, "x"), MARKS[g.verdict].ink) for g in groups}
    figure, axes_list = panels(len(splits), height=2.7)
    for axes, split in zip(axes_list, splits, strict=True):
        having = [group for group in groups if split in group.splits]
        axes.axline((0, 0), slope=1, color="#bbbbbb", linewidth=0.7)
        axes.axhline(100 * having[0].baselines[split][metric], color="black", ls="dashed", lw=0.8)
        for verdict, (marker, color) in marks.items():
            own = [group.splits for group in having if group.verdict == verdict]
            x, y = ([100 * scores[name][metric] for scores in own] for name in ("id", split))
            axes.plot(x, y, marker, color=color, markersize=3.5, alpha=0.7)
        xlabel, ylabel = (f"{name} (%)" for name in scheme.split_names(["id", split]))
        axes.set(xlim=(-3, 103), ylim=(-3, 103), xlabel=xlabel, ylabel=ylabel)
    figure.suptitle(
        wrap(f"{groups[0].task}: {scheme.metric_name(metric)} of {len(groups)} models", 80)
    )
    handles = [Line2D([], [], marker=m, color=c, ms=3.5, ls="") for m, c in marks.values()]
    labels = [*marks, "best baseline"]
    figure.legend([*handles, baseline_handle()], labels, loc="outside lower center", ncols=4)
    return figure
