"""A digest of all that a live class or function reaches: its code, its globals and their values.

A pickle's digest would not do: it changes with line numbers, addresses and the order of sets.
"""

import hashlib
import itertools
import os
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache, cached_property
from operator import attrgetter
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle

from outrange.core.credentials import in_environment, left_out, without_known
from outrange.core.errors import InputError
from outrange.core.references import is_local_path
from outrange.usercode import bytecode
from outrange.usercode.libraries import is_library
from outrange.usercode.migrations import lasting_home
from outrange.usercode.namespaces import PREFIX

Memoized = type(cache(len))
# What Python, pydantic and torch add to a class. It follows from the rest, or holds addresses.
_DERIVED = (
    *("__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__"),
    *("__static_attributes__", "__signature__", "__pydantic_", "_abc_", "_backward_cls"),
    *("__annotate", "__annotations_cache__", "__classdictcell__"),
)
_HEAP_TYPE = 1 << 9


def home_of(value: Any) -> ModuleType | None:
    """The module that it can be imported from by its own name, or that it is."""
    if isinstance(value, ModuleType):
        return value
    if isinstance(value, type | FunctionType | Memoized):
        with suppress(KeyError, AttributeError):
            module = sys.modules[value.__module__]
            return module if attrgetter(value.__qualname__)(module) is value else None
    return None


def is_on_disk(module: ModuleType | None) -> bool:
    """Whether it is a user's module that can be imported again. A running script cannot."""
    spec = getattr(module, "__spec__", None)
    if module is None or spec is None or getattr(spec, "_initializing", False):
        return False
    return not (is_library(module) or module.__name__.startswith(("__main__", PREFIX)))


class Fingerprint:
    """The digest of a live object, and what it reaches.

    With `into_modules` false, what the user's modules define is known by its name alone. A `plain`
    digest is that of release 0.2.0, which took in credentials and the whole environment.
    """

    def __init__(self, value: object, root: Path, into_modules: bool, plain: bool = False) -> None:
        self.functions: list[FunctionType] = []
        self.modules: dict[ModuleType, set[str]] = {}
        """The user's modules that it went into, with the attributes that it took."""
        self.texts: set[str] = set()
        self.packages: set[str] = set()
        self.credentials: dict[str, str] = {}
        """The texts that look like credentials, each with what a run stores in its place."""
        self.named: list[tuple[str, object]] = []
        """The values that only the user's code reaches by these names."""
        self.visits: Counter[int] = Counter()
        """By id, in how many ways each object is reached."""
        self.names_modules = self.differs_from_plain = False
        self.into_modules, self._plain = into_modules, plain
        self._root = root
        self._hash = hashlib.sha256()
        self._seen: dict[int, tuple[int, object]] = {}
        self._numbers = itertools.count()
        self._add(value)
        self.digest = self._hash.hexdigest()

    def _add(self, value: Any, attributes: Collection[str] | None = None) -> None:
        if isinstance(value, str | PurePath):
            self.texts.add(str(value))
            if type(value) is str:
                self._note("", value)
                value = self.credentials.get(value, value)
            if is_local_path(value) and Path(value).is_relative_to(self._root):
                value = Path(value).relative_to(self._root)
        if type(value) in (bytes, bytearray):
            self._write(hashlib.sha256(value).digest())
        elif type(value) in (str, int, float, complex, bool, type(None)) or isinstance(
            value, PurePath
        ):
            self._write(hex(value) if type(value) is int else value)
        elif name := self._name(value):
            self._write(["named", name])
        elif id(value) in self._seen:
            self.visits[id(value)] += 1
            self._write(["again", self._seen[id(value)][0]])
        else:
            if type(value) not in (tuple, frozenset, CodeType):  # equal ones may or may not be one
                self._seen[id(value)] = next(self._numbers), value
                self.visits[id(value)] += 1
            self._write(["begin", type(value).__name__])
            for part in self._parts(value, attributes):
                self._add(part)
            self._write(["end"])
            if isinstance(value, ModuleType):  # the next function takes other attributes
                del self._seen[id(value)]

    @cached_property
    def _of_environment(self) -> dict[str, str]:
        return in_environment()

    def _note(self, name: object, value: Any) -> None:
        """Notes a text, or those in a list, as credentials if they look so under this name."""
        if self._plain or type(name) is not str:
            return
        for text in value if type(value) in (list, tuple) else [value]:
            if type(text) is str and text not in self.credentials:
                stored = without_known(text, self._of_environment)
                if (stored := left_out(name, stored)) != text:
                    self.credentials[text], self.differs_from_plain = stored, True

    def _write(self, value: object) -> None:
        self._hash.update(ascii(value).encode() + b"\n")

    def _name(self, value: Any) -> str | None:
        home = home_of(value)
        if value is os.environ and not self._plain:
            self.differs_from_plain = True
            return "os:environ"  # it counts by the variables that are read
        if (home and is_library(home)) or isinstance(value, BuiltinFunctionType):
            self.packages.add(str(home.__name__ if home else value.__module__).partition(".")[0])
        if isinstance(value, type) and not value.__flags__ & _HEAP_TYPE:
            return value.__qualname__
        if home and not self.into_modules and is_on_disk(home):
            self.names_modules = True
        elif home is None or not is_library(home):
            return None
        name = getattr(value, "__qualname__", "")
        return f"{lasting_home(home.__name__, name)}:{name}"

    def _parts(self, value: Any, attributes: Collection[str] | None) -> Iterator[Any]:
        if (home := home_of(value)) and home.__name__ != "__main__":
            self.modules.setdefault(home, set())
        if type(value) in (list, tuple):
            yield from value
        elif type(value) is dict:
            for key, item in (items := list(value.items())):
                self._note(key, item)
            yield from items
        elif type(value) in (set, frozenset):
            yield from sorted(value, key=lambda item: Fingerprint(item, self._root, False).digest)
        elif isinstance(value, ModuleType):
            names = [name for name in vars(value) if not name.startswith("__")]
            taken = sorted(set(names) if attributes is None else set(attributes) & set(vars(value)))
            self.modules.setdefault(value, set()).update(taken)
            self._add_named({name: vars(value)[name] for name in taken}, attributes)
            self.named += [(name, vars(value)[name]) for name in taken if attributes is not None]
        elif isinstance(value, type):
            own = {k: v for k, v in sorted(vars(value).items()) if not k.startswith(_DERIVED)}
            self._note_defaults(value, own)
            # outrange itself reads some of a class's dictionaries.
            self.named += [(name, item) for name, item in own.items() if type(item) is not dict]
            yield from (value.__name__, type(value), value.__bases__)
            yield getattr(value, "model_fields", None)
            self._add_named(own, None)
        elif isinstance(value, Memoized) or is_compiled(value):
            yield value.__wrapped__
        elif isinstance(value, FunctionType):
            yield from self._function_parts(value)
        elif (
            isinstance(value, CodeType) and "__firstlineno__" in value.co_names and not self._plain
        ):
            self.differs_from_plain = True
            yield from bytecode.without_line_number(value)
        elif isinstance(value, CodeType):
            yield from (value.co_code, value.co_exceptiontable, value.co_consts, value.co_names)
            yield from (value.co_varnames, value.co_argcount, value.co_kwonlyargcount)
        elif isinstance(value, TypeVar):
            yield value.__name__
        elif isinstance(value, cached_property):
            yield value.func
        else:
            self._note_fields(value)
            yield from _reduced(value)

    def _note_defaults(self, kind: type, own: dict[str, Any]) -> None:
        for name, item in own.items():
            self._note(name, item)
        for name, field in (getattr(kind, "model_fields", None) or {}).items():
            self._note(name, getattr(field, "default", None))

    def _note_fields(self, value: Any) -> None:
        """A pickle holds these without the names that they go by."""
        for name in getattr(type(value), "__match_args__", ()):  # named tuples and dataclasses
            self._note(name, getattr(value, name, None))
        for key, item in value.items() if isinstance(value, dict) else ():
            self._note(key, item)

    def _function_parts(self, function: FunctionType) -> Iterator[Any]:
        code = function.__code__
        arguments = reversed(code.co_varnames[: code.co_argcount])
        for name, default in zip(arguments, reversed(function.__defaults__ or ()), strict=False):
            self._note(name, default)
        for name, constant in bytecode.named_constants(code):
            self._note(name, constant)
        yield from (function.__defaults__, function.__kwdefaults__, vars(function))
        attributes = {name for part in bytecode.nested(code) for name in part.co_names}
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        values = {name: cell.cell_contents for name, cell in cells if cell != CellType()}
        if is_users_function(function):
            self.functions.append(function)
            if "globals" in bytecode.global_names(code):
                raise InputError(
                    f"{code.co_qualname} calls globals(), so what it uses cannot be told. "
                    "Use the names themselves, or put the code in a file: my_file.py:Name."
                )
            names = (name for name in bytecode.global_names(code) if name in function.__globals__)
            values |= {name: function.__globals__[name] for name in names if name != "__name__"}
            self.named += values.items()
        yield code if is_users_function(function) else code.co_qualname
        self._add_named(values, attributes)

    def _add_named(self, values: dict[str, Any], attributes: Collection[str] | None) -> None:
        for name, value in values.items():
            self._write(name)
            self._note(name, value)
            try:
                self._add(value, attributes)
            except InputError:
                raise
            except Exception as error:
                raise InputError(
                    f"it uses `{name}`, which cannot be stored with a run ({error}). "
                    "Make that inside a method, or put the code in a file: my_file.py:Name."
                ) from error


def is_compiled(value: Any) -> bool:
    """What `torch.compile` makes of a function cannot be pickled, so the copy is the plain one."""
    scope = value.__globals__ if isinstance(value, FunctionType) else {}
    return scope.get("__name__", "").startswith("torch._dynamo") and hasattr(value, "__wrapped__")


def is_users_function(function: Any) -> bool:
    """A decorator's wrapper takes the name of a user's function, but not its globals."""
    scope = getattr(function, "__globals__", {})
    module = sys.modules.get(scope.get("__name__", ""))
    return not (is_library(module) and vars(module) is scope)


def _reduced(value: Any) -> Iterator[Any]:
    """Its parts as a pickle would hold them."""
    if hasattr(type(value), "__torch_function__") and hasattr(value, "untyped_storage"):
        dense = value.detach().cpu().to_dense()  # a tensor's pickle holds an address
        content = dense.flatten().contiguous().view(sys.modules["torch"].uint8).numpy().tobytes()
        yield from (str(value.dtype), tuple(value.shape), value.requires_grad, content)
        return
    reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    for part in [reduced] if isinstance(reduced, str) else reduced:
        yield list(part) if isinstance(part, Iterator) else part
