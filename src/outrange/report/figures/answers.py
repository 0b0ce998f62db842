"""Figures of the answers themselves: why they are wrong, and their values against the input."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from outrange.core.formatting import percent
from outrange.report.figures.canvas import SHADE, Figure, wrap
from outrange.report.figures.looks import Scheme
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.splits import Scores

MAX_POINTS = 1000
_RIGHT = "#EFEFEF"
MIN_LABELED = 6  # percent; a thinner bar has no room for its number


def draw_causes(
    models: Mapping[str, Mapping[str, Scores]], title: str, scheme: Scheme
) -> Figure | None:
    """Divide each split's answers into the right ones, and the wrong ones by their cause.

    `models` holds the shares of all answers, by model, split and cause.
    """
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


def draw_curves(groups: Sequence[StoredGroup], scheme: Scheme) -> Figure | None:
    """Draw each model's answers against its inputs, where both spell numbers."""
    runs = {g.model: run for g in groups if (run := g.first_tested)}
    if not runs:
        return None
    figure = Figure(figsize=(7.2, 1.1 + 1.4 * len(runs)), layout="constrained")
    column = figure.subplots(len(runs), sharex=True, squeeze=False)[:, 0]
    for axes, (model, run) in zip(column, runs.items(), strict=True):
        tables = {split: _numbers(run.examples(split).head(MAX_POINTS)) for split in run.tests}
        points = pd.concat(tables.values()).sort_values("x")
        if "id" in tables:
            axes.axvspan(*tables["id"]["x"].agg(["min", "max"]), color=SHADE, linewidth=0)
        axes.plot(points["x"], points["right"], color="black", linewidth=0.7)
        axes.plot(points["x"], points["given"], ".", color=scheme.model(model).color, markersize=2)
        low, high = points["right"].agg(["min", "max"])
        margin = 0.15 * (high - low) or 1
        axes.set(ylim=(low - margin, high + margin), xmargin=0, ylabel="answer")
        axes.set_title(f"{wrap(model, 50)}, seed {run.entry.seed}", loc="left")
        if hidden := 1 - points["given"].between(low - margin, high + margin).mean():
            axes.set_title(f"{percent(hidden)}% of answers left out", loc="right", fontsize=8)
    column[-1].set_xlabel("input")
    figure.suptitle(wrap(groups[0].task.label, 80))
    handles = [
        Line2D([], [], color="black", linewidth=0.7),
        Line2D([], [], color="#555555", marker=".", markersize=3, linestyle=""),
        Patch(color=SHADE),
    ]
    labels = ["right answer", "model's answer", "training range"]
    figure.legend(handles, labels, loc="outside lower center", ncols=3)
    return figure


def _numbers(examples: pd.DataFrame) -> pd.DataFrame:
    answers = examples["generated"].fillna(examples["pred"])
    texts = {"x": examples["input"].str.rstrip("="), "right": examples["target"], "given": answers}
    return pd.DataFrame({key: pd.to_numeric(text, errors="coerce") for key, text in texts.items()})
