"""Builds each layer's mixer from a model's `mixer`, `mixer_options` and `mixer_arguments`."""

import dis
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from inspect import Parameter
from typing import Any, Literal, TypeVar

from torch import nn

from outrange.core.errors import InputError, located, unknown
from outrange.core.options import Options
from outrange.models.auxiliary import is_users
from outrange.models.mixers import MIXERS
from outrange.models.mixers.base import Mixer
from outrange.models.mixers.calling import USUAL_AXES, Axes
from outrange.models.mixers.configs import OpenConfig, config_class, refuse_unread, takes_config
from outrange.models.mixers.plain import PlainMixer, guard
from outrange.models.positions import ScoreBias
from outrange.usercode import describe_fault, shown

Role = Literal["width", "heads", "layer_index", "config"]
Arguments = dict[Role, str]
"""With no name for the width, it is the first argument. Another role with none is not passed.
Where the layer takes a configuration, a name may also be that of a field."""

WIDTH = (
    *("width", "hidden_size", "d_model", "dim", "embed_dim", "embedding_dim", "model_dim"),
    *("n_embd", "hidden_dim", "input_size", "input_dim", "in_features", "channels"),
)
# Later in a signature, these are as likely to be the size of something else.
WIDTH_IF_FIRST = ("c", "d", "n", "size", "features", "d_in", "in_dim", "dims", "n_dim", "units")
HEADS = ("heads", "num_heads", "n_heads", "n_head", "nhead", "nheads", "num_attention_heads")
LAYER_INDEX = ("layer_idx", "layer_index", "layer_id")
_USUAL_NAMES: dict[Role, tuple[str, ...]] = {
    "width": WIDTH,
    "heads": HEADS,
    "layer_index": LAYER_INDEX,
}
_TORCHS_RECURRENT = (nn.GRU.__init__, nn.LSTM.__init__, nn.RNN.__init__)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

EntryT = TypeVar("EntryT")


@dataclass(frozen=True)
class Slot:
    """The place in a model that a mixer is built for."""

    width: int
    heads: int
    layer_index: int
    layers: int
    dropout: float
    bias: ScoreBias | None


@dataclass(frozen=True)
class MixerChoice:
    name: str
    options: Mapping[str, Any]
    arguments: Arguments
    first_layer: int
    """The first layer that has a mixer of this name."""
    axes: Axes = USUAL_AXES

    @property
    def built_in(self) -> type[Mixer] | None:
        return MIXERS.load(self.name) if self.name in MIXERS.entries else None

    @property
    def takes_positions(self) -> bool:
        kind = MIXERS.load(self.name)
        return is_mixer(kind) and bool(kind.takes_positions)

    def values_in_test_name(self, written: dict[str, Any]) -> dict[str, Any]:
        """Give the options that name a run. A user's defaults are in the code, which names it."""
        if (kind := self.built_in) is None:
            return written
        return kind.options_class.parse(self.options).values_in_run_name()

    def find_arguments(self, width: int, chosen_heads: int | None) -> Arguments:
        kind = MIXERS.load(self.name)
        given = self._own_arguments(kind)
        return {} if is_mixer(kind) else _find_arguments(kind, given, width, chosen_heads)

    def misses_heads(self, heads: int, is_named_by_hand: bool) -> bool:
        """Tell whether it is a plain layer that may have heads, and is not given this number."""
        if is_mixer(kind := MIXERS.load(self.name)) or "heads" in self.arguments:
            return False
        given, parameters = _with_keywords(kind, self._own_arguments(kind)), _parameters(kind)
        if config := _config_parameter(kind, given, self.arguments):
            if (made_by := config_class(kind, config)) is None:  # it gets every usual name
                return False
            parameters |= _parameters(made_by)
        defaults = [parameters[name].default for name in HEADS if name in parameters]
        may_have = is_named_by_hand or bool(defaults)
        return may_have and heads not in defaults and given.keys().isdisjoint(HEADS)

    def build(self, slot: Slot) -> Mixer:
        kind = MIXERS.load(self.name)
        own = self._own_arguments(kind)
        if is_mixer(kind) and self.axes != USUAL_AXES:
            raise InputError(
                f"mixer_axes is for plain layers, and {shown(self.name)} is a Mixer. Leave it out, "
                f'or give a list with "{USUAL_AXES}" in that place.'
            )
        if is_mixer(kind):
            return self._build_mixer(kind, slot, own)
        if config := _config_parameter(kind, _with_keywords(kind, own), self.arguments):
            return self._build_configured(kind, slot, own, config)
        return self._build_plain(kind, slot, own)

    def _told(self, slot: Slot) -> dict[str, int]:
        """Give the slot's values by the names that the layer has for them."""
        return {n: getattr(slot, role) for role, n in self.arguments.items() if role != "config"}

    def _build_plain(self, kind: Any, slot: Slot, own: dict[str, Any]) -> Mixer:
        first = [] if "width" in self.arguments else [slot.width]
        told, given = self._told(slot), _with_keywords(kind, own)
        implied = _implied(kind, slot.width, self.axes, by_place=bool(first))
        implied = {name: value for name, value in implied.items() if name not in given | told}
        signature, call = inspect.signature(kind), _call_text(kind, first, told | implied, own)
        try:
            signature.bind(*first, **told | implied | own)
        except TypeError as error:
            raise InputError(
                f"the mixer is built as {call}: {error}. Give its other arguments in mixer_options."
            ) from error
        is_inferred = implied or told.keys() - signature.parameters.keys()
        layer = kind(*first, **told | implied | own)
        return PlainMixer(layer, slot.width, self.axes, call if is_inferred else "")

    def _build_configured(
        self, kind: Any, slot: Slot, own: dict[str, Any], parameter: Parameter
    ) -> Mixer:
        """Give each value to the constructor if it names it, and to the configuration."""
        told, parameters = self._told(slot), _named(_parameters(kind))
        direct = {name: value for name, value in (told | own).items() if name in parameters}
        made_by = config_class(kind, parameter)
        fields = _named(_parameters(made_by)) if made_by else {}
        known = {name: p for name, p in (parameters | fields).items() if p.name != parameter.name}
        if missing := [n for n, p in known.items() if _is_required(p) and n not in told | own]:
            raise InputError(
                f"the mixer {shown(kind)} needs {' and '.join(missing)}. Set mixer_options = "
                f"{{{', '.join(f'{name} = …' for name in [*own, *missing])}}}."
            )
        if made_by is None:
            usual = {
                name: (str(role), getattr(slot, role))
                for role, names in _USUAL_NAMES.items()
                for name in ([self.arguments[role]] if role in self.arguments else names)
            }
            config = OpenConfig({k: v for k, v in own.items() if k not in direct}, usual)
            layer = kind(**{parameter.name: config}, **direct)
            if isinstance(layer, nn.Module):
                refuse_unread(config, layer)
            call = _call_text(kind, [config], _among(told, direct), _among(own, direct))
            return PlainMixer(layer, slot.width, self.axes, call)
        for key, names in ("mixer_arguments", told), ("mixer_options", own):
            if strange := [name for name in names if name not in known]:
                raise InputError(f"{key}: {unknown('key', strange[0], known)}")
        inner = _call_text(made_by, [], _among(told, fields), _among(own, fields))
        call = _call_text(kind, [inner], _among(told, direct), _among(own, direct))
        try:
            layer = kind(**{parameter.name: made_by(**_among(told | own, fields))}, **direct)
        except Exception as error:
            raise InputError(
                f"the mixer cannot be built as {call}. {describe_fault(error)}\nThese keep their "
                f"defaults unless mixer_options sets them: "
                f"{', '.join(n for n in known if n not in told | own)}."
            ) from error
        return PlainMixer(layer, slot.width, self.axes, call)

    def _build_mixer(self, kind: type[Mixer], slot: Slot, own: dict[str, Any]) -> Mixer:
        offered = {**vars(slot), "is_first": slot.layer_index == self.first_layer, **own}
        if not kind.takes_positions:  # an argument of this name then means something else
            del offered["bias"]
        parameters = _parameters(kind)
        for name, parameter in parameters.items():
            if _is_required(parameter) and name not in offered:
                raise InputError(
                    f"the mixer {shown(kind)} needs the argument {name}, and a Mixer is given only "
                    f"{', '.join(offered)}. Make it a field of its options_class."
                )
        for name, matters in ("bias", offered.get("bias")), ("options", self.options):
            if matters and name not in parameters:
                raise InputError(
                    f"the mixer {shown(kind)} would ignore its {name}. "
                    f"Give its constructor the argument {name}, and use it."
                )
        mixer = kind(**{name: value for name, value in offered.items() if name in parameters})
        if is_users(mixer):
            guard(mixer)
        return mixer

    def _own_arguments(self, kind: Any) -> dict[str, Any]:
        declared = getattr(kind, "options_class", None)
        if not (isinstance(declared, type) and issubclass(declared, Options)):
            return dict(self.options)
        if self.options and not declared.model_fields:
            mend = "" if self.built_in else ", or make them fields of its options_class"
            raise InputError(
                f"the mixer {shown(self.name)} has no options. Leave mixer_options empty{mend}."
            )
        with located("mixer_options"):
            return {"options": declared.parse(self.options)}


def pattern_of(
    mixer: str | tuple[str, ...],
    options: dict[str, Any] | list[dict[str, Any]],
    arguments: Arguments | list[Arguments],
    axes: Axes | list[Axes] = USUAL_AXES,
) -> list[MixerChoice]:
    names = (mixer,) if isinstance(mixer, str) else mixer
    if not names:
        raise InputError('mixer is an empty list. Name at least one, such as "attention".')
    each_options = _one_for_each("mixer_options", options, len(names))
    each_arguments = _one_for_each("mixer_arguments", arguments, len(names))
    each_axes = axes if isinstance(axes, list) else [axes] * len(names)
    if len(each_axes) != len(names):
        raise InputError(f"mixer_axes lists {len(each_axes)} orders for {len(names)} mixers.")
    firsts = map(names.index, names)
    return list(map(MixerChoice, names, each_options, each_arguments, firsts, each_axes))


def _one_for_each(key: str, tables: EntryT | list[EntryT], count: int) -> list[EntryT]:
    if not isinstance(tables, list) and (count == 1 or not tables):
        return [tables] * count
    if not (isinstance(tables, list) and len(tables) == count):
        raise InputError(
            f"{key} must be a list with one table for each mixer, {count} in all. "
            "Write {} for a mixer that needs none."
        )
    return tables


def is_mixer(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Mixer)


def _find_arguments(
    layer: Callable[..., Any], given: Mapping[str, Any], width: int, chosen_heads: int | None
) -> Arguments:
    """Find, by their names, the arguments of a plain layer that take its width, heads and index.

    `given` are its own options. Unless heads were chosen, the layer's default for them holds.
    """
    parameters = _parameters(layer)
    if config := _config_parameter(layer, _with_keywords(layer, given), {}):
        return _find_fields(layer, config, _with_keywords(layer, given), width, chosen_heads)
    _refuse_ignored(layer, given, parameters)
    given = _with_keywords(layer, given)
    found: Arguments = {}
    if name := _width_argument(shown(layer), parameters, given, width):
        found["width"] = name
    elif parameters and not _takes_by_place(layer):  # the first argument is a base's
        if (first := next(iter(parameters))) not in _named(parameters):
            raise _no_place_for_width(shown(layer), width)
        found["width"] = first
    return found | _heads_and_index(parameters, given, chosen_heads)


def _heads_and_index(
    parameters: Mapping[str, Parameter], given: Mapping[str, Any], chosen_heads: int | None
) -> Arguments:
    found: Arguments = {}
    for name, parameter in parameters.items():
        if name in HEADS and name not in given:
            if _is_required(parameter) or chosen_heads not in (None, parameter.default):
                found.setdefault("heads", name)
        elif name in LAYER_INDEX and name not in given:
            found.setdefault("layer_index", name)
    return found


def _config_parameter(
    layer: Callable[..., Any], given: Mapping[str, Any], arguments: Arguments
) -> Parameter | None:
    """Find the argument that takes a configuration. An optional one yields to one for the width."""
    parameters = _named(_parameters(layer))
    if name := arguments.get("config"):
        if name not in parameters:
            raise InputError(f"mixer_arguments: {unknown('argument', name, parameters)}")
        return parameters[name]
    has_width = any(name in (*WIDTH, arguments.get("width")) for name in parameters)
    for place, (name, parameter) in enumerate(parameters.items()):
        is_needed = _is_required(parameter) or (place == 0 and not has_width)
        is_free = name not in (*given, *arguments.values())
        if is_needed and is_free and takes_config(layer, parameter):
            return parameter
    return None


def _find_fields(
    layer: Callable[..., Any],
    config: Parameter,
    given: Mapping[str, Any],
    width: int,
    chosen_heads: int | None,
) -> Arguments:
    """Find the names for a layer that takes a configuration. Two for the width are refused."""
    made_by = config_class(layer, config)
    names = (_parameters(made_by) if made_by else {}) | _parameters(layer)
    found = _heads_and_index(names, given, chosen_heads)
    free = [name for name in names if name in WIDTH and name not in given]
    if len(free) == 1:
        return {"width": free[0], **found}
    if not free and (made_by is None or any(given.get(name) == width for name in WIDTH)):
        return found
    rest = "".join(f', {role} = "{name}"' for role, name in found.items())
    choices = " or ".join(f'mixer_arguments = {{width = "{n}"{rest}}}' for n in free or ["…"])
    raise InputError(
        f"{'several fields' if free else 'no field'} of the configuration of {shown(layer)} could "
        f"take the width, {width}. Name the one that does: {choices}."
    )


def _implied(layer: Any, width: int, axes: Axes, by_place: bool) -> dict[str, Any]:
    """Give the arguments that have only one value with which the layer could be a mixer."""
    kind = layer.func if isinstance(layer, partial) else layer
    if not inspect.isclass(kind):
        return {}
    implied: dict[str, Any] = {}
    if is_recurrent := kind.__init__ in _TORCHS_RECURRENT:
        implied = dict.fromkeys(["input_size", "hidden_size"][by_place:], width)
    # A subclass with a forward of its own may swap the axes there.
    nearest = next((b for b in kind.__mro__ if {"__init__", "forward"} & set(vars(b))), object)
    flag = _parameters(kind).get("batch_first")
    is_own = is_recurrent or "batch_first" in inspect.signature(kind).parameters
    is_open = flag and flag.default is not True and axes == USUAL_AXES
    if is_open and is_own and "__init__" in vars(nearest):
        implied["batch_first"] = True
    return implied


def _call_text(
    kind: Any, first: list[Any], inferred: Mapping[str, Any], own: Mapping[str, Any]
) -> str:
    """Show a call without the values of the user's options, which may be long or secret."""
    named = {**inferred, **dict.fromkeys(own, "…")}
    given = [*map(str, first), *(f"{name}={value}" for name, value in named.items())]
    return f"{shown(kind).rpartition(':')[2]}({', '.join(given)})"


def _among(values: Mapping[str, Any], names: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in names}


def _with_keywords(layer: object, given: Mapping[str, Any]) -> dict[str, Any]:
    return {**(layer.keywords if isinstance(layer, partial) else {}), **given}


def _takes_by_place(layer: Callable[..., Any]) -> bool:
    kinds = {parameter.kind for parameter in inspect.signature(layer).parameters.values()}
    return bool(kinds - {Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD})


def _named(parameters: Mapping[str, Parameter]) -> dict[str, Parameter]:
    return {name: p for name, p in parameters.items() if p.kind not in _VARIADIC}


def _parameters(layer: Callable[..., Any]) -> dict[str, Parameter]:
    """List its parameters, with its bases' if it leaves even the width to `**kwargs`."""
    found = dict(inspect.signature(layer).parameters)
    for base in getattr(layer, "__mro__", ())[1:]:
        named = _named(found)
        takes_width = any(name in WIDTH or _is_required(p) for name, p in named.items())
        passes_on = any(p.kind == Parameter.VAR_KEYWORD for p in found.values())
        if takes_width or not passes_on or base.__module__ == "torch.nn.modules.module":
            break
        found = named | dict(inspect.signature(base).parameters) | named
    return found


def _is_required(parameter: Parameter) -> bool:
    return parameter.default is Parameter.empty and parameter.kind not in _VARIADIC


def _width_argument(
    layer: str, parameters: Mapping[str, Parameter], given: Mapping[str, Any], width: int
) -> str | None:
    first = next(iter(parameters.values()), None)
    if first is None:
        return None
    by_place = first.kind not in (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD)
    free = by_place and first.name not in (*given, *HEADS, *LAYER_INDEX)
    if free and first.name in WIDTH + WIDTH_IF_FIRST:
        return None
    named = next((n for n in WIDTH if n in parameters and given.get(n, width) == width), None)
    if named and not (free and _is_required(first)):
        return named
    if named and named not in given and _is_required(parameters[named]):
        return named
    if free and (first.default in (Parameter.empty, None) or type(first.default) is int):
        return None
    raise _no_place_for_width(layer, width)


def _no_place_for_width(layer: str, width: int) -> InputError:
    return InputError(
        f"no argument of the mixer {layer} is free to take the width, {width}. Make it the first, "
        'call it width or hidden_size, or name it, as in mixer_arguments = {width = "d"}.'
    )


def _refuse_ignored(
    layer: Callable[..., Any], given: Mapping[str, Any], parameters: Mapping[str, Parameter]
) -> None:
    """Refuse an option that would vanish in a `**kwargs` that the constructor never reads."""
    constructor = layer.__init__ if inspect.isclass(layer) else layer
    rest = [name for name, p in parameters.items() if p.kind == Parameter.VAR_KEYWORD]
    if not (rest and inspect.isfunction(constructor)):
        return
    used = {"locals", *rest}
    if any(name in str(step.argval) for step in dis.get_instructions(constructor) for name in used):
        return
    known = _named(parameters)
    if ignored := [key for key in given if key not in known]:
        raise InputError(f"mixer_options: {unknown('key', ignored[0], known)}")
