"""Figures of attention: each head's scores in and out of range, and maps of the top heads."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator

from outrange.report.figures.canvas import Figure, baseline_handle, wrap
from outrange.report.figures.looks import Scheme
from outrange.verdicts.evidence.attention import Attention, HeadScores
from outrange.verdicts.evidence.base import StoredTest
from outrange.verdicts.results import StoredGroup, StoredRun

SCORES = {"induction": "induction score", "aligned": "aligned attention"}
MAX_HEADS_WITH_NUMBERS = 8
MAX_NAMED_CHARACTERS = 32


def head_scores(run: StoredRun) -> dict[str, HeadScores]:
    """Read a run's scores by split. Without `id`, which the others are read against, give none."""
    found = {
        split: HeadScores.read(StoredTest(run.folder, run.entry.tests[split]))
        for split in run.tests
    }
    return {split: scores for split, scores in found.items() if scores} if found.get("id") else {}


def top_head(scores: HeadScores, kind: str) -> tuple[int, int] | None:
    """Give the top head's layer and its number there, or None if the task has no such places."""
    by_head = getattr(scores, kind)
    if np.isnan(by_head).all():
        return None
    return divmod(int(np.nanargmax(by_head)), int(by_head.shape[1]))


def draw_heads(groups: Sequence[StoredGroup], scheme: Scheme) -> Figure | None:
    """Draw each head's scores for the first seed: a head's number means nothing in another."""
    runs = [(group.model, run) for group in groups if (run := group.first_tested)]
    models = [(model, run.entry.seed, found) for model, run in runs if (found := head_scores(run))]
    if not models:
        return None
    heights = [0.85 + 0.2 * len(splits) for _, _, splits in models]
    figure = Figure(figsize=(7.2, 0.5 + sum(heights)), layout="constrained")
    grid = figure.subplots(len(models), 2, squeeze=False, sharey="row", height_ratios=heights)
    shades = colormaps["Greys"].with_extremes(bad="none")
    for row, (model, seed, splits) in zip(grid, models, strict=True):
        layers, heads = splits["id"].induction.shape
        count = layers * heads
        for axes, (kind, name) in zip(row, SCORES.items(), strict=True):
            table = np.array([getattr(scores, kind).ravel() for scores in splits.values()])
            even = np.array([[getattr(scores, f"{kind}_chance")] for scores in splits.values()])
            # The column for even attention stays wide enough for its label.
            width = max(1, round(count / MAX_HEADS_WITH_NUMBERS))
            shown = np.hstack([table, np.repeat(even, width, axis=1)])
            axes.patch.set(hatch="///", edgecolor="#cccccc")  # shows where there is no score
            image = axes.imshow(shown, cmap=shades, vmin=0, vmax=1, aspect="auto")
            if count <= MAX_HEADS_WITH_NUMBERS:
                for (y, x), value in np.ndenumerate(shown):
                    text = "–" if np.isnan(value) else f"{value:.2f}"
                    color = "white" if value > 0.6 else "black"
                    axes.text(x, y, text, ha="center", va="center", size=7, color=color)
            step = 1 if count <= MAX_HEADS_WITH_NUMBERS else heads * -(-layers // 8)
            ticks = {n: f"{n // heads + 1}.{n % heads + 1}" for n in range(0, count, step)}
            ticks[count + width // 2] = "even"
            axes.set_xticks(list(ticks), list(ticks.values()), fontsize=7.5)
            axes.set_yticks(range(len(splits)), scheme.split_names(splits))
            axes.vlines(np.arange(1, layers + 1) * heads - 0.5, -0.5, len(splits) - 0.5, "#999999")
            axes.set(xlabel="layer.head", title=f"{wrap(model)}, seed {seed}\n{name}")
            axes.spines[:].set(visible=True, color="#999999")
            axes.tick_params(length=0)
    figure.colorbar(image, ax=figure.axes, label="attention", pad=0.02, aspect=12 * len(models))
    figure.suptitle(wrap(groups[0].task.label, 80))
    return figure


def draw_top_heads(lines: Mapping[str, Sequence[StoredGroup]], scheme: Scheme) -> Figure | None:
    """Draw, across tasks, what becomes of the head that scores highest in range."""
    runs = {name: [r for g in groups if (r := g.first_tested)] for name, groups in lines.items()}
    scored = {name: list(filter(None, map(head_scores, own))) for name, own in runs.items()}
    splits = list(dict.fromkeys(s for tasks in scored.values() for task in tasks for s in task))
    if not splits:
        return None
    figure = Figure(figsize=(7.2, 2.7 + 0.1 * len(lines)), layout="constrained")
    having = [name for name, tasks in scored.items() if tasks]
    shifts = dict(zip(having, np.linspace(-0.3, 0.3, len(having) + 2)[1:], strict=False))
    row, legend = figure.subplots(1, 2, gridspec_kw={"wspace": 0.06}), {}
    for axes, (kind, name) in zip(row, SCORES.items(), strict=True):
        for label, tasks in scored.items():
            if by_split := _top_scores(tasks, kind):
                color, marker = scheme.model(label)
                places = {
                    splits.index(split) + shifts[label]: own for split, own in by_split.items()
                }
                each = [(x, score) for x, own in places.items() for score, _ in own]
                axes.plot(*np.transpose(each), ".", color=color, ms=3, mew=0, alpha=0.35)
                x = sorted(places)
                means, even = np.transpose([np.mean(places[place], axis=0) for place in x])
                axes.plot(x, even, "--", color=color, lw=0.7)
                axes.plot(x, means, color=color, marker=marker, ms=3.5)
                legend[label] = scheme.model(label).handle()
        axes.set_xticks(range(len(splits)), scheme.split_names(splits))
        axes.set(ylabel=f"{name} of the top head", xlabel="split", ylim=(-0.03, 1.03), xmargin=0.1)
    handles, labels = [*legend.values(), baseline_handle()], [*map(wrap, legend), "even attention"]
    figure.legend(handles, labels, loc="outside lower center", ncols=3)
    return figure


def _top_scores(
    tasks: Sequence[Mapping[str, HeadScores]], kind: str
) -> dict[str, list[tuple[float, float]]]:
    """Give by split the score of each task's top head, and that of even attention."""
    found: dict[str, list[tuple[float, float]]] = {}
    for splits in tasks:
        head = top_head(splits["id"], kind)
        for split, scores in splits.items():
            if head and not np.isnan(score := float(getattr(scores, kind)[head])):
                found.setdefault(split, []).append((score, getattr(scores, f"{kind}_chance")))
    return found


def draw_maps(group: StoredGroup, scheme: Scheme) -> Figure | None:
    """Draw the maps of the heads that score highest in range, there and on the longest split."""
    run = group.first_tested
    if run is None or not (scores := head_scores(run)):
        return None
    outside = [split for split in scores if split != "id"]
    splits = ["id", *sorted(outside, key=lambda s: max(group.task.cells[s], default=()))[-1:]]
    examples = dict(Attention().stored(run.folder, {s: run.entry.tests[s] for s in splits}))
    heads: dict[tuple[int, int], list[str]] = {}
    for kind, name in reversed(SCORES.items()):
        if head := top_head(scores["id"], kind):
            heads.setdefault(head, []).append(name)
    heads = heads or {(0, 0): []}
    figure = Figure(figsize=(7.2, 0.6 + 2.2 * len(heads)), layout="constrained")
    grid = figure.subplots(len(heads), len(examples), squeeze=False)
    # Attention that is spread over 200 places would not show on a linear scale.
    scale = PowerNorm(0.5, 0, 1)
    for row, (head, reasons) in zip(grid, heads.items(), strict=True):
        for axes, (split, example) in zip(row, examples.items(), strict=True):
            weights = example.maps[head].astype(float)
            image = axes.imshow(weights, "Greys", scale, aspect="auto", interpolation="nearest")
            axes.axvline(example.answer_start - 0.5, color="black", linewidth=0.7, ls="dotted")
            read, predicted = example.tokens_read, example.tokens[example.answer_start :]
            if len(read) * max(map(len, read)) <= MAX_NAMED_CHARACTERS:
                axes.set_xticks(range(len(read)), read, fontsize=7)
                axes.set_yticks(range(len(predicted)), predicted, fontsize=7)
                axes.set(xlabel="token attended to", ylabel="token predicted")
            else:
                axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
                axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
                axes.set(xlabel="place attended to", ylabel="answer step")
            why = f"\ntop {' and '.join(reasons)}" if reasons and split == "id" else ""
            title = f"head {head[0] + 1}.{head[1] + 1} on {scheme.split_name(split)}{why}"
            axes.set_title(title, fontsize=8.5)
            axes.spines[:].set(visible=True, color="#bbbbbb")
    ticks = [0, 0.05, 0.25, 0.5, 1]
    figure.colorbar(image, ax=figure.axes, label="attention", ticks=ticks, shrink=0.8, pad=0.02)
    figure.suptitle(wrap(f"{group.task.label}: {group.model}, seed {run.entry.seed}", 80))
    return figure
