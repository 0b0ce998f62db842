"""Where each head of a model reads the prompt, step by step."""

import math

import numpy as np
from matplotlib.figure import Figure

from outrange.report.figures.style import wrap
from outrange.report.results import StoredGroup

COLUMNS = 4
MAX_HEADS = 16


def draw_pointers(group: StoredGroup) -> Figure | None:
    """For the first seed that has a reading, on its last split that does: the farthest out."""
    found = (
        (run.entry.seed, split, test.reading)
        for run in group.runs
        for split, test in reversed(run.tests.items())
        if test.reading
    )
    if (first := next(found, None)) is None:
        return None
    seed, split, reading = first
    heads = np.array(reading.weights[:MAX_HEADS])
    columns, rows = min(COLUMNS, len(heads)), math.ceil(len(heads) / COLUMNS)
    figure = Figure(figsize=(8.4, 2.2 * rows + 0.7), layout="constrained")
    size = min(7.5, 115 / len(reading.prompt))
    for number, weights in enumerate(heads):
        axes = figure.add_subplot(rows, columns, number + 1)
        image = axes.imshow(weights, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes.set_xticks(range(len(reading.prompt) + 1), ["▸", *reading.prompt], fontsize=size)
        axes.set_yticks(range(0, len(weights), 5))
        axes.tick_params(length=0, labelleft=number % columns == 0)
        axes.set_title(f"head {number + 1}")
        axes.spines[:].set(visible=True, color="#bbbbbb")
    figure.colorbar(image, ax=figure.axes, label="pointer weight", shrink=0.7, pad=0.02)
    figure.suptitle(f"{wrap(group.model, 70)}, seed {seed}, on an input from {split}", size=10)
    figure.supxlabel("place in the prompt (▸ is the begin mark)", size=9)
    figure.supylabel("answer step", size=9)
    return figure
