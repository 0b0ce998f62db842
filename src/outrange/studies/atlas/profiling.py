"""`profile` trains a layer by the protocol of the atlas, and makes its card."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from outrange.core.errors import InputError, located, shorten, unknown
from outrange.core.formatting import plural, series
from outrange.models.base import Model, count_parameters
from outrange.models.mixers import MIXERS
from outrange.models.mixers.building import is_mixer
from outrange.report.build import Report
from outrange.report.ownership import OwnFiles
from outrange.runs.progress import Reporter
from outrange.studies.atlas.card import Card, TaskCard, card_page, sentences
from outrange.studies.atlas.stored import LEVELS, STUDY, Atlas, Result, stored_atlas
from outrange.studies.execution import default_folder, run_study
from outrange.studies.spec.groups import expand
from outrange.studies.spec.matching import TOLERANCE
from outrange.studies.spec.study_file import Study, Table, load_study
from outrange.usercode import faults_as_input_errors, is_reference, shown
from outrange.usercode.code import is_code
from outrange.usercode.loading import reading_once
from outrange.usercode.registry import name_of
from outrange.verdicts.findings import Verdict
from outrange.verdicts.notes import groups_by_note, is_of_tuning, merged_notes
from outrange.verdicts.results import load_results
from outrange.verdicts.summarizing import summarize
from outrange.verdicts.summary import GroupSummary

MAX_NAME = 200
PAGE = "card.html"


@dataclass(frozen=True)
class Protocol:
    """The atlas's study, with one layer in the place of all its models."""

    study: Table
    label: str
    """A known layer has its label in the atlas."""
    notes: list[str]


@reading_once()
def protocol_for(
    layer: object,
    options: Mapping[str, Any],
    tasks: Sequence[str] | None,
    quick: bool,
    precision: str = "fp32",
) -> Protocol:
    if precision not in ("fp32", "bf16"):
        raise InputError(f"a profile cannot have the precision {precision!r}. Give fp32 or bf16.")
    atlas = load_study(STUDY, "small", {}).study
    model = _model_of(layer, options, atlas)
    only_for = model.pop("only_for", None)
    study = atlas.model_dump() | {
        "name": shorten(f"profile of {model['label']}", MAX_NAME),
        "description": "The layer is trained as the models of the atlas are.",
        "seeds": list(atlas.seeds[:1] if quick else atlas.seeds),
        "tasks": _chosen(atlas.tasks, tasks, only_for, model["label"]),
        "models": [model],
    }
    notes = []
    if precision == "bf16":
        study["train"] = atlas.train | {"precision": precision}
        notes.append(
            "It computes in bf16 and the known layers in fp32, so the comparison may handicap it: "
            "a recurrence in bf16 can lose the state that it tracks."
        )
    if left_out := tasks is None and len(atlas.tasks) - len(study["tasks"]):
        notes.append(
            f"It cannot take {left_out} of the tasks, which have labels inside the prompt."
        )
    if "mixer" in model:
        narrow = model | {"ffn_width": model["width"]}
        size, position = _size_and_position(narrow, atlas)
        if size > atlas.match_parameters:
            study |= {"match_parameters": False, "models": [narrow]}
        if size > atlas.match_parameters * (1 + TOLERANCE):
            notes.append(
                f"Even with a narrow feed-forward layer it has {size:,} parameters, and the known "
                f"layers have {atlas.match_parameters:,}, so the comparison favors it."
            )
        if position == "none":
            notes.append("It is given no positions, while the atlas's attention has rotary ones.")
    return Protocol(study, model["label"], notes)


def _model_of(layer: object, options: Mapping[str, Any], atlas: Study) -> Table:
    known = {str(model.get("label", model["name"])): model for model in atlas.models}
    if isinstance(layer, partial) and not layer.args:  # so that the label shows its keywords
        options, layer = {**layer.keywords, **options}, layer.func
    if not (isinstance(layer, str) or is_code(layer)):
        raise InputError("the layer is no name or class. In place of an instance, give its class.")
    if (name := name_of(layer, Path.cwd())) in known:
        model, label = {**known[name]}, name
    elif is_reference(name) or is_code(layer):
        kind = MIXERS.load(name if isinstance(layer, str) else layer)
        if isinstance(kind, type) and issubclass(kind, Model):
            raise InputError(
                f"{shown(name)} is a whole model, and a profile takes a layer. "
                f"To train it as the atlas does, put it in the file from `outrange show {STUDY}`."
            )
        model, label = {**atlas.models[0], "mixer": layer}, shown(name).rpartition(":")[2]
        if not is_mixer(kind):  # a Mixer gets the atlas's heads, as the known layers do
            del model["heads"]  # the layer's own default holds
        label = f"your {label}" if label in known else label
    else:
        raise InputError(f"{unknown('layer', name, known)} Your own is named as my_file.py:Name.")
    if options:
        if isinstance(model.get("mixer", []), list):
            raise InputError(f"{label} is not a single layer, so it takes no options here.")
        model["mixer_options"] = {**model.get("mixer_options", {}), **options}
        label += f" ({', '.join(f'{key}={shown(value)}' for key, value in options.items())})"
    return model | {"label": label}


def _chosen(
    tasks: list[Table], wanted: Sequence[str] | None, only_for: list[str] | None, label: str
) -> list[Table]:
    by_name = {task["name"]: task for task in tasks}
    possible = only_for or list(by_name)
    if wanted is not None and not wanted:
        raise InputError(f"no task is chosen. Choose from: {', '.join(possible)}.")
    for name in wanted or ():
        if name not in by_name:
            raise InputError(unknown("task of the atlas", name, by_name))
        if name not in possible:
            raise InputError(f"{label} cannot take {name}, which has labels inside the prompt.")
    return [task for name, task in by_name.items() if name in (wanted or possible)]


def _size_and_position(model: Table, atlas: Study) -> tuple[int, str]:
    """Build the layer on the atlas's first task, so that a choice of tasks changes no run."""
    study = Study.parse({"name": STUDY, "seeds": [0], "tasks": atlas.tasks[:1], "models": [model]})
    try:
        setup = expand(study, Path.cwd())[0].trials[0].setup
        with located(model["label"]), faults_as_input_errors():
            size = count_parameters(setup.new_model(0))
    except InputError as error:
        raise InputError(
            f"{error}\nA profile builds the layer at width {model['width']}, and takes its other "
            "arguments from --set KEY=VALUE (options= in Python). To change more than those, "
            f"start from `outrange show {STUDY}`."
        ) from error
    return size, dict(setup.model_part.options)["position"]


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
    card = card_of(report if atlas.has_ladders else _without_ladders(report), protocol, atlas)
    with (own := OwnFiles(report.folder)).locked():
        own.replace({PAGE: card_page(card, atlas).encode()}, stale=())
    return card


def _without_ladders(report: Report) -> Report:
    """Judge the layer by its test examples alone, as the known layers were."""
    results = load_results([report.folder])
    groups = [replace(group, has_ladders=False) for group in results.groups]
    return replace(report, summary=summarize(replace(results, groups=groups)))


def card_of(report: Report, protocol: Protocol, atlas: Atlas) -> Card:
    groups = report.summary.groups
    tasks = [TaskCard.beside(Result.of(group), atlas, group.notes) for group in groups]
    seeds, stored_seeds = groups[0].seeds, len(atlas.results[0].seeds)
    notes = [
        f"The known layers were not trained again. Their figures are stored in the atlas, from "
        f"{plural(stored_seeds, 'seed')} on {atlas.origin.hardware}."
    ]
    notes += _of_challenges(groups)
    if not atlas.has_ladders and any(task.holds_to for task in tasks):
        notes.append(
            "The known layers had no ladder of lengths, so this card leaves it out too. "
            "The report has the lengths that the ladder gives."
        )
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


def _of_challenges(groups: Sequence[GroupSummary]) -> Iterator[str]:
    """Say that the card leaves the challenge out, and where that makes a difference."""
    if any(run.challenge and run.challenge.families for group in groups for run in group.runs):
        yield (
            "The known layers were not challenged, so this card compares verdicts from before the "
            "challenge. The report has those after it."
        )
    if tasks := [g.task for g in groups if any(run.verdict == Verdict.BRITTLE for run in g.runs)]:
        yield f"On {series(tasks)}, the challenge finds a seed brittle."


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
