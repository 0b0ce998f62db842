"""From a reference to its code."""

import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from outrange.core.errors import InputError, shorten, unknown
from outrange.core.references import names_a_file, shown
from outrange.usercode.code import Code, is_code
from outrange.usercode.data import DataFiles
from outrange.usercode.fingerprints import home_of
from outrange.usercode.libraries import (
    file_of,
    find_own,
    import_root,
    is_library,
    names_a_library,
)
from outrange.usercode.namespaces import Namespace
from outrange.usercode.objects import code_of

T = TypeVar("T")
FindCode = Callable[[str], Code]

_objects: dict[str, Any] = {}
_pinned: ContextVar[FindCode | None] = ContextVar("pinned", default=None)
_memory: ContextVar[dict[Hashable, Any] | None] = ContextVar("memory", default=None)


def anchor(name: object, base: Path) -> str:
    """A name, a reference or an object, as text that does not depend on the working directory."""
    if not isinstance(name, str):
        return _reference_to(name)
    if not names_a_file(name) or _pinned.get():
        return name
    file, _, member = name.rpartition(":")
    return f"{(base / Path(file).expanduser()).resolve()}:{member}"


def _reference_to(value: Any) -> str:
    if not is_code(value):
        raise InputError(
            f"{shorten(repr(value))} is not a name, a class or a function. "
            "In place of an instance, give its class."
        )
    if (home := home_of(value)) and is_library(home) and "." not in value.__qualname__:
        return f"{home.__name__}:{value.__name__}"
    reference = f"<object {id(value)}>:{shown(value)}"
    _objects[reference] = value
    return reference


@contextmanager
def pinned(find: FindCode) -> Iterator[None]:
    """Inside, references load through `find` alone, whatever their files say by now."""
    before = _pinned.set(find)
    try:
        yield
    finally:
        _pinned.reset(before)


@contextmanager
def reading_once() -> Iterator[None]:
    """Inside, each file is run once. The next time, it is read anew."""
    memory = _memory.get()
    before = _memory.set({} if memory is None else memory)
    try:
        yield
    finally:
        _memory.reset(before)


def once(key: Hashable, make: Callable[[], T]) -> T:
    if (memory := _memory.get()) is None:
        return make()
    if key not in memory:
        memory[key] = make()
    kept: T = memory[key]
    return kept


def load_reference(reference: str) -> Any:
    return (_pinned.get() or read_code)(reference).value


def read_code(reference: str) -> Code:
    """Loaded, but unused: what one component has read may be cached, and unseen by the next."""
    with reading_once():
        kept: list[Code] = once(reference, list)
        if not kept or _has_read_more(kept[-1].namespace):
            kept.append(code := _new_code(reference))
            code.value  # noqa: B018  (it loads)
            if code.namespace:
                once(code.namespace, code.namespace.reached)
        return kept[-1]


def _has_read_more(namespace: Namespace | None) -> bool:
    memory = _memory.get() or {}
    return (
        namespace in memory and namespace is not None and memory[namespace] != namespace.reached()
    )


def _new_code(reference: str) -> Code:
    if reference in _objects:
        return code_of(_objects[reference])
    place, _, name = reference.rpartition(":")
    if names_a_file(reference):
        return _in_file(Path(place).resolve(), name)
    module, package = sys.modules.get(place), place.partition(".")[0]
    if module and not is_library(module):
        if not is_code(getattr(module, name, None)):
            names = [key for key, value in vars(module).items() if is_code(value) and key[0] != "_"]
            raise InputError(f"{place}: {unknown('class or function', name, names)}")
        return code_of(getattr(module, name))
    if not (package and (spec := find_own(package, []))):
        return Code(name, place)
    return Code(name, place, _namespace(place, import_root(package, file_of(spec).resolve())))


def _in_file(path: Path, name: str) -> Code:
    namespace = _namespace(path, path.parent)
    # By its own name its neighbors can import it, unless that is a library's name too.
    module = path.stem if path.stem.isidentifier() and not names_a_library(path.stem) else "__file"
    try:
        if module not in namespace.modules:
            namespace.add(module, path)
    except OSError as error:
        raise InputError(
            f"cannot read {path}: {error.strerror}. In a study file, paths start at its folder."
        ) from error
    return Code(name, module, namespace, is_named_by_file=True)


def _namespace(place: Hashable, root: Path) -> Namespace:
    """The names of one file share its globals."""
    kept: list[Namespace] = once(("namespaces", place), list)
    if not kept or _has_read_more(kept[-1]):
        kept.append(Namespace(DataFiles([root])))
    return kept[-1]
