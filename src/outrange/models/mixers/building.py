"""From a model's `mixer` and `mixer_options` to the mixer of each layer."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from outrange.core.errors import InputError, located
from outrange.core.options import Options
from outrange.models.mixers import MIXERS
from outrange.models.mixers.arguments import Arguments, find_arguments
from outrange.models.mixers.base import Mixer
from outrange.models.mixers.plain import PlainMixer
from outrange.models.positions import ScoreBias
from outrange.usercode import shown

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
    """The first that has a mixer of this name."""

    @property
    def built_in(self) -> type[Mixer] | None:
        return MIXERS.load(self.name) if self.name in MIXERS.entries else None

    @property
    def takes_positions(self) -> bool:
        return bool(self.built_in and self.built_in.takes_positions)

    def naming_values(self, written: dict[str, Any]) -> dict[str, Any]:
        """A built-in's defaults name a run too. A user's are in the code, which names it."""
        if (kind := self.built_in) is None:
            return written
        return kind.options_class.parse(self.options).deciding_values()

    def find_arguments(self, width: int, chosen_heads: int | None) -> Arguments:
        kind = MIXERS.load(self.name)
        given = self._own_arguments(kind)
        return {} if _is_mixer(kind) else find_arguments(kind, given, width, chosen_heads)

    def build(self, slot: Slot) -> Mixer:
        kind = MIXERS.load(self.name)
        own, signature = self._own_arguments(kind), inspect.signature(kind)
        if _is_mixer(kind):
            offered = {
                **vars(slot),
                "is_first": slot.layer_index == self.first_layer,
                **own,
            }.items()
            mixer: Mixer = kind(**{key: x for key, x in offered if key in signature.parameters})
            return mixer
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

    def _own_arguments(self, kind: Any) -> dict[str, Any]:
        declared = getattr(kind, "options_class", None)
        if not (isinstance(declared, type) and issubclass(declared, Options)):
            return dict(self.options)
        if self.options and not declared.model_fields:
            raise InputError(f"the mixer {self.name} has no options. Leave mixer_options empty.")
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


def _is_mixer(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Mixer)
