"""Forecast error beside the baselines: by family, by horizon, and by epoch."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

from outrange.report.figures.family_panels import BASELINE_STYLES, add_legend, family_panels
from outrange.report.figures.scheme import Scheme
from outrange.report.figures.style import Figure, wrap
from outrange.verdicts.family_skill import ERROR
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.summary import GroupSummary, families_of, splits_of

# Less error than this, as an exact baseline has, is drawn here.
LEAST_DRAWN = 1e-8
LABEL = "mean squared error, log₁₀"


def _log(errors: ArrayLike) -> NDArray[np.float64]:
    """Logarithms on a plain axis: labels of a log axis need the math text that the style bars."""
    return np.asarray(np.log10(np.asarray(errors, float).clip(LEAST_DRAWN)))


def draw_family_errors(groups: Sequence[GroupSummary], scheme: Scheme) -> Figure | None:
    families, splits = families_of(groups), splits_of(groups)
    if not families:
        return None
    figure = Figure(figsize=(7.2, 1.4 + 1.9 * len(splits)), layout="constrained")
    column = figure.subplots(len(splits), sharex=True, squeeze=False)[:, 0]
    baselines: dict[str, str] = {}
    for axes, split in zip(column, splits, strict=True):
        for place, family in enumerate(families):
            cells = {n: g.family_split(family, split) for n, g in enumerate(groups)}
            found = {number: cell for number, cell in cells.items() if cell}
            for number, cell in found.items():
                errors = _log([seed.error for seed in cell.seeds.values()])
                x = np.full(len(errors), place + 0.8 * ((number + 0.5) / len(groups) - 0.5))
                color, marker = scheme.model(groups[number].model)
                axes.plot(x, errors, marker, color=color, markersize=3)
            for cell in list(found.values())[:1]:
                baselines = dict(zip(cell.baselines, BASELINE_STYLES, strict=False))
                for name, style in baselines.items():
                    error = _log([cell.baselines[name][ERROR]] * 2)
                    axes.plot([place - 0.45, place + 0.45], error, "k", ls=style, lw=0.9)
        axes.set_title(scheme.split_name(split), loc="left")
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    column[-1].set_xticks(range(len(families)), families, fontsize=8)
    column[len(splits) // 2].set_ylabel(LABEL)
    figure.suptitle(wrap(groups[0].task, 80))
    add_legend(figure, [group.model for group in groups], baselines, scheme)
    return figure


def draw_horizons(groups: Sequence[GroupSummary], scheme: Scheme) -> Figure | None:
    if not (families := families_of(groups)):
        return None
    figure, panels = family_panels(families, f"{groups[0].task}, id", "steps ahead", LABEL)
    baselines: dict[str, str] = {}
    for family, axes in panels.items():
        cells = [group.family_split(family, "id") for group in groups]
        for group, cell in zip(groups, cells, strict=True):
            if cell:
                color, marker = scheme.model(group.model)
                _plot_steps(axes, cell.metrics, color=color, marker=marker, markersize=2.5)
        if cell := next(filter(None, cells), None):
            baselines = dict(zip(cell.baselines, BASELINE_STYLES, strict=False))
            for name, style in baselines.items():
                _plot_steps(axes, cell.baselines[name], color="black", linestyle=style)
    add_legend(figure, [group.model for group in groups], baselines, scheme)
    return figure


def _plot_steps(axes: Axes, metrics: dict[str, float], **style: object) -> None:
    errors = [error for metric, error in metrics.items() if metric.startswith("step_")]
    (line,) = axes.plot(range(1, len(errors) + 1), _log(errors), linewidth=0.9)
    line.update(style)


def draw_epochs(
    groups: Sequence[StoredGroup], summaries: Sequence[GroupSummary], scheme: Scheme
) -> Figure | None:
    curves = [_mean_curves(group) for group in groups]
    families = families_of(summaries)
    if not (families and any(curves)):
        return None
    size = groups[0].task.config.options["train_examples"]
    unit = "step" if size == "fresh" else "epoch"
    figure, panels = family_panels(families, groups[0].task.label, unit, f"one step's {LABEL}")
    for family, axes in panels.items():
        for group, own in zip(groups, curves, strict=True):
            color = scheme.model(group.model).color
            for split, style in ("val", "solid"), ("train", "dotted"):
                if group.entry.train and (curve := own.get(f"{split}:{family}")) is not None:
                    per_step = 1 if size == "fresh" else group.entry.train["batch_size"] / size
                    x, marker = curve.index * per_step, "." if len(curve) == 1 else ""
                    axes.plot(x, _log(curve), color=color, ls=style, lw=0.9, marker=marker)
        if cell := next(filter(None, (s.family_split(family, "id") for s in summaries)), None):
            errors = [scores["step_1_error"] for scores in cell.baselines.values()]
            axes.axhline(float(_log(min(errors))), color="black", ls="dashed", lw=0.9)
        axes.set_xlim(0, None)
    styles = {"val": "solid", "training set": "dotted"}
    gray = {name: Line2D([], [], color="#777777", ls=style) for name, style in styles.items()}
    add_legend(
        figure, [group.model for group in groups], {"better baseline": "dashed"}, scheme, gray
    )
    return figure


def _mean_curves(group: StoredGroup) -> dict[str, "pd.Series[float]"]:
    """By curve and step, the mean over seeds."""
    seeds = [curve for run in group.runs if (curve := run.folder.curves()) is not None]
    if not seeds:
        return {}
    by_curve = pd.concat(seeds).groupby("split")
    return {str(name): points.groupby("step")["loss"].mean() for name, points in by_curve}
