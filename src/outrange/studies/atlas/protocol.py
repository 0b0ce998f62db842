"""The protocol by which layers are trained for a card: their frames, their budget and their size.

The atlas's study file is the protocol. A profile is that study with other layers in it.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from torch import nn

from outrange.core.errors import InputError, located, shorten, unknown
from outrange.core.formatting import series
from outrange.models.base import Model, count_parameters
from outrange.models.blocks import CausalConvolution
from outrange.models.mixers import MIXERS
from outrange.models.mixers.building import is_mixer
from outrange.studies.atlas.stored import BARE, BARE_TASKS, STUDY
from outrange.studies.spec.groups import expand
from outrange.studies.spec.matching import TOLERANCE
from outrange.studies.spec.study_file import Study, Table, flatten, load_study, read_toml
from outrange.usercode import faults_as_input_errors, is_reference, shown
from outrange.usercode.code import is_code
from outrange.usercode.loading import reading_once
from outrange.usercode.registry import name_of

MAX_NAME, MAX_LAYERS = 200, 12
QUICK_CEILING = 1000
"""The `train.max_steps` of a quick profile."""
SETTABLE = "train", "tune", "eval", "verdict", "models", "seeds"
# The stored description is how a folder tells by which protocol it was begun.
OLDER_DESCRIPTION = "The layer is trained as the models of the atlas are."
DESCRIPTION = "Each layer trains on the atlas's tasks until it fits, in a frame that suits each."
OLDER_FILE = Path(__file__).with_name("older.toml")
_OWN_CONVOLUTION = "convolution_size"
_CHOICES_OF_TASKS = "only_for", "not_for"


@dataclass(frozen=True)
class Protocol:
    """The atlas's study, with the profiled layers in the place of its models."""

    study: Table
    notes: list[str]
    is_older: bool
    """Whether it is that of 0.2.0, with other tasks, one frame and one budget."""
    changed: list[str]
    """The settings in which the user has left the protocol, besides its ceiling and seeds."""
    known_ceiling: int
    """The `train.max_steps` of the known layers."""

    @property
    def ceiling(self) -> int:
        return int(self.study["train"].get("max_steps", 0))


def atlas_study(is_older: bool = False) -> Study:
    atlas = load_study(STUDY, "small", {}).study
    if not is_older:
        return atlas
    older = read_toml(OLDER_FILE)
    newer = older.pop("without")
    models = [model for model in atlas.models if model.get("label") not in newer]
    return atlas.model_copy(update=older | {"models": [*models, *older["models"]]})


def known_models(atlas: Study) -> dict[str, Table]:
    """Give the atlas's models by name. A layer has the frame with convolutions, for every task."""
    named = {str(model.get("label", model["name"])): model for model in atlas.models}
    return {
        name: _for_any_task(model) if "mixer" in model else model
        for name, model in named.items()
        if not name.endswith(BARE)
    }


def _for_any_task(model: Table) -> Table:
    return {key: value for key, value in model.items() if key not in _CHOICES_OF_TASKS}


@reading_once()
def protocol_for(
    layer: object,
    options: Mapping[str, Any],
    tasks: Sequence[str] | None,
    quick: bool,
    precision: str = "fp32",
    vary: Mapping[str, Sequence[Any]] | None = None,
    overrides: Mapping[str, Any] | None = None,
    is_older: bool = False,
) -> Protocol:
    """Give the study that `profile` runs for these arguments, and what qualifies its card."""
    if precision not in ("fp32", "bf16"):
        raise InputError(f"a profile cannot have the precision {precision!r}. Give fp32 or bf16.")
    atlas = atlas_study(is_older)
    layers = list(layer) if isinstance(layer, list | tuple) else [layer]
    models = _models_of(layers, options, vary or {}, atlas)
    settings = dict(flatten(overrides or {}))
    _check_settable(settings)
    study: Table = atlas.model_dump() | {
        # The first layer alone names it, so that others can join it in its folder later.
        "name": shorten(f"profile of {_model_of(layers[0], options, atlas)['label']}", MAX_NAME),
        "description": OLDER_DESCRIPTION if is_older else DESCRIPTION,
        "seeds": list(atlas.seeds[:1] if quick else atlas.seeds),
        "train": atlas.train | {"precision": precision},
        "models": models,
    }
    study = dict(load_study(study, "small", settings).study)
    known_ceiling, steps = atlas.train.get("max_steps", 0), study["train"]["steps"]
    if known_ceiling and "train.max_steps" not in settings and isinstance(steps, int):
        study["train"]["max_steps"] = max(steps, QUICK_CEILING if quick else known_ceiling)
    notes = [*_choose_tasks(study, tasks), *_match_sizes(study, settings, atlas)]
    if precision == "bf16":
        notes.append(
            "It computes in bf16 and the known layers in fp32, so the comparison may handicap it: "
            "a recurrence in bf16 can lose the state that it tracks."
        )
    if not is_older:
        study["models"] = _framed(study["models"])
    return Protocol(
        study=study,
        notes=[*notes, *_of_frames(study["models"], len(models) > 1, atlas)],
        is_older=is_older,
        changed=[key for key in settings if key not in ("train.max_steps", "seeds")],
        known_ceiling=known_ceiling,
    )


def _check_settable(settings: Mapping[str, Any]) -> None:
    for key in settings:
        head, last = key.partition(".")[0], key.rpartition(".")[2]
        if head not in SETTABLE or last in ("models", "name", "label", "mixer", *_CHOICES_OF_TASKS):
            raise InputError(
                f"a profile cannot set {shorten(key)}. It takes keys such as train.max_steps, "
                "models.width and tune.train.learning_rate. To change more, start from "
                f"`outrange show {STUDY}`."
            )


def _models_of(
    layers: Sequence[object],
    options: Mapping[str, Any],
    vary: Mapping[str, Sequence[Any]],
    atlas: Study,
) -> list[Table]:
    """Give a model for each layer with each choice of the varied options."""
    for key, values in vary.items():
        if "." in key:
            raise InputError(f"--vary takes an option of the layer, and {key} is none. Use --set.")
        if key in options:
            raise InputError(f"{key} is both set and varied. Remove one of the two.")
        if not (isinstance(values, list | tuple) and values):
            raise InputError(f"to vary {key}, give a list of values, as in --vary {key}=4,8.")
    if not 0 < (number := len(layers) * prod(map(len, vary.values()))) <= MAX_LAYERS:
        raise InputError(f"a card holds 1 to {MAX_LAYERS} layers, and this has {number:,}.")
    choices = [dict(zip(vary, values, strict=True)) for values in product(*vary.values())]
    models = [_model_of(one, {**options, **own}, atlas) for one in layers for own in choices]
    taken: Counter[str] = Counter()
    for model in models:
        if models.count(model) > 1:
            raise InputError(f"{model['label']} is named twice. Remove one of the two.")
        taken[label := model["label"]] += 1
        model["label"] = label if taken[label] == 1 else f"{label} #{taken[label]}"
    return models


def _model_of(layer: object, options: Mapping[str, Any], atlas: Study) -> Table:
    known = known_models(atlas)
    if isinstance(layer, partial) and not layer.args:  # so that the label shows its keywords
        options, layer = {**layer.keywords, **options}, layer.func
    if not (isinstance(layer, str) or is_code(layer)):
        raise InputError("the layer is no name or class. In place of an instance, give its class.")
    if (name := name_of(layer, Path.cwd())) in known:
        model, label = {**known[name]}, name
    elif name in MIXERS.entries or is_reference(name) or is_code(layer):
        kind = MIXERS.load(name if isinstance(layer, str) else layer)
        if isinstance(kind, type) and issubclass(kind, Model):
            raise InputError(
                f"{shown(name)} is a whole model, and a profile takes a layer. "
                f"To train it as the atlas does, put it in the file from `outrange show {STUDY}`."
            )
        model, label = (
            {**next(iter(known.values())), "mixer": layer},
            shown(name).rpartition(":")[2],
        )
        if not is_mixer(kind):  # a Mixer gets the atlas's heads, as the known layers do
            del model["heads"]  # the layer's own default holds
        label = f"your {label}" if label in known else label
    else:
        names = dict.fromkeys([*known, *MIXERS.entries])
        raise InputError(f"{unknown('layer', name, names)} Your own is named as my_file.py:Name.")
    if options:
        if isinstance(model.get("mixer", []), list):
            raise InputError(f"{label} is not a single layer, so it takes no options here.")
        model["mixer_options"] = {**model.get("mixer_options", {}), **options}
        label += f" ({', '.join(f'{key}={shown(value)}' for key, value in options.items())})"
    return model | {"label": label}


def _choose_tasks(study: Table, wanted: Sequence[str] | None) -> Iterator[str]:
    """Keep the study's wanted tasks, and give a note for each model that cannot take them all."""
    by_name = {task["name"]: task for task in study["tasks"]}
    if wanted is not None and not wanted:
        raise InputError(f"no task is chosen. Choose from: {', '.join(by_name)}.")
    for name in wanted or ():
        if name not in by_name:
            raise InputError(unknown("task of the atlas", name, by_name))
    for model in study["models"]:
        impossible, label = model.pop("not_for", []), model["label"]
        model["only_for"] = [name for name in wanted or by_name if name not in impossible]
        if left_out := [name for name in wanted or by_name if name in impossible]:
            if wanted:
                raise InputError(
                    f"{label} cannot take {left_out[0]}, which has labels inside the prompt."
                )
            yield f"{label} cannot take {series(left_out)}, which have labels inside the prompt."
    taken = {name for model in study["models"] for name in model["only_for"]}
    study["tasks"] = [task for name, task in by_name.items() if name in taken]


def _match_sizes(study: Table, settings: Mapping[str, Any], atlas: Study) -> Iterator[str]:
    """Set how many parameters the study's models get, and give a note where that is unusual."""
    models, target = study["models"], atlas.match_parameters
    if any("ffn_width" in model for model in models):
        study["match_parameters"] = False
        return
    if is_resized := any(key.endswith((".width", ".layers")) for key in settings):
        target = count_parameters(_built(models[0], atlas)[0])
    narrow = [model | {"ffn_width": model["width"]} for model in models if "mixer" in model]
    size = max((count_parameters(_built(model, atlas)[0]) for model in narrow), default=0)
    if len(models) > 1:
        study["match_parameters"] = max(size, target)
    elif size > target:
        study |= {"match_parameters": False, "models": narrow}
    elif is_resized:
        study["match_parameters"] = False
    if size > target * (1 + TOLERANCE) and not is_resized:
        whose = "it has" if len(models) == 1 else "the largest has, and so each is given,"
        yield (
            f"Even with a narrow feed-forward layer {whose} {size:,} parameters, and the known "
            f"layers have {target:,}, so the comparison favors it."
        )


def _framed(models: Sequence[Table]) -> list[Table]:
    """Give each layer the bare frame on the tasks that track state, and its own on the others."""
    framed = []
    for model in models:
        own = model["only_for"]
        bare = [name for name in own if name in BARE_TASKS and "mixer" in model]
        if bare:
            framed.append(_bare(model) | {"only_for": bare})
        if others := [name for name in own if name not in bare]:
            framed.append(model | {"only_for": others})
    return framed


def _bare(model: Table) -> Table:
    """Take out the frame's convolutions, and a `Mixer`'s own unless its size was chosen."""
    bare = model | {"label": model["label"] + BARE, "short_convolution": 0}
    if isinstance(mixer := model["mixer"], list):  # a hybrid takes no options in a profile
        return bare | {"mixer_options": list(map(_least_convolution, mixer))}
    if least := _least_convolution(mixer):
        bare["mixer_options"] = least | model.get("mixer_options", {})
    return bare


def _least_convolution(mixer: Any) -> Table:
    kind = MIXERS.load(name_of(mixer, Path.cwd()) if isinstance(mixer, str) else mixer)
    if is_mixer(kind) and (field := kind.options_class.model_fields.get(_OWN_CONVOLUTION)):
        # Without a stated limit, a size of 1 is the least that is sure to be taken.
        least = next((limit.ge for limit in field.metadata if hasattr(limit, "ge")), 1)
        return {_OWN_CONVOLUTION: least}
    return {}


def _of_frames(models: Sequence[Table], are_several: bool, atlas: Study) -> Iterator[str]:
    """Say where a layer lacks positions, or brings a convolution into the bare frame."""
    without_positions, convolving = {}, []
    for model in (model for model in models if "mixer" in model):
        (network, position), label = _built(model, atlas), model["label"].removesuffix(BARE)
        without_positions[label] = position == "none"
        if model["label"].endswith(BARE) and any(map(_convolves, network.modules())):
            convolving.append(label)
    if names := [label for label, lacks in without_positions.items() if lacks]:
        who = f"{series(names)} {'are' if names[1:] else 'is'}" if are_several else "It is"
        yield f"{who} given no positions, while the atlas's attention has rotary ones."
    for label in convolving:
        yield (
            f"{label} has a convolution of its own, which can cost a layer its verdict on "
            f"{series(BARE_TASKS)}. Profile a variant without it too."
        )


def _convolves(module: nn.Module) -> bool:
    if isinstance(module, CausalConvolution):
        return len(module.weight) > 1
    return isinstance(module, nn.Conv1d) and module.kernel_size[0] > 1


def _built(model: Table, atlas: Study) -> tuple[Model[Any], str]:
    """Build a model on the atlas's first task, so that a choice of tasks changes no run.

    The second value is its position scheme.
    """
    models = [_for_any_task(model)]
    study = Study.parse({"name": STUDY, "seeds": [0], "tasks": atlas.tasks[:1], "models": models})
    try:
        setup = expand(study, Path.cwd())[0].trials[0].setup
        with located(model["label"]), faults_as_input_errors():
            return setup.new_model(0), dict(setup.model_part.options).get("position", "")
    except InputError as error:
        raise InputError(
            f"{error}\nA profile builds the layer at width {model['width']}, and takes its other "
            "arguments from --set KEY=VALUE (options= in Python). --vary KEY=A,B compares values, "
            "and --set models.width=N changes the width."
        ) from error
