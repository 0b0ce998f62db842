"""The headline metric against the size of each model's state."""

from collections.abc import Sequence

from matplotlib.ticker import NullFormatter

from outrange.report.figures.scheme import Scheme
from outrange.report.figures.style import Figure, baseline_handle, panels, wrap
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.summary import GroupSummary, splits_of


def draw_states(
    groups: Sequence[StoredGroup], summaries: Sequence[GroupSummary], scheme: Scheme
) -> Figure | None:
    """A line joins a model's values of the grid, and models whose labels agree up to a comma."""
    series: dict[str, list[GroupSummary]] = {}
    for group, summary in zip(groups, summaries, strict=True):
        if summary.state_size and summary.splits:
            series.setdefault(group.entry.title.partition(",")[0] + group.origin, []).append(
                summary
            )
    drawn = [summary for line in series.values() for summary in line]
    if len({summary.state_size for summary in drawn}) < 2:
        return None
    metric, splits = drawn[0].headline, splits_of(drawn)
    looks = list(map(scheme.model, series))
    figure, axes_list = panels(len(splits), height=2.6 + 0.07 * len(series))
    for axes, split in zip(axes_list, splits, strict=True):
        for line, (color, marker) in zip(series.values(), looks, strict=True):
            points = sorted((g for g in line if split in g.splits), key=lambda g: g.state_size or 0)
            sizes = [group.state_size or 0 for group in points]
            axes.plot(sizes, [100 * g.splits[split][metric] for g in points], color=color)
            for size, point in zip(sizes, points, strict=True):
                seeds = [100 * r.splits[split][metric] for r in point.runs if split in r.splits]
                axes.plot([size] * len(seeds), seeds, marker, color=color, ms=3, clip_on=False)
        trivial = next(g.baselines[split][metric] for g in drawn if split in g.splits)
        axes.axhline(100 * trivial, color="black", ls="dashed", lw=0.8)
        axes.set(title=scheme.split_name(split), xlabel="state size (numbers)", ylim=(0, 103))
        axes.set_xscale("log", base=2)
        axes.xaxis.set(major_formatter="{x:,.0f}", minor_formatter=NullFormatter())
        axes.tick_params("x", labelrotation=45)
    axes_list[0].set_ylabel(f"{scheme.metric_name(metric)} (%)")
    figure.suptitle(wrap(drawn[0].task, 80))
    handles = [look.handle() for look in looks]
    labels = [wrap(name + _counted_at(line)) for name, line in series.items()]
    figure.legend(
        [*handles, baseline_handle()],
        [*labels, "best baseline"],
        loc="outside lower center",
        ncols=min(3, len(splits) + 1),
    )
    return figure


def _counted_at(line: Sequence[GroupSummary]) -> str:
    length = max(group.state_length or 0 for group in line)
    return f" (at {length:,} tokens)" if length else ""
