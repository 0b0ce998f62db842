"""Which figures a task gets."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice

from outrange.report.figures.bars import draw_bars
from outrange.report.figures.captions import TASK_CAPTIONS
from outrange.report.figures.causes import draw_causes
from outrange.report.figures.curves import draw_curves
from outrange.report.figures.family_errors import draw_epochs, draw_family_errors, draw_horizons
from outrange.report.figures.forecasts import draw_forecasts
from outrange.report.figures.gates import draw_gates
from outrange.report.figures.heads import draw_heads
from outrange.report.figures.heatmaps import draw_heatmaps
from outrange.report.figures.lengths import draw_lengths
from outrange.report.figures.losses import draw_losses
from outrange.report.figures.maps import draw_maps
from outrange.report.figures.models import draw_models
from outrange.report.figures.pictures import Picture, Sheet, render_sheets
from outrange.report.figures.pointers import draw_pointers
from outrange.report.figures.profiles import draw_profile
from outrange.report.figures.scheme import SHEET, Scheme
from outrange.report.figures.states import draw_states
from outrange.report.figures.style import Figure
from outrange.report.figures.trends import draw_trends
from outrange.report.selection import Selection
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.summary import GroupSummary

_IN_TABLES = ("scores", "causes", "loss")


def draw_task(
    number: int,
    groups: Sequence[StoredGroup],
    summaries: Sequence[GroupSummary],
    shown: Selection,
    scheme: Scheme,
) -> list[Picture]:
    task = groups[0].task.label
    models = shown.models[task]
    own = [group for group in groups if group.model in models]
    is_part = len(own) < len(groups)
    parts = (
        sheets_of_all(groups, summaries, is_part, scheme),
        sheets_of_each(own, [s for s in summaries if s.model in models], shown.brief, scheme),
    )
    drawn = (islice((s for s in part if s[2]), 1 if shown.lean else None) for part in parts)
    return render_sheets(chain(*drawn), stem_of(number, task), TASK_CAPTIONS)


def stem_of(number: int, task: str) -> str:
    return "-".join([str(number), *(re.findall(r"[a-z0-9]+", task.lower()[:40]) or ["task"])])


def sheets_of_all(
    groups: Sequence[StoredGroup],
    summaries: Sequence[GroupSummary],
    with_scatter: bool,
    scheme: Scheme,
) -> Iterator[Sheet]:
    if "state" in groups[0].task.figures:
        yield "state", 1, draw_states(groups, summaries, scheme)
    for sheet, figure in enumerate(draw_trends(groups, summaries, scheme), 1):
        yield "trend", sheet, figure
    if with_scatter:
        yield "models", 1, draw_models(summaries, scheme)


def sheets_of_each(
    groups: Sequence[StoredGroup], summaries: Sequence[GroupSummary], brief: bool, scheme: Scheme
) -> Iterator[Sheet]:
    """Models share a sheet for as long as they can be told apart on it.

    `brief` leaves out what the tables and the figure over lengths show, and maps but the first.
    """
    kinds = groups[0].task.figures
    if brief and "length" in kinds:
        kinds = [kind for kind in kinds if kind not in _IN_TABLES]
    for sheet, start in enumerate(range(0, len(groups), SHEET), 1):
        some = slice(start, start + SHEET)
        drawers = _drawers(groups[some], summaries[some], scheme)
        for kind in filter(drawers.__contains__, dict.fromkeys([*kinds, "heads"])):
            yield kind, sheet, drawers[kind]()
    maps = filter(None, (draw_maps(group, scheme) for group in groups))
    for sheet, figure in enumerate(islice(maps, 1 if brief else None), 1):
        yield "attention", sheet, figure
    pointers = filter(None, (draw_pointers(group, scheme) for group in groups))
    for sheet, figure in enumerate(pointers, 1):
        yield "pointers", sheet, figure


def _drawers(
    groups: Sequence[StoredGroup], summaries: Sequence[GroupSummary], scheme: Scheme
) -> dict[str, Callable[[], Figure | None]]:
    task = groups[0].task.label
    return {
        "heatmap": lambda: draw_heatmaps(
            groups, [summary.verdict for summary in summaries], scheme
        ),
        "length": lambda: draw_lengths({group.model: [group] for group in groups}, task, scheme),
        "profile": lambda: draw_profile(groups, scheme),
        "curve": lambda: draw_curves(groups, scheme),
        "scores": lambda: draw_bars(summaries, scheme),
        "causes": lambda: draw_causes({own.model: own.causes for own in summaries}, task, scheme),
        "loss": lambda: draw_losses(groups, scheme),
        "families": lambda: draw_family_errors(summaries, scheme),
        "horizon": lambda: draw_horizons(summaries, scheme),
        "epochs": lambda: draw_epochs(groups, summaries, scheme),
        "forecasts": lambda: draw_forecasts(groups, scheme),
        "gate": lambda: draw_gates(summaries, scheme),
        "heads": lambda: draw_heads(groups, scheme),
    }
