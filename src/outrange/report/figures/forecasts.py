"""Forecasts against the truth, on the first test example of each family."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from outrange.report.figures.family_panels import add_legend, family_panels
from outrange.report.figures.scheme import Scheme
from outrange.report.figures.style import SHADE, Figure
from outrange.verdicts.results import StoredGroup

SHOWN_OF_WINDOW = 10


def draw_forecasts(groups: Sequence[StoredGroup], scheme: Scheme) -> Figure | None:
    """A seed gives every model the same examples, so all are drawn from one seed."""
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
    figure, panels = family_panels(list(examples.index), title, "steps ahead", "value")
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
    add_legend(figure, [group.model for group in groups], {}, scheme, truth_line)
    return figure


def _numbers(text: str) -> NDArray[np.float64]:
    numbers = pd.to_numeric(pd.Series(text.split(",")), errors="coerce")
    return numbers.to_numpy(np.float64)
