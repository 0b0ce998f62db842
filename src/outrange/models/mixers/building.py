"""Builds each layer's mixer from a model's `mixer`, `mixer_options` and `mixer_arguments`."""

import dis
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from inspect import Parameter
from typing import Any, Literal, TypeVar

from outrange.core.errors import InputError, located, unknown
from outrange.core.options import Options
from outrange.models.auxiliary import is_users
from outrange.models.mixers import MIXERS
from outrange.models.mixers.base import Mixer
from outrange.models.mixers.plain import PlainMixer, guard
from outrange.models.positions import ScoreBias
from outrange.usercode import shown

Role = Literal["width", "heads", "layer_index"]
Arguments = dict[Role, str]
"""With no name for the width, it is the first argument. Another role with none is not passed."""

WIDTH = (
    *("width", "hidden_size", "d_model", "dim", "embed_dim", "embedding_dim", "model_dim"),
    *("n_embd", "hidden_dim", "input_size", "input_dim", "in_features", "channels"),
)
# Later in a signature, these are as likely to be the size of something else.
WIDTH_IF_FIRST = ("c", "d", "n", "size", "features", "d_in", "in_dim", "dims", "n_dim", "units")
HEADS = ("heads", "num_heads", "n_heads", "n_head", "nhead", "nheads", "num_attention_heads")
LAYER_INDEX = ("layer_idx", "layer_index", "layer_id")
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

TableT = TypeVar("TableT", bound=Mapping[Any, Any])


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

    @property
    def built_in(self) -> type[Mixer] | None:
        return MIXERS.load(self.name) if self.name in MIXERS.entries else None

    @property
    def takes_positions(self) -> bool:
        kind = MIXERS.load(self.name)
        return is_mixer(kind) and bool(kind.takes_positions)

    def naming_values(self, written: dict[str, Any]) -> dict[str, Any]:
        """Give the options that name a run. A user's defaults are in the code, which names it."""
        if (kind := self.built_in) is None:
            return written
        return kind.options_class.parse(self.options).deciding_values()

    def find_arguments(self, width: int, chosen_heads: int | None) -> Arguments:
        kind = MIXERS.load(self.name)
        given = self._own_arguments(kind)
        return {} if is_mixer(kind) else _find_arguments(kind, given, width, chosen_heads)

    def build(self, slot: Slot) -> Mixer:
        kind = MIXERS.load(self.name)
        own, signature = self._own_arguments(kind), inspect.signature(kind)
        if is_mixer(kind):
            return self._build_mixer(kind, slot, own)
        first = [] if "width" in self.arguments else [slot.width]
        named = {name: getattr(slot, role) for role, name in self.arguments.items()} | own
        try:
            signature.bind(*first, **named)
        except TypeError as error:
            call = ", ".join([*map(str, first), *(f"{key}=…" for key in named)])
            raise InputError(
                f"the mixer is built as {shown(kind)}({call}): {error}. "
                "Give its other arguments in mixer_options."
            ) from error
        return PlainMixer(kind(*first, **named))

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
) -> list[MixerChoice]:
    names = (mixer,) if isinstance(mixer, str) else mixer
    if not names:
        raise InputError('mixer is an empty list. Name at least one, such as "attention".')
    each_options = _one_for_each("mixer_options", options, len(names))
    each_arguments = _one_for_each("mixer_arguments", arguments, len(names))
    return list(map(MixerChoice, names, each_options, each_arguments, map(names.index, names)))


def _one_for_each(key: str, tables: TableT | list[TableT], count: int) -> list[TableT]:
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
    _refuse_ignored(layer, given, parameters)
    given = {**layer.keywords, **given} if isinstance(layer, partial) else given
    found: Arguments = {}
    if name := _width_argument(shown(layer), parameters, given, width):
        found["width"] = name
    for name, parameter in parameters.items():
        if name in HEADS and name not in given:
            if _is_required(parameter) or chosen_heads not in (None, parameter.default):
                found.setdefault("heads", name)
        elif name in LAYER_INDEX and name not in given:
            found.setdefault("layer_index", name)
    return found


def _parameters(layer: Callable[..., Any]) -> dict[str, Parameter]:
    """List its parameters, with its bases' if it leaves even the width to `**kwargs`."""
    found = dict(inspect.signature(layer).parameters)
    for base in getattr(layer, "__mro__", ())[1:]:
        named = {name: p for name, p in found.items() if p.kind not in _VARIADIC}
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
    raise InputError(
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
    known = [name for name, p in parameters.items() if p.kind not in _VARIADIC]
    if ignored := [key for key in given if key not in known]:
        raise InputError(f"mixer_options: {unknown('key', ignored[0], known)}")
