"""A private copy of a user's modules.

Its code gets an `__import__` of its own, and never a module of the user's from `sys.modules`. So
an edit is always seen, neighbors of the same name never mix, and what runs is what was hashed.
"""

import builtins
import hashlib
import importlib
import sys
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import resolve_name, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any, ClassVar

from outrange.core.credentials import restored, source_without_credentials
from outrange.core.errors import InputError
from outrange.core.references import hidden, leaves, reveal, with_paths_hidden, with_paths_revealed
from outrange.usercode import bytecode
from outrange.usercode.conditions import MARK, watch_conditions
from outrange.usercode.data import DataFiles, file_digest, watch_reads
from outrange.usercode.faults import faults_on_import
from outrange.usercode.libraries import file_of, find_own, import_root, is_installed
from outrange.usercode.migrations import is_own_module, present_home

PREFIX = "_outrange_user_"
MAX_MODULES = 5000


@dataclass(frozen=True)
class ModuleFile:
    key: str
    """Its path in a run's copy."""
    path: Path
    source: bytes
    folders: tuple[str, ...] | None = None
    """Where a package's modules are."""

    def __getstate__(self) -> dict[str, Any]:
        """A worker finds the credentials anew, and so knows to keep them out of tracebacks."""
        return {key: value for key, value in vars(self).items() if key not in ("shared", "digest")}

    @cached_property
    def _without_paths(self) -> bytes:
        """Workers are sent this one, since their machines may have other folders."""
        return with_paths_hidden(self.source)

    @cached_property
    def shared(self) -> bytes:
        """Its source as a run stores it."""
        is_python = self.key.endswith(".py")
        return source_without_credentials(self._without_paths) if is_python else self.source

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.shared).hexdigest()

    def compiled(self) -> CodeType:
        return compile(self.source, self.path, "exec", dont_inherit=True)


@dataclass(eq=False)
class Namespace:
    data: DataFiles
    modules: dict[str, ModuleFile] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)
    """The paths that its code mentions, by their hidden spelling, as they are on this machine."""
    package: str = field(default_factory=lambda: PREFIX + uuid.uuid4().hex)
    """Its modules are imported as parts of this one."""
    _added_folders: list[str] = field(default_factory=list)
    _libraries: set[str] = field(default_factory=set)
    _scanned: set[str] = field(default_factory=set)

    @property
    def root(self) -> Path:
        return self.data.roots[0]

    def digests(self) -> dict[str, str]:
        """Of every file, by its key."""
        return self.data.digests | {module.key: module.digest for module in self.modules.values()}

    def reached(self) -> dict[str, str]:
        """Its files and its conditions."""
        return self.digests() | self.data.met()

    def plain_digests(self) -> dict[str, str]:
        """The digests of its files as release 0.2.0 took them, credentials and all."""
        paths = self.data.paths | self.data.passed_on
        sources = {m.key: hashlib.sha256(m.source).hexdigest() for m in self.modules.values()}
        return {key: file_digest(path) for key, path in paths.items() if path.is_file()} | sources

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self.data, self.modules, self.places, self.package, self._added_folders)

    @cached_property
    def builtins(self) -> dict[str, Any]:
        """Asking for them makes the namespace importable."""
        watch_reads()
        watch_conditions()
        importlib.invalidate_caches()
        if _Finder not in sys.meta_path:
            sys.meta_path.insert(0, _Finder)
        package = sys.modules[self.package] = ModuleType(self.package)
        package.__path__, _Finder.namespaces[self.package] = [], self
        return {**vars(builtins), "__import__": self._import, MARK: self.data}

    def load(self, name: str) -> ModuleType:
        """Run a module, and take in what its functions may import later."""
        with self.importing(self.modules[name].path if name in self.modules else name):
            self.builtins["__import__"](name)
            return importlib.import_module(f"{self.package}.{name}")

    @contextmanager
    def importing(self, what: object) -> Iterator[None]:
        """Folders that the code adds to `sys.path` count for this namespace alone."""
        before = list(sys.path)
        try:
            with faults_on_import(what):
                yield
        finally:
            added = [entry for entry in sys.path if entry not in before]
            self._added_folders += [str(Path(entry).absolute()) for entry in added]
            sys.path[:] = before + [entry for entry in added if is_installed(Path(entry))]
        self.scan_modules()

    def scan_modules(self) -> None:
        while unscanned := [name for name in self.modules if name not in self._scanned]:
            self._scanned.update(unscanned)
            for name in unscanned:
                self._scan_module(name)

    def scan(self, code: CodeType, package: str | None) -> None:
        """Take in the modules that these statements import, without running them."""
        for name in bytecode.imports(code):
            with suppress(ImportError):
                self.find(self._own_name(name, package))

    def _scan_module(self, name: str) -> None:
        module = self.modules[name]
        with suppress(SyntaxError, ValueError):  # it fails if it is ever imported
            top, *inner = bytecode.nested(module.compiled())
            package = name if module.folders is not None else name.rpartition(".")[0]
            # Once it has run, its top level is known, and `if __name__ == "__main__"` is left out.
            for code in inner if f"{self.package}.{name}" in sys.modules else [top, *inner]:
                self.scan(code, package)
            for constant in leaves([code.co_consts for code in (top, *inner)]):
                self.data.note_named(constant, module.path.parent)

    def find(self, name: str) -> ModuleFile | None:
        """None for a library's module, and for one that does not exist."""
        if name in self.modules or name in self._libraries or not name:
            return self.modules.get(name)
        parent, _, last = name.rpartition(".")
        if parent:
            package = self.find(parent)
            spec = package and package.folders and PathFinder.find_spec(last, package.folders)
        else:
            spec = find_own(name, [str(self.root), *self._added_folders])
        if not spec:
            if not parent:
                self.data.conditions.note_import(name)
            return None
        if self.data.is_stored:
            raise ModuleNotFoundError(f"the run holds no module {name!r}", name=name)
        return self.add(name, file_of(spec), spec.submodule_search_locations)

    def add(self, name: str, path: Path, folders: Sequence[str] | None = None) -> ModuleFile:
        if len(self.modules) >= MAX_MODULES:
            raise InputError(
                f"it reaches more than {MAX_MODULES:,} modules that are not installed. "
                "Install the libraries among them."
            )
        path = path.parent.resolve() / path.name
        start = self.root if path.is_relative_to(self.root) else import_root(name, path)
        if start not in self.data.roots:
            self.data.roots.append(start)
        source = path.read_bytes() if folders is None or path.exists() else b""
        key = path.relative_to(start).as_posix()
        self.modules[name] = ModuleFile(key, path, source, tuple(folders) if folders else None)
        return self.modules[name]

    def _own_name(self, name: str, package: str | None) -> str:
        inner = (package or "").removeprefix(self.package).lstrip(".")
        whole = resolve_name(name, f"{self.package}.{inner}".rstrip("."))
        return whole.removeprefix(self.package).lstrip(".")

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: object = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> Any:
        if level:
            name = self._own_name("." * level + name, (globals or {}).get("__package__"))
        if self.data.is_stored and fromlist and "*" not in fromlist and is_own_module(name):
            homes = {member: present_home(name, member) for member in fromlist}
            return SimpleNamespace(
                **{m: getattr(__import__(home, fromlist=[m]), m) for m, home in homes.items()}
            )
        top = name.partition(".")[0]
        if top and self.find(top) is None and not level:
            module = builtins.__import__(name, None, None, fromlist)
            self._libraries.add(top)
            return self._importlib if module is importlib else module
        return builtins.__import__(name, {"__package__": self.package}, None, fromlist, 1)

    @cached_property
    def _importlib(self) -> ModuleType:
        """With an `import_module` that does what this namespace's statements do."""

        def import_module(name: str, package: str | None = None) -> Any:
            return self._import(self._own_name(name, package), fromlist=["__name__"])

        module = ModuleType("importlib")
        vars(module).update(import_module=import_module, __getattr__=importlib.__getattribute__)
        return module

    def relocated(self, constant: Any) -> Any:
        """In a stored run, a path leads to the run's copy, and a credential is put back."""
        self.data.conditions.note_text(constant)
        if not (isinstance(constant, str) and self.data.is_stored):
            return constant
        if constant.startswith("/"):  # as release 0.2.0 stored it
            place = self.places.get(hidden(constant), constant)
            return place + "/" if constant.endswith("/") and place != constant else place
        return restored(with_paths_revealed(constant, self._place_of))

    def _place_of(self, spelling: str) -> object:
        return self.places.get(spelling) or reveal(spelling) or self.root / Path(spelling).name


def _received(*fields: Any) -> Namespace:
    """A worker loads a namespace once, however many jobs bring it."""
    namespace = Namespace(*fields)
    return _Finder.namespaces.get(namespace.package, namespace)


class _Loader(SourceFileLoader):
    """It runs the bytes that were hashed, and neither reads nor writes a .pyc file."""

    namespace: Namespace
    file: ModuleFile

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self.namespace.builtins
        exec(bytecode.with_constants(self.namespace.relocated, self.file.compiled()), vars(module))


class _Finder:
    namespaces: ClassVar[dict[str, Namespace]] = {}

    @classmethod
    def find_spec(
        cls, fullname: str, path: object = None, target: object = None
    ) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package not in cls.namespaces or not (file := cls.namespaces[package].find(name)):
            return None
        if file.path.suffix != ".py":  # a compiled extension
            return spec_from_file_location(fullname, file.path)
        loader = _Loader(fullname, str(file.path))
        loader.namespace, loader.file = cls.namespaces[package], file
        folders = None if file.folders is None else list(file.folders)
        return spec_from_file_location(
            fullname, file.path, loader=loader, submodule_search_locations=folders
        )
