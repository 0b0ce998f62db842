"""Figures for families of number sequences: errors, forecasts and the gate's weights."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

from outrange.report.figures.canvas import SHADE, Figure, wrap
from outrange.report.figures.looks import Scheme
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.splits import ERROR
from outrange.verdicts.summary import GroupSummary, families_of, splits_of

SHOWN_OF_WINDOW = 10
# Less error than this, as an exact baseline has, is drawn here.
LEAST_DRAWN = 1e-8
_BASELINE_STYLES = ("dotted", "dashed", "dashdot")
_LABEL = "mean squared error, log₁₀"


def _log(errors: ArrayLike) -> NDArray[np.float64]:
    """Take logarithms for a plain axis, as a log axis needs the math text that the style bars."""
    return np.asarray(np.log10(np.asarray(errors, float).clip(LEAST_DRAWN)))


def draw_family_errors(groups: Sequence[GroupSummary], scheme: Scheme) -> Figure | None:
    """Draw each seed's error by family and split, beside the baselines'."""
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
                baselines = dict(zip(cell.baselines, _BASELINE_STYLES, strict=False))
                for name, style in baselines.items():
                    error = _log([cell.baselines[name][ERROR]] * 2)
                    axes.plot([place - 0.45, place + 0.45], error, "k", ls=style, lw=0.9)
        axes.set_title(scheme.split_name(split), loc="left")
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    column[-1].set_xticks(range(len(families)), families, fontsize=8)
    column[len(splits) // 2].set_ylabel(_LABEL)
    figure.suptitle(wrap(groups[0].task, 80))
    _add_legend(figure, [group.model for group in groups], baselines, scheme)
    return figure


def draw_horizons(groups: Sequence[GroupSummary], scheme: Scheme) -> Figure | None:
    """Draw the error at each step of the forecast, beside the baselines'."""
    if not (families := families_of(groups)):
        return None
    figure, panels = _panels(families, f"{groups[0].task}, id", "steps ahead", _LABEL)
    baselines: dict[str, str] = {}
    for family, axes in panels.items():
        cells = [group.family_split(family, "id") for group in groups]
        for group, cell in zip(groups, cells, strict=True):
            if cell:
                color, marker = scheme.model(group.model)
                _plot_steps(axes, cell.metrics, color=color, marker=marker, markersize=2.5)
        if cell := next(filter(None, cells), None):
            baselines = dict(zip(cell.baselines, _BASELINE_STYLES, strict=False))
            for name, style in baselines.items():
                _plot_steps(axes, cell.baselines[name], color="black", linestyle=style)
    _add_legend(figure, [group.model for group in groups], baselines, scheme)
    return figure


def _plot_steps(axes: Axes, metrics: dict[str, float], **style: object) -> None:
    errors = [error for metric, error in metrics.items() if metric.startswith("step_")]
    (line,) = axes.plot(range(1, len(errors) + 1), _log(errors), linewidth=0.9)
    line.update(style)


def draw_epochs(
    groups: Sequence[StoredGroup], summaries: Sequence[GroupSummary], scheme: Scheme
) -> Figure | None:
    """Draw each family's error during training."""
    curves = [_mean_curves(group) for group in groups]
    families = families_of(summaries)
    if not (families and any(curves)):
        return None
    size = groups[0].task.config.options["train_examples"]
    unit = "step" if size == "fresh" else "epoch"
    figure, panels = _panels(families, groups[0].task.label, unit, f"one step's {_LABEL}")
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
    _add_legend(
        figure, [group.model for group in groups], {"better baseline": "dashed"}, scheme, gray
    )
    return figure


def _mean_curves(group: StoredGroup) -> dict[str, "pd.Series[float]"]:
    """Give the mean loss over seeds, by curve and step."""
    seeds = [curve for run in group.runs if (curve := run.folder.curves()) is not None]
    if not seeds:
        return {}
    by_curve = pd.concat(seeds).groupby("split")
    return {str(name): points.groupby("step")["loss"].mean() for name, points in by_curve}


def draw_forecasts(groups: Sequence[StoredGroup], scheme: Scheme) -> Figure | None:
    """Draw forecasts against the truth, on the first test example of each family.

    A seed gives every model the same examples, so all are drawn from one seed.
    """
    tested = [run for group in groups for run in group.runs if "id" in run.tests]
    if not (tested and tested[0].tests["id"].families):
        return None
    seed = tested[0].entry.seed
    firsts = {
        group.model: run.examples("id").groupby("family", sort=False).first()
        for group in groups
        for run in group.runs
        if run.entry.seed == seed and "id" in run.tests
    }
    examples = next(iter(firsts.values()))
    title = f"{groups[0].task.label}, id, seed {seed}"
    figure, panels = _panels(list(examples.index), title, "steps ahead", "value")
    for family, axes in panels.items():
        past = _numbers(examples["input"][family])[-SHOWN_OF_WINDOW:]
        truth = np.concatenate([past, _numbers(examples["target"][family])])
        steps = np.arange(len(truth)) - len(past) + 1
        axes.axvspan(steps[0], 0, color=SHADE, linewidth=0)
        axes.plot(steps, truth, "k.-", linewidth=0.7, markersize=4, zorder=3)
        for model, table in firsts.items():
            if family in table.index:
                forecast = _numbers(table["pred"][family])
                x = np.arange(1, len(forecast) + 1)
                color, marker = scheme.model(model)
                axes.plot(x, forecast, color=color, marker=marker, ms=3, lw=0.7)
        margin = 0.25 * (np.ptp(truth) or 0.1 * abs(truth[0]) or 1)
        axes.set_ylim(truth.min() - margin, truth.max() + margin)
    truth_line = {"truth": Line2D([], [], color="black", marker=".", linewidth=0.7)}
    _add_legend(figure, [group.model for group in groups], {}, scheme, truth_line)
    return figure


def _numbers(text: str) -> NDArray[np.float64]:
    numbers = pd.to_numeric(pd.Series(text.split(",")), errors="coerce")
    return numbers.to_numpy(np.float64)


def draw_gates(groups: Sequence[GroupSummary], scheme: Scheme) -> Figure | None:
    """Draw the weight that each model's gate gives its estimates, by family."""
    families = families_of(groups)
    gates = {
        group.model: [cell.gate if (cell := group.family_split(f, "id")) else {} for f in families]
        for group in groups
    }
    gates = {model: own for model, own in gates.items() if any(own)}
    if not gates:
        return None
    names = dict.fromkeys(name for own in gates.values() for gate in own for name in gate)
    colors = {name: scheme.part(name) for name in names}
    columns = min(len(gates), 3)
    rows = -(-len(gates) // columns)
    height = 0.9 + rows * (0.6 + 0.15 * len(families))
    figure = Figure(figsize=(7.2, height), layout="constrained")
    for number, (model, own) in enumerate(gates.items()):
        axes, left = figure.add_subplot(rows, columns, number + 1), np.zeros(len(families))
        for name, color in colors.items():
            weights = np.array([gate.get(name, 0.0) for gate in own])
            axes.barh(range(len(families)), weights, left=left, color=color)
            left = left + weights
        axes.set_yticks(range(len(families)), families, fontsize=8)
        axes.tick_params(labelleft=number % columns == 0)
        axes.set(title=wrap(model, 28), xlim=(0, 1))
        axes.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
        axes.invert_yaxis()
    figure.suptitle(wrap(f"{groups[0].task}, id: the gate's mean weights", 80))
    handles = [Patch(color=color) for color in colors.values()]
    figure.legend(handles, list(colors), loc="outside lower center", ncols=3)
    return figure


def _panels(
    families: Sequence[str], title: str, xlabel: str, ylabel: str
) -> tuple[Figure, dict[str, Axes]]:
    """Make a figure with a panel for each family."""
    columns = min(len(families), 3)
    rows = math.ceil(len(families) / columns)
    figure = Figure(figsize=(7.2, 1.4 + 1.7 * rows), layout="constrained")
    panels = {name: figure.add_subplot(rows, columns, n) for n, name in enumerate(families, 1)}
    for number, (name, axes) in enumerate(panels.items()):
        axes.set(title=name, xlabel=xlabel * (number >= len(families) - columns))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(4))
    figure.suptitle(wrap(title, 80))
    figure.supylabel(ylabel, fontsize=9)
    return figure, panels


def _add_legend(
    figure: Figure,
    models: Sequence[str],
    baselines: Mapping[str, str],
    scheme: Scheme,
    more: Mapping[str, Line2D] | None = None,
) -> None:
    """Name the models, and the baselines, which `baselines` maps to their line styles."""
    handles = [scheme.model(model).handle() for model in models]
    handles += [Line2D([], [], color="black", ls=style, lw=0.9) for style in baselines.values()]
    handles += (more or {}).values()
    labels = [*map(wrap, models), *baselines, *(more or {})]
    figure.legend(handles, labels, loc="outside lower center", ncols=3)
