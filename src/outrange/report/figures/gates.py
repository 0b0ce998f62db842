"""The weight that a model's gate gives each of its estimates, by family."""

from collections.abc import Sequence

import numpy as np
from matplotlib.patches import Patch

from outrange.report.figures.scheme import Scheme
from outrange.report.figures.style import Figure, wrap
from outrange.verdicts.summary import GroupSummary, families_of


def draw_gates(groups: Sequence[GroupSummary], scheme: Scheme) -> Figure | None:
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
