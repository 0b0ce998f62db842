"""Draws a task's figures, and saves each as PNG and PDF."""

import base64
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from outrange.report.figures.bars import draw_bars
from outrange.report.figures.curves import draw_curves
from outrange.report.figures.heatmaps import draw_heatmaps
from outrange.report.figures.losses import draw_losses
from outrange.report.figures.pointers import draw_pointers
from outrange.report.figures.profiles import draw_profile
from outrange.report.figures.style import COLORS, STYLE
from outrange.report.figures.trends import draw_trends
from outrange.report.results import StoredGroup
from outrange.report.summary import GroupSummary
from outrange.store.files import write_file

CAPTIONS = {
    "heatmap": "The score at each place in the range, pooled over seeds. Cells outside both "
    "outlines are extrapolation; a gray cell had no test example.",
    "trend": "The score against a value of the grid. Lines join the means, and dots are seeds.",
    "profile": "The score at each place in the range: the mean, and a dot for each seed.",
    "curve": "The first seed's own answers and the right ones, with the training range shaded. "
    "Answers that are not numbers, or lie off the scale, are left out.",
    "scores": "The score on each split. Bars are means over seeds, and vertical lines their 95% "
    "t intervals, cut off at 0 and 100.",
    "loss": "Loss during training, one line for each seed and split. Outside splits are logged "
    "on a small sample, as they were set when the run was trained, and never steer training.",
    "pointers": "Where each head points at each step of the answer. A diagonal that starts over "
    "is a pointer that walks along a stretch of the prompt and jumps back to its start. Heads "
    "that the model does not need may do anything.",
}
# No dates inside, so that the same results give the same files.
_METADATA: dict[str, dict[str, str | None]] = {"png": {}, "pdf": {"CreationDate": None}}


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png_base64: str
    inches: float


def draw_task(
    number: int, groups: Sequence[StoredGroup], summaries: Sequence[GroupSummary], folder: Path
) -> list[Picture]:
    stem = "-".join([str(number), *re.findall(r"[a-z0-9]+", groups[0].task.label.lower()[:40])])
    with matplotlib.rc_context(STYLE):
        return [
            _save(figure, folder, f"{stem}-{kind}" + f"-{sheet}" * (sheet > 1), CAPTIONS[kind])
            for kind, sheet, figure in _figures(groups, summaries)
            if figure is not None
        ]


def _figures(
    groups: Sequence[StoredGroup], summaries: Sequence[GroupSummary]
) -> Iterator[tuple[str, int, Figure | None]]:
    """Models share a sheet for as long as there are colors to tell them apart."""
    for sheet, figure in enumerate(draw_trends(groups, summaries), 1):
        yield "trend", sheet, figure
    for sheet, start in enumerate(range(0, len(groups), len(COLORS)), 1):
        some = slice(start, start + len(COLORS))
        verdicts = [summary.verdict for summary in summaries[some]]
        yield "heatmap", sheet, draw_heatmaps(groups[some], verdicts)
        yield "profile", sheet, draw_profile(groups[some])
        yield "curve", sheet, draw_curves(groups[some])
        yield "scores", sheet, draw_bars(summaries[some])
        yield "loss", sheet, draw_losses(groups[some])
    for sheet, figure in enumerate(filter(None, map(draw_pointers, groups)), 1):
        yield "pointers", sheet, figure


def _save(figure: Figure, folder: Path, name: str, caption: str) -> Picture:
    files = {kind: io.BytesIO() for kind in _METADATA}
    for kind, file in files.items():
        figure.savefig(file, format=kind, metadata=_METADATA[kind])
        write_file(folder / f"{name}.{kind}", file.getvalue())
    png = base64.b64encode(files["png"].getvalue()).decode()
    return Picture(name, caption, png, figure.get_figwidth())
