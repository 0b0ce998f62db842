"""The headline metric against a number that a study's grid varies, such as the depth."""

import math
from collections.abc import Iterator, Sequence

from outrange.report.figures.scheme import SHEET, Scheme
from outrange.report.figures.style import Figure, baseline_handle, wrap
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.summary import GroupSummary, splits_of

MAX_TICKS = 30  # in all panels together

Series = dict[str, dict[float, GroupSummary]]


def draw_trends(
    groups: Sequence[StoredGroup], summaries: Sequence[GroupSummary], scheme: Scheme
) -> Iterator[Figure]:
    for key in dict.fromkeys(key for group in groups for key in group.entry.grid):
        series: Series = {}
        for group, summary in zip(groups, summaries, strict=True):
            value = group.entry.grid.get(key)
            if isinstance(value, int | float) and not isinstance(value, bool) and summary.splits:
                rest = [f"{k}={v}" for k, v in group.entry.grid.items() if k != key]
                series.setdefault(", ".join([group.entry.title + group.origin, *rest]), {})[
                    value
                ] = summary
        if len(series) <= SHEET and any(len(line) > 1 for line in series.values()):
            yield _draw(key, series, splits_of(summaries), summaries[0], scheme)


def _draw(
    key: str, series: Series, splits: Sequence[str], first: GroupSummary, scheme: Scheme
) -> Figure:
    metric = first.headline
    figure = Figure(figsize=(7.2, 2.9 + 0.07 * len(series)), layout="constrained")
    axes_list = figure.subplots(1, len(splits), sharey=True, squeeze=False)[0]
    values = sorted({value for line in series.values() for value in line})
    for axes, split in zip(axes_list, splits, strict=True):
        for name, line in series.items():
            color, marker = scheme.model(name)
            points = [(values.index(v), line[v]) for v in sorted(line) if split in line[v].splits]
            places = [place for place, _ in points]
            axes.plot(places, [100 * g.splits[split][metric] for _, g in points], color=color)
            axes.plot(places, [100 * g.baselines[split][metric] for _, g in points], "k--", lw=0.8)
            for place, group in points:
                seeds = [
                    100 * run.splits[split][metric] for run in group.runs if split in run.splits
                ]
                axes.plot([place] * len(seeds), seeds, marker, color=color, ms=3, clip_on=False)
        ticks = range(0, len(values), math.ceil(len(values) * len(splits) / MAX_TICKS))
        axes.set_xticks(ticks, [f"{values[place]:g}" for place in ticks])
        axes.set(title=scheme.split_name(split), xlabel=key, ylim=(0, 103), xmargin=0.1)
    axes_list[0].set_ylabel(f"{scheme.metric_name(metric)} (%)")
    figure.suptitle(wrap(first.task, 80))
    handles = [scheme.model(name).handle() for name in series]
    handles.append(baseline_handle())
    figure.legend(
        handles, [*map(wrap, series), "best baseline"], loc="outside lower center", ncols=3
    )
    return figure
