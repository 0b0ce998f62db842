"""Finds, by their names, the arguments of a user's layer that take its width, heads and index."""

import dis
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from inspect import Parameter
from typing import Any, Literal

from outrange.core.errors import InputError, unknown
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


def find_arguments(
    layer: Callable[..., Any], given: Mapping[str, Any], width: int, chosen_heads: int | None
) -> Arguments:
    """`given` are its own options. Unless heads were chosen, the layer's default for them holds."""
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
    """With its bases', for a class that leaves even the width to `**kwargs`."""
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
    """A `**kwargs` that the constructor never reads would swallow a misspelled option."""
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
