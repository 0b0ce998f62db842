"""Makes the configuration object that a user's layer takes in place of separate arguments."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from inspect import Parameter
from types import CodeType, NoneType
from typing import Any, get_args

from pydantic import BaseModel
from torch import nn

from outrange.core.errors import InputError

NAMES = ("config", "configs", "configuration", "cfg", "conf", "args", "model_args", "hparams")


def config_class(layer: Callable[..., Any], parameter: Parameter) -> type | None:
    """Find the class of an argument's configuration, from its annotation or `config_class`."""
    layer = layer.func if isinstance(layer, partial) else layer
    annotation = parameter.annotation
    if isinstance(annotation, str):
        constructor = inspect.unwrap(layer.__init__ if inspect.isclass(layer) else layer)
        with suppress(Exception):  # it may name what is imported only for a type checker
            annotation = eval(annotation, constructor.__globals__)
    kinds = [kind for kind in get_args(annotation) or [annotation] if kind is not NoneType]
    if parameter.name in NAMES:
        kinds += [type(parameter.default), getattr(layer, "config_class", None)]
    return next(filter(_is_config_class, kinds), None)


def _is_config_class(kind: object) -> bool:
    return isinstance(kind, type) and (
        dataclasses.is_dataclass(kind)
        or issubclass(kind, BaseModel)
        or kind.__name__.endswith(("Config", "Args"))
    )


def takes_config(layer: Callable[..., Any], parameter: Parameter) -> bool:
    """Say whether an argument wants a configuration that can be made without losing a setting."""
    kind, default = config_class(layer, parameter), parameter.default
    if default is Parameter.empty or default is None:
        return bool(kind) or (parameter.name in NAMES and parameter.annotation not in (int, "int"))
    with suppress(Exception):
        return bool(kind and default == kind())
    return False


class MissingSettingError(InputError, AttributeError):
    """It is an AttributeError too, so that `getattr(config, name, default)` gives the default."""


class OpenConfig:
    """Stands in for a configuration whose class is not known, and notes what the layer reads.

    It has the user's options, and each of the model's values under all of its usual names.
    """

    def __init__(self, options: Mapping[str, Any], usual: Mapping[str, tuple[str, int]]) -> None:
        """`usual` gives, for each name, the role that it stands for and that role's value."""
        self._options, self._usual = dict(options), usual
        self._read: set[str] = set()
        self._name_of_role: dict[str, str] = {}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_options" not in vars(self):  # as while it is being copied
            raise AttributeError(name)
        self._read.add(name)
        if name in self._options:
            return self._options[name]
        if name not in self._usual:
            raise MissingSettingError(
                f"the mixer reads {name} from its configuration, whose class is not known. "
                f"Give it, as in mixer_options = {{{name} = …}}, or annotate the argument with its "
                "class, whose defaults then hold."
            )
        role, value = self._usual[name]
        if (first := self._name_of_role.setdefault(role, name)) != name:
            raise InputError(
                f"the mixer reads both {first} and {name} from its configuration, and either could "
                f"be the model's {role}. Give the one that is not, as in "
                f"mixer_options = {{{name} = …}}."
            )
        return value

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __repr__(self) -> str:
        taken = (f"{name}={self._usual[name][1]}" for name in self._name_of_role.values())
        return f"config({', '.join([*taken, *(f'{name}=…' for name in self._options)])})"


def refuse_unread(config: OpenConfig, layer: nn.Module) -> None:
    """Refuse an option that the constructor did not read and that no method of the layer names."""
    classes = {kind for module in layer.modules() for kind in type(module).__mro__}
    own = (kind for kind in classes if not kind.__module__.startswith("torch."))
    methods = (getattr(member, "fget", member) for kind in own for member in vars(kind).values())
    functions = (inspect.unwrap(method) for method in methods if inspect.isfunction(method))
    later = (one for one in functions if one.__name__ != "__init__" and hasattr(one, "__code__"))
    named = {name for function in later for name in _names_in(function.__code__)}
    for key in config._options:
        if key not in config._read | named:
            raise InputError(
                f"mixer_options: the mixer never reads {key!r} from its configuration. "
                f"It reads: {', '.join(sorted(config._read))}."
            )


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):
            yield constant
