"""`profile`: trains a layer as the atlas's models were trained, and makes its card."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from outrange.core.formatting import plural, series
from outrange.report.build import Report
from outrange.runs.progress import Reporter
from outrange.store.ownership import OwnFiles
from outrange.studies.atlas.card import Card, TaskCard, card_page
from outrange.studies.atlas.protocol import Protocol, protocol_for
from outrange.studies.atlas.sentences import sentences
from outrange.studies.atlas.standing import LEVELS
from outrange.studies.atlas.stored import Atlas, Result, stored_atlas
from outrange.studies.execution import default_folder, run_study
from outrange.verdicts.notes import groups_by_note, is_of_tuning, merged_notes

PAGE = "card.html"


def profile(
    layer: object,
    out: str | PathLike[str] | None = None,
    *,
    options: Mapping[str, Any] | None = None,
    tasks: str | Sequence[str] | None = None,
    quick: bool = False,
    precision: str = "fp32",
    device: str = "auto",
    workers: int | None = None,
    progress: bool = True,
) -> Card:
    """Check a layer, train it by the atlas's protocol, and set it beside the known layers.

    `layer` is a class, `my_file.py:Layer`, or the name of one of the atlas's models, and `options`
    are its keyword arguments. `tasks` picks some of the atlas's, and `quick` trains one seed in
    place of three. `precision="bf16"` is for a layer whose kernels refuse the atlas's fp32.
    Without `out`, it gets a folder in `outrange-results/`. The same call resumes.
    """
    chosen = [tasks] if isinstance(tasks, str) else tasks
    protocol = protocol_for(layer, options or {}, chosen, quick, precision)
    if out is None:  # one for each layer, so that a full profile reuses a quick one's runs
        out = default_folder(protocol.study["name"], None, Reporter(progress))
    OwnFiles(Path(out)).check([PAGE])
    report = run_study(protocol.study, out, device=device, workers=workers, progress=progress)
    atlas = stored_atlas()
    card = card_of(report, protocol, atlas)
    with (own := OwnFiles(report.folder)).locked():
        own.replace({PAGE: card_page(card, atlas).encode()}, stale=())
    return card


def card_of(report: Report, protocol: Protocol, atlas: Atlas) -> Card:
    groups = report.summary.groups
    tasks = [TaskCard.beside(Result.of(group), atlas, group.notes) for group in groups]
    seeds, stored_seeds = groups[0].seeds, len(atlas.results[0].seeds)
    notes = [
        f"The known layers were not trained again. Their figures are stored in the atlas, from "
        f"{plural(stored_seeds, 'seed')} on {atlas.origin.hardware}."
    ]
    if quick := len(seeds) < stored_seeds:
        notes.append("This quick profile has one seed, and another seed can have other verdicts.")
    of_verdicts = [note for note in groups_by_note(groups) if not is_of_tuning(note)]
    notes += merged_notes(groups, of_verdicts)
    notes += [*protocol.notes, *_departures(tasks, atlas), *report.notices]
    if built_in := groups[0].built_in:
        notes.append(f"Built into it: {built_in}")
    return Card(
        layer=protocol.label,
        seeds=seeds,
        quick=quick,
        tasks=tasks,
        sentences=sentences(tasks),
        notes=notes,
        failures=report.failures,
        atlas=atlas.origin,
        page=report.folder / PAGE,
    )


def _departures(tasks: Sequence[TaskCard], atlas: Atlas) -> Iterator[str]:
    """Where a known layer, trained again, does not have its stored verdict in some seed."""
    stored = {(r.task, r.model, s.seed): s.verdict for r in atlas.results for s in r.seeds}
    if names := [
        task.task
        for task in tasks
        if any(
            stored.get((task.task, task.model, s.seed), s.verdict) != s.verdict
            for s in task.seeds
            if s.verdict in LEVELS
        )
    ]:
        yield (
            f"On {series(names)}, a seed's verdict is not the one in the atlas. Training "
            "magnifies rounding, which differs from one machine to the next."
        )
