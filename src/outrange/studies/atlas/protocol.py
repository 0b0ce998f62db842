"""The atlas's study with one layer in the place of all its models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from outrange.core.errors import InputError, located, shorten, unknown
from outrange.models.base import Model, count_parameters
from outrange.models.mixers import MIXERS
from outrange.studies.atlas.stored import STUDY
from outrange.studies.spec.groups import expand
from outrange.studies.spec.matching import TOLERANCE
from outrange.studies.spec.study import Study, Table
from outrange.studies.spec.study_file import load_study
from outrange.usercode import faults_as_input_errors, is_reference, shown
from outrange.usercode.code import is_code
from outrange.usercode.loading import reading_once
from outrange.usercode.registry import name_of

MAX_NAME = 200


@dataclass(frozen=True)
class Protocol:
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
    """Always on the same task, so that a choice of tasks changes no run."""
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
