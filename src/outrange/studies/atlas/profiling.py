"""`profile` trains layers on the tasks of the atlas, and makes their card."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from outrange.core.errors import InputError
from outrange.core.formatting import plural, series
from outrange.report.build import Report
from outrange.report.ownership import OwnFiles
from outrange.report.wording import explain_challenge
from outrange.runs.progress import Reporter
from outrange.store.folders import StudyFolder
from outrange.studies.atlas.card import Card, TaskCard, card_page, sentences
from outrange.studies.atlas.protocol import (
    OLDER_DESCRIPTION,
    Protocol,
    protocol_for,
)
from outrange.studies.atlas.stored import (
    BARE,
    BARE_TASKS,
    LEVELS,
    OWN_RECIPE,
    Atlas,
    Result,
    has_solved_range,
    level,
    stored_atlas,
)
from outrange.studies.execution import default_folder, run_study
from outrange.verdicts.notes import groups_by_note, is_of_tuning, merged_notes
from outrange.verdicts.summary import GroupSummary

PAGE = "card.html"


def profile(
    layer: object,
    out: str | PathLike[str] | None = None,
    *,
    options: Mapping[str, Any] | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    overrides: Mapping[str, Any] | None = None,
    tasks: str | Sequence[str] | None = None,
    quick: bool = False,
    precision: str = "fp32",
    device: str = "auto",
    workers: int | None = None,
    progress: bool = True,
) -> Card:
    """Check a layer, train it on the atlas's tasks until it fits, and set it beside the known ones.

    `layer` is a class, `my_file.py:Layer`, or the name of a built-in mixer or of a model of the
    atlas, and `options` are its keyword arguments. A list of layers stands on one card, with each
    one's differences from the first. So do the values in `vary`, as in {"window": [4, 8]}.

    `overrides` changes the training by dotted paths, as in {"train.max_steps": 16000} or
    {"models.width": 64}. `tasks` picks some of the atlas's. `quick` trains one seed in place of
    three, with a lower ceiling on its steps. `precision="bf16"` is for a layer whose kernels
    refuse the atlas's fp32. Without `out`, it gets a folder in `outrange-results/`. The same call
    resumes, and one without `quick` or with a higher ceiling goes on.
    """
    chosen = [tasks] if isinstance(tasks, str) else tasks
    is_older = out is not None and _has_older_protocol(Path(out))
    protocol = protocol_for(
        layer, options or {}, chosen, quick, precision, vary, overrides, is_older
    )
    if out is None:  # one for each layer, so that a full profile reuses a quick one's runs
        out = default_folder(protocol.study["name"], None, Reporter(progress))
    OwnFiles(Path(out)).check([PAGE])
    report = run_study(protocol.study, out, device=device, workers=workers, progress=progress)
    atlas = stored_atlas().model_copy(update={"results": []} if is_older else {})
    card = card_of(report, protocol, atlas, quick)
    with (own := OwnFiles(report.folder)).locked():
        own.replace({PAGE: card_page(card, atlas).encode()}, stale=())
    return card


def _has_older_protocol(folder: Path) -> bool:
    """Tell whether a folder was begun by the older protocol, which it keeps so as to resume."""
    with suppress(InputError, OSError):  # running the study mends such a folder, or refuses it
        record = StudyFolder(folder).record()
        return record is not None and record.description == OLDER_DESCRIPTION
    return False


def card_of(report: Report, protocol: Protocol, atlas: Atlas, quick: bool = False) -> Card:
    """Make the card of a profile's report."""
    groups = [
        group.model_copy(update={"model": group.model.removesuffix(BARE)})
        for group in report.summary.groups
    ]
    obstacles = [_obstacle(group, protocol) for group in groups]
    tasks = [
        TaskCard.beside(
            Result.of(group),
            atlas,
            group.notes,
            set() if obstacle else _comparable(atlas.on(group.task), protocol),
        )
        for group, obstacle in zip(groups, obstacles, strict=True)
    ]
    of_verdicts = [note for note in groups_by_note(groups) if not is_of_tuning(note)]
    notes = [
        *_of_protocols(groups, protocol, atlas, quick),
        *_of_missing_places(groups, obstacles),
        *merged_notes(groups, of_verdicts),
        *protocol.notes,
        *_departures(tasks, protocol, atlas),
        *report.notices,
    ]
    layers = list(dict.fromkeys(group.model for group in groups))
    for built_in, layer in {group.built_in: group.model for group in groups}.items():
        notes += [f"Built into {layer if layers[1:] else 'it'}: {built_in}"] if built_in else []
    return Card(
        layer=series(layers),
        layers=layers,
        seeds=groups[0].seeds,
        quick=quick,
        tasks=tasks,
        differences=[
            gap.model_copy(
                update={key: getattr(gap, key).removesuffix(BARE) for key in ("model", "reference")}
            )
            for gap in report.summary.differences
        ],
        counterexamples=[
            f"On {group.task}, {group.model} {explain_challenge(group)}."
            for group in groups
            if group.counterexample
        ],
        sentences=sentences(tasks),
        notes=notes,
        failures=report.failures,
        atlas=atlas.origin,
        page=report.folder / PAGE,
    )


def _comparable(known: Sequence[Result], protocol: Protocol) -> set[str]:
    """Name the known layers that a higher ceiling than theirs would not have taken further."""
    had_less = protocol.ceiling > protocol.known_ceiling
    return {peer.model for peer in known if not had_less or has_solved_range(peer)}


def _obstacle(group: GroupSummary, protocol: Protocol) -> str:
    """Name a difference from the known layers' training that could explain a place, if any."""
    if protocol.changed:
        return f"the known layers were not trained with this {series(protocol.changed)}"
    if group.model == OWN_RECIPE:
        return f"{OWN_RECIPE} is trained by a recipe of its own"
    most = protocol.ceiling * protocol.study["train"]["batch_size"]
    was_cut_short = any((run.examples_seen or 0) >= most for run in group.runs)
    if protocol.ceiling < protocol.known_ceiling and was_cut_short:
        return (
            "training went up to its ceiling, and the known layers could train for "
            f"{protocol.known_ceiling:,} steps"
        )
    return ""


def _of_missing_places(groups: Sequence[GroupSummary], obstacles: Sequence[str]) -> Iterator[str]:
    are_several = len({group.model for group in groups}) > 1
    names: dict[str, list[str]] = {}
    for group, obstacle in zip(groups, obstacles, strict=True):
        if obstacle and level(Result.of(group)):
            name = f"{group.task} for {group.model}" if are_several else group.task
            names.setdefault(obstacle, []).append(name)
    for obstacle, own in names.items():
        where = "" if len(own) == len(groups) else f" on {series(own)}"
        yield f"No place is given{where}, because {obstacle}."


def _of_protocols(
    groups: Sequence[GroupSummary], protocol: Protocol, atlas: Atlas, quick: bool
) -> Iterator[str]:
    """Say how the known layers and the profiled ones were trained."""
    if protocol.is_older:
        yield (
            "This folder was begun by the older protocol, and keeps it. Its tasks and budget are "
            "not those of the known layers, so it has no place. To compare, name a new folder."
        )
    else:
        yield (
            "The known layers were not trained again. Their figures are stored in the atlas, from "
            f"{plural(len(atlas.results[0].seeds), 'seed')} on {atlas.origin.hardware}. "
            f"No place counts {OWN_RECIPE}, which has a recipe of its own."
        )
    if atlas.results and protocol.ceiling > protocol.known_ceiling:
        yield (
            "A place counts only the known layers that had solved their training range. The others "
            f"might come further with more than {protocol.known_ceiling:,} steps."
        )
    bare = [task for task in BARE_TASKS if any(group.task == task for group in groups)]
    if bare and not protocol.is_older:
        yield f"On {series(bare)} the frame is bare: it has no convolutions."
    if quick:
        ceiling = groups[0].max_steps or 0
        limit = f" and at most {plural(ceiling, 'step')}" if ceiling else ""
        further = (
            f", up to {protocol.known_ceiling:,} steps"
            if 0 < ceiling < protocol.known_ceiling
            else ""
        )
        seeds = "one seed" if len(groups[0].seeds) == 1 else plural(len(groups[0].seeds), "seed")
        yield (
            f"This quick profile has {seeds}{limit}, and another seed can have other verdicts. "
            f"Run it again without --quick to go on{further}."
        )


def _departures(tasks: Sequence[TaskCard], protocol: Protocol, atlas: Atlas) -> Iterator[str]:
    """Say where a known layer, trained again as it was, does not have its stored verdict."""
    stored = {(r.task, r.model, r.parameters, s.seed): s for r in atlas.results for s in r.seeds}
    # Rounding can also change the rate or the budget that is chosen, and so the run's name.
    is_alike = protocol.ceiling == protocol.known_ceiling and not protocol.changed
    is_alike &= protocol.study["train"]["precision"] == "fp32"
    if names := dict.fromkeys(
        task.task
        for task in tasks
        for seed in task.seeds
        if (known := stored.get((task.task, task.model, task.parameters, seed.seed)))
        if (is_alike or seed.run == known.run) and seed.verdict in LEVELS
        if seed.verdict != known.verdict
    ):
        yield (
            f"On {series(list(names))}, a seed's verdict is not the one in the atlas. Training "
            "magnifies rounding, which differs from one machine to the next."
        )
