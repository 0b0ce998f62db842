"""A class or a function that has no file to be loaded from, as bytes.

This is cloudpickle, with some changes. The copy is a new object that belongs to a namespace, so
running it leaves the user's own as it was. The user's modules come from that namespace. And the
bytes hold no path of this machine and no environment. Those that a run stores also lack credentials
and unused fields.
"""

import io
import os
import pickle
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from operator import attrgetter
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from outrange.core.credentials import left_out, restored
from outrange.core.references import hidden, is_local_path
from outrange.usercode.fields import used_fields
from outrange.usercode.fingerprints import (
    Fingerprint,
    Memoized,
    home_of,
    is_compiled,
    is_on_disk,
    is_users_function,
)
from outrange.usercode.migrations import present_home
from outrange.usercode.namespaces import Namespace


@dataclass
class Snapshot:
    content: bytes = field(repr=False)
    texts: set[str] = field(default_factory=set, repr=False)
    """The texts and paths that it holds."""


def take_snapshot(
    value: object, namespace: Namespace, reached: Fingerprint, to_store: bool
) -> Snapshot:
    """What `reached` went into is copied, and the user's other modules are named."""
    with ExitStack() as registered, io.BytesIO() as file:
        for module in reached.modules:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        (pickler := _Pickler(file, namespace, reached, to_store)).dump(value)
        return Snapshot(file.getvalue(), pickler.texts)


def restore_snapshot(snapshot: bytes, namespace: Namespace) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return super().find_class(present_home(module, name.partition(".")[0]), name)

        def persistent_load(self, saved: Any) -> Any:
            match saved.split("\n") if isinstance(saved, str) else saved:
                case ["fields", fields]:
                    return fields
                case ["credential", bytes(text)]:
                    return restored(str(text, errors="surrogatepass"))
                case ["environment"]:
                    return os.environ
                case ["import", module, name]:
                    loaded = namespace.load(module)
                    return attrgetter(name)(loaded) if name else loaded
                case ["path", place]:
                    return Path(namespace.places[place])
                case ["text", place, end]:
                    return namespace.places[place] + end
            return namespace.builtins

    return Unpickler(io.BytesIO(snapshot)).load()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(
        self, file: io.BytesIO, namespace: Namespace, reached: Fingerprint, to_store: bool
    ) -> None:
        super().__init__(file)
        self.namespace, self.reached, self.to_store = namespace, reached, to_store
        self.fields = used_fields(reached) if to_store else {}
        self.texts: set[str] = set()

    def persistent_id(self, value: Any) -> str | tuple[str, Any] | None:
        if value is os.environ:
            return "environment"
        if id(value) in self.fields:
            return "fields", self.fields[id(value)]
        if self.to_store and type(value) is str:
            stored = self.reached.credentials.get(value) or left_out("", value)
            if stored != value:
                return "credential", stored.encode(errors="surrogatepass")
        if isinstance(value, str | PurePath):
            self.texts.add(str(value))
        if value is self.namespace:
            return "builtins"
        if is_local_path(value) and "\n" not in str(value):
            self.namespace.places[hidden(value)] = str(Path(value))
            if isinstance(value, str):
                return f"text\n{hidden(value)}\n{'/' if value.endswith('/') else ''}"
            return f"path\n{hidden(value)}"
        if (home := home_of(value)) and is_on_disk(home) and home not in self.reached.modules:
            return f"import\n{home.__name__}\n{getattr(value, '__qualname__', '')}"
        return None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType) and value in self.reached.modules:
            taken = {name: vars(value)[name] for name in self.reached.modules[value]}
            return _module, (value.__name__, vars(value).get("__file__")), taken
        if is_compiled(value):
            return _itself, (value.__wrapped__,)
        if isinstance(value, cached_property):
            return _cached_property, (value.func, value.attrname)
        if isinstance(value, Memoized) and is_users_function(value.__wrapped__):
            return _memoized, (value.__wrapped__, value.cache_parameters())
        reduced = super().reducer_override(value)
        if reduced is NotImplemented or len(reduced) == 2:
            return reduced
        make, arguments, state, *_, fill = reduced
        if isinstance(value, type):
            # With its tracking number, cloudpickle would overwrite the user's class in place.
            return make, (*arguments[:-2], None, arguments[-1]), state, None, None, fill
        if not is_users_function(value):
            return reduced
        own = self.namespace
        return _function, (own, *arguments), (own, fill, state), None, None, _fill_function


# Stored runs name the functions below, so they keep their names.


def _function(builtins: Any, code: CodeType, scope: dict[str, Any], *rest: Any) -> FunctionType:
    scope["__builtins__"] = builtins
    return FunctionType(code, scope, *rest)


def _fill_function(function: FunctionType, saved: tuple[Any, Callable[..., None], Any]) -> None:
    builtins, fill, state = saved
    fill(function, state)
    function.__globals__["__builtins__"] = builtins


def _itself(value: Any) -> Any:
    return value


def _module(name: str, file: str | None) -> ModuleType:
    module = ModuleType(name)
    module.__file__ = file or name
    return module


def _cached_property(function: Callable[[Any], Any], name: str) -> cached_property[Any]:
    made = cached_property(function)
    made.attrname = name
    return made


def _memoized(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    """Its cache starts empty, so the files that it reads are seen."""
    return lru_cache(**parameters)(function)
