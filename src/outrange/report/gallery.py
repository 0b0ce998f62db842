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
from outrange.report.figures.heatmaps import draw_heatmaps
from outrange.report.figures.losses import draw_losses
from outrange.report.figures.style import COLORS, STYLE
from outrange.report.results import StoredGroup
from outrange.report.summary import GroupSummary
from outrange.store.files import write_file

CAPTIONS = {
    "heatmap": "The score at each place in the range, pooled over seeds. Cells outside both "
    "outlines are extrapolation; a gray cell had no test example.",
    "scores": "The score on each split. Bars are means over seeds, and vertical lines their 95% "
    "t intervals, cut off at 0 and 100.",
    "loss": "Loss during training, one line for each seed and split. Outside splits are logged "
    "on a small sample, and never steer training.",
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
    pictures = []
    with matplotlib.rc_context(STYLE):
        for sheet, start in enumerate(range(0, len(groups), len(COLORS)), 1):
            some = slice(start, start + len(COLORS))
            for kind, figure in _figures(groups[some], summaries[some]):
                if figure is not None:
                    name = f"{stem}-{kind}" + f"-{sheet}" * (sheet > 1)
                    pictures.append(_save(figure, folder, name, CAPTIONS[kind]))
    return pictures


def _figures(
    groups: Sequence[StoredGroup], summaries: Sequence[GroupSummary]
) -> Iterator[tuple[str, Figure | None]]:
    yield "heatmap", draw_heatmaps(groups, [summary.verdict for summary in summaries])
    yield "scores", draw_bars(summaries)
    yield "loss", draw_losses(groups)


def _save(figure: Figure, folder: Path, name: str, caption: str) -> Picture:
    files = {kind: io.BytesIO() for kind in _METADATA}
    for kind, file in files.items():
        figure.savefig(file, format=kind, metadata=_METADATA[kind])
        write_file(folder / f"{name}.{kind}", file.getvalue())
    png = base64.b64encode(files["png"].getvalue()).decode()
    return Picture(name, caption, png, figure.get_figwidth())
