"""Attention maps of a model's most telling heads, in range and on the longest lengths."""

from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator

from outrange.report.figures.heads import SCORES, head_scores, top_head
from outrange.report.figures.scheme import Scheme
from outrange.report.figures.style import Figure, wrap
from outrange.verdicts.results import StoredGroup

MAX_NAMED_CHARACTERS = 32


def draw_maps(group: StoredGroup, scheme: Scheme) -> Figure | None:
    """The heads are chosen in range, so the outside map shows what became of them."""
    run = group.first_tested
    if run is None or not (scores := head_scores(run)):
        return None
    outside = [split for split in scores if split != "id"]
    splits = ["id", *sorted(outside, key=lambda s: max(group.task.cells[s], default=()))[-1:]]
    examples = {s: found for s in splits if (found := run.folder.attention(run.entry.tests[s]))}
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
