"""A model's answers against its inputs, where both spell numbers."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from outrange.core.formatting import percent
from outrange.report.figures.scheme import Scheme
from outrange.report.figures.style import SHADE, Figure, wrap
from outrange.verdicts.results import StoredGroup

MAX_POINTS = 1000


def draw_curves(groups: Sequence[StoredGroup], scheme: Scheme) -> Figure | None:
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
