"""What a user's layers keep outside `state_dict`: counters, running means, generators and the like.

Only what has changed since the model was built is stored, as JSON and tensors. Loading it sets
values, and never imports or calls anything that the file names.
"""

import os
import random
import re
import sys
from collections import OrderedDict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from outrange.models.auxiliary import is_users
from outrange.models.mixers.plain import PlainMixer

_TORCHS_OWN = frozenset(vars(nn.Module())) | {"_flat_weights", "_flat_weight_refs"}
_LIBRARIES = sys.stdlib_module_names | {"numpy", "outrange", "torch"}
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset, torch.Size)}
_NUMBERS = (bool, int, float, type(None))
_CONTAINERS = (list, deque, set)
_GENERATORS = (torch.Generator, random.Random, np.random.Generator, np.random.RandomState)
# A phase or a key, and too plain for a path or a token: the study's folder gets shared.
_WORD = re.compile(r"[A-Za-z_ .]{0,20}[:\d]{0,5}")


def users_parts(model: nn.Module) -> dict[str, nn.Module]:
    """By name, the modules that come from a user's code, and all those inside them."""
    parts: dict[str, nn.Module] = {}
    for name, module in model.named_modules():
        if name not in parts and (is_users(module) or isinstance(module, PlainMixer)):
            parts |= module.named_modules(prefix=name)
    return parts


@dataclass
class Changes:
    """What a model's layers hold beyond what they were built with, in a form to store."""

    by_module: dict[str, Any] = field(default_factory=dict)
    """JSON, which refers to the tensors by their number."""
    tensors: list[Tensor] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    """The attributes that have changed and cannot be stored."""


class LayerState:
    """Remembers what a model's layers hold now, to tell later what has changed or to undo that."""

    def __init__(self, model: nn.Module) -> None:
        self._parts, seen = users_parts(model), dict[int, _Was]()
        self.before = {
            name: {key: _remember(value, seen) for key, value in _attributes(module).items()}
            for name, module in self._parts.items()
        }
        self._seen, self._device = seen, _device_of(model)

    def changes(self) -> Changes:
        """List what has changed. A module that lost one attribute gives none of its others."""
        found = Changes()
        for name, module in self._parts.items():
            before, now, own = self.before[name], _attributes(module), {}
            count, lost = len(found.tensors), len(found.lost)
            for key in [*now, *sorted(before.keys() - now.keys())]:
                try:
                    if change := _Writer(found.tensors, self._device).change_at(key, before, now):
                        own[key] = ["buffer", change] if key in module._buffers else change
                except (_CannotStoreError, RecursionError):
                    found.lost.append(f"{type(module).__name__}.{key}")
            if len(found.lost) > lost:
                del found.tensors[count:]
            elif own:
                found.by_module[name] = own
        return found

    def has_drawn(self) -> bool:
        """Whether a layer has drawn from a generator of its own."""
        return any(
            not _are_equal(_content(was.value), was.copy)
            for was in self._seen.values()
            if isinstance(was.value, _GENERATORS)
        )

    def restore(self) -> None:
        for name, module in self._parts.items():
            before = self.before[name]
            for key in _attributes(module).keys() - before.keys():
                delattr(module, key)
            for key, was in before.items():
                _home(module, key)[key] = was.value
        for was in self._seen.values():
            was.restore()


class HeldValues:
    """Remembers values by name, such as an optimizer's, to store what has changed in them later."""

    def __init__(self, values: dict[str, Any], device: torch.device) -> None:
        self._device, seen = device, dict[int, _Was]()
        self._before = {key: _remember(value, seen) for key, value in values.items()}

    def changes(self, now: dict[str, Any]) -> Changes:
        found = Changes()
        for key in now:
            try:
                if change := _Writer(found.tensors, self._device).change_at(key, self._before, now):
                    found.by_module[key] = change
            except (_CannotStoreError, RecursionError):
                found.lost.append(key)
        return found

    def apply(self, changes: Changes, values: dict[str, Any]) -> None:
        """Give stored changes to values that are as the remembered ones were."""
        for key, change in changes.by_module.items():
            _Reader(changes.tensors, self._device).apply(values, key, change)


@contextmanager
def state_kept(model: nn.Module) -> Iterator[None]:
    """Undo, on leaving, whatever calls of the model did to its layers' attributes."""
    state = LayerState(model)
    try:
        yield
    finally:
        state.restore()


def apply_changes(model: nn.Module, changes: Changes) -> None:
    """Give stored changes to a model that is newly built, and on the device where it will run."""
    reader = _Reader(changes.tensors, _device_of(model))
    for name, module in users_parts(model).items():
        for key, change in changes.by_module.get(name, {}).items():
            if change and change[0] == "buffer":
                if key not in module._buffers:
                    module.register_buffer(key, vars(module).pop(key, None), persistent=False)
                reader.apply(module._buffers, key, change[1])
            elif key not in _TORCHS_OWN:
                reader.apply(_home(module, key), key, change)


def copy_state(source: nn.Module, model: nn.Module) -> None:
    """Gives a new model what the same one drew at random when it was built with another seed."""
    changes, theirs = Changes(), users_parts(source)
    writer = _Writer(changes.tensors, _device_of(source))
    for name, before in LayerState(model).before.items():
        now, own = _attributes(theirs[name]), changes.by_module.setdefault(name, {})
        for key in before:
            with suppress(_CannotStoreError, RecursionError):  # such as a function, made anew
                own[key] = writer.change_at(key, before, now)
    apply_changes(model, changes)


def _device_of(model: nn.Module) -> torch.device:
    return next((parameter.device for parameter in model.parameters()), torch.device("cpu"))


def _attributes(module: nn.Module) -> dict[str, Any]:
    plain = {key: value for key, value in vars(module).items() if key not in _TORCHS_OWN}
    unsaved = module._non_persistent_buffers_set
    return plain | {key: buffer for key, buffer in module._buffers.items() if key in unsaved}


def _home(module: nn.Module, key: str) -> dict[str, Any]:
    return module._buffers if key in module._buffers else vars(module)


def _entries(value: Any) -> dict[Any, Any] | None:
    """The very dict in which a value holds others by key. A library's objects are not opened."""
    if isinstance(value, dict):
        return value
    is_own = type(value).__module__.partition(".")[0] not in _LIBRARIES
    if isinstance(value, nn.Module | Tensor | type | ModuleType):
        return None
    return getattr(value, "__dict__", None) if is_own or type(value) is SimpleNamespace else None


def _content(value: Any) -> Any:
    """Give a generator's state, or an array itself. Anything else has None."""
    if isinstance(value, random.Random):
        with suppress(NotImplementedError):  # the system's own randomness has no state
            return value.getstate()
    elif isinstance(value, np.random.Generator):
        return value.bit_generator.state
    elif isinstance(value, torch.Generator | np.random.RandomState):
        return value.get_state()
    return value if _is_data(value) else None


def _fill(held: Any, content: Any) -> None:
    """Give a generator, an array or a container its content in place, since others may hold it."""
    if isinstance(held, random.Random):
        held.setstate(content)
    elif isinstance(held, np.random.Generator):
        held.bit_generator.state = content
    elif isinstance(held, np.random.RandomState):
        held.set_state(content)
    elif isinstance(held, torch.Generator):
        with suppress(RuntimeError):  # the state is that of another kind of device
            held.set_state(content.cpu())
    elif isinstance(held, _CONTAINERS):
        held.clear()
        (held.update if isinstance(held, set) else held.extend)(content)
    elif isinstance(held, np.ndarray):
        held[...] = content
    elif (held.shape, held.dtype) == (content.shape, content.dtype):
        held.data.copy_(content)
    else:
        held.data = content.to(held.device, copy=True)


def _is_data(value: Any) -> bool:
    """Whether it is an array of numbers that is not a weight."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biufc"
    return type(value) is Tensor and value.layout == torch.strided and not value.is_meta


def _are_equal(one: Any, other: Any) -> bool:
    """Compares arrays, and the states of generators."""
    if type(one) is not type(other):
        return False
    if isinstance(one, Tensor):
        is_alike = (one.dtype, one.device) == (other.dtype, other.device)
        return is_alike and torch.equal(one, other)
    if isinstance(one, np.ndarray):
        return one.dtype == other.dtype and np.array_equal(one, other)
    if isinstance(one, dict):
        return _are_equal(tuple(one.items()), tuple(other.items()))
    if isinstance(one, tuple):
        return len(one) == len(other) and all(map(_are_equal, one, other))
    return bool(one == other)


@dataclass
class _Was:
    """A value, and what it held when it was remembered."""

    value: Any
    copy: Any = None
    """Of an array, or of a generator's state."""
    entries: "dict[Any, _Was] | None" = None
    items: "list[_Was] | None" = None

    def restore(self) -> None:
        value = self.value
        if self.copy is not None and not _are_equal(_content(value), self.copy):
            _fill(value, self.copy)
        elif self.entries is not None and (own := _entries(value)) is not None:
            before = [(key, id(was.value)) for key, was in self.entries.items()]
            if [(key, id(entry)) for key, entry in own.items()] != before:
                own.clear()
                for key, was in self.entries.items():
                    own[key] = was.value
        elif self.items is not None and isinstance(value, _CONTAINERS):
            _fill(value, [was.value for was in self.items])


def _remember(value: Any, seen: dict[int, _Was]) -> _Was:
    if id(value) in seen:
        return seen[id(value)]
    was = seen[id(value)] = _Was(value)
    if (content := _content(value)) is not None:
        was.copy = content.detach().clone() if isinstance(content, Tensor) else deepcopy(content)
    elif isinstance(value, list | tuple | deque | set | frozenset):
        was.items = [_remember(item, seen) for item in value]
    elif (entries := _entries(value)) is not None:
        was.entries = {key: _remember(entry, seen) for key, entry in entries.items()}
    return was


class _CannotStoreError(Exception):
    pass


class _Writer:
    """Spells changes and values as JSON lists that start with their kind."""

    def __init__(self, tensors: list[Tensor], device: torch.device) -> None:
        self.tensors, self.device = tensors, device
        self._open: set[tuple[int, int]] = set()

    def change_at(self, key: Any, before: dict[Any, _Was], now: dict[Any, Any]) -> Any:
        if key not in now:
            return ["gone"]
        return self._change(before[key], now[key]) if key in before else self._new(now[key])

    def _new(self, value: Any) -> list[Any]:
        return ["new", self._spell(value)]

    def _change(self, was: _Was, value: Any) -> Any:
        """Spell how a value differs from what it was, or give None if it does not."""
        if type(value) is not type(was.value):
            return self._new(value)
        if (pair := (id(was), id(value))) in self._open:  # it holds itself
            return None
        self._open.add(pair)
        try:
            return self._change_of_content(was, value)
        finally:
            self._open.remove(pair)

    def _change_of_content(self, was: _Was, value: Any) -> Any:
        if was.copy is not None:
            if _are_equal(content := _content(value), was.copy):
                return None
            stays = value is was.value or isinstance(value, _GENERATORS)
            return ["fill", self._spell(content)] if stays else self._new(value)
        if was.entries is not None and (now := _entries(value)) is not None:
            keys = [*now, *(key for key in was.entries if key not in now)]
            found = [(key, self.change_at(key, was.entries, now)) for key in keys]
            changed = [[self._spell(key), change] for key, change in found if change]
            return ["entries", changed] if changed else None
        if was.items is not None:
            return self._change_of_items(was, was.items, value)
        is_plain = isinstance(value, (*_NUMBERS, str, complex, np.generic, torch.device))
        return None if value is was.value or (is_plain and value == was.value) else self._new(value)

    def _change_of_items(self, was: _Was, items: list[_Was], value: Any) -> Any:
        count = len(self.tensors)
        if len(value) == len(items):
            changes = list(map(self._change, items, value))
            if not any(changes):
                return None
            if isinstance(value, list) or (isinstance(value, tuple) and value is was.value):
                return ["items", changes]
        del self.tensors[count:]
        if value is was.value and isinstance(value, _CONTAINERS):
            return ["fill", self._spell(list(value))]
        return self._new(value)

    def _spell(self, value: Any) -> Any:
        kind = type(value)
        if kind in _NUMBERS:
            return value
        if (
            kind is str
            and _WORD.fullmatch(value)
            and (not value or value not in os.environ.values())
        ):
            return value
        if kind in _SEQUENCES.values():
            return [kind.__name__, [self._spell(item) for item in value]]
        if kind is deque:
            return ["deque", self._spell(list(value)), value.maxlen]
        if kind in (dict, OrderedDict):
            return [kind.__name__, self._spell(list(value.items()))]
        if kind is torch.dtype:
            return ["dtype", str(value).removeprefix("torch.")]
        if kind is torch.device:
            return ["device"]
        if kind in (torch.Generator, random.Random, np.random.RandomState):
            return ["generator", kind.__name__, self._spell(_content(value))]
        if kind is Tensor and _is_data(value):
            self.tensors.append(value.detach())
            return ["tensor", len(self.tensors) - 1, value.device == self.device]
        if isinstance(value, np.ndarray | np.generic) and _is_data(array := np.asarray(value)):
            raw = self._spell(torch.tensor(np.frombuffer(array.tobytes(), np.uint8)))
            shape = array.shape if isinstance(value, np.ndarray) else None
            return ["array", raw, array.dtype.str, shape]
        raise _CannotStoreError


@dataclass
class _Reader:
    """Applies what `_Writer` has spelled."""

    tensors: list[Tensor]
    device: torch.device

    def apply(self, holder: dict[Any, Any], key: Any, change: list[Any] | None) -> None:
        held: Any = holder.get(key)
        match change:
            case ["gone"]:
                holder.pop(key, None)
            case ["new", spelled]:
                holder[key] = self._read(spelled)
            case ["items", changes] if isinstance(held, list | tuple):
                items = dict(enumerate(held))
                for place, inner in enumerate(changes):
                    self.apply(items, place, inner)
                if isinstance(held, list):
                    held[:] = items.values()
            case ["fill", spelled] if isinstance(held, _CONTAINERS) or _content(held) is not None:
                _fill(held, self._read(spelled))
            case ["entries", changes] if (entries := _entries(held)) is not None:
                for spelled, inner in changes:
                    self.apply(entries, self._read(spelled), inner)

    def _read(self, spelled: Any) -> Any:
        match spelled:
            case [str(kind), items] if kind in _SEQUENCES:
                return _SEQUENCES[kind]([self._read(item) for item in items])
            case ["deque", items, most]:
                return deque(self._read(items), most)
            case ["dict" | "OrderedDict" as kind, pairs]:
                return (dict if kind == "dict" else OrderedDict)(self._read(pairs))
            case ["dtype", name] if isinstance(vars(torch).get(name), torch.dtype):
                return vars(torch)[name]
            case ["device"]:
                return self.device
            case ["generator", kind, state]:
                return self._generator(kind, self._read(state))
            case ["tensor", number, is_with_model]:
                return self.tensors[number].to(self.device if is_with_model else "cpu", copy=True)
            case ["array", raw, dtype, shape]:
                array = np.frombuffer(self._read(raw).cpu().numpy().tobytes(), dtype).copy()
                return array[0] if shape is None else array.reshape(shape)
        return spelled

    def _generator(self, kind: str, state: Any) -> Any:
        generator: Any = random.Random() if kind == "Random" else np.random.RandomState()
        if kind == "Generator":
            is_cpus = len(state) == len(torch.default_generator.get_state())
            generator = torch.Generator("cpu" if is_cpus else self.device)
        _fill(generator, state)
        return generator
