"""One class or function, with all that it takes to load the same one again."""

import hashlib
import importlib
import inspect
import json
import sys
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from outrange.core.credentials import meet
from outrange.core.errors import InputError, unknown
from outrange.usercode.conditions import Conditions
from outrange.usercode.data import file_digest
from outrange.usercode.faults import faults_on_import, named_libraries
from outrange.usercode.libraries import FOUNDATIONS
from outrange.usercode.namespaces import Namespace
from outrange.usercode.snapshots import Snapshot, restore_snapshot

_EMPTY = hashlib.sha256().hexdigest()


@dataclass(eq=False)
class Code:
    name: str
    module: str = ""
    namespace: Namespace | None = None
    """None for an installed library's."""
    snapshot: bytes = field(default=b"", repr=False)
    """In place of a module."""
    stored_snapshot: Snapshot | None = None
    """The one that a run holds."""
    credentials: dict[str, str] = field(default_factory=dict, repr=False)
    """Those in the snapshot, with their marks."""
    own_digest: str = ""
    """Of the file that defines it, or of the live object. It is known once it has been loaded."""
    plain_own_digest: str = ""
    """Of the live object, as release 0.2.0 took it."""
    is_named_by_file: bool = False

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "value"}

    @cached_property
    def value(self) -> Any:
        if self.namespace is None:
            return self._from_library()
        if self.snapshot:
            meet(self.credentials)
            with self.namespace.importing(self.name):
                return restore_snapshot(self.snapshot, self.namespace)
        module, file = self.namespace.load(self.module), self.namespace.modules[self.module]
        self.own_digest = file.digest
        return _member(module, self.name, file.path)

    def _from_library(self) -> Any:
        package = self.module.partition(".")[0]
        named_libraries.add(package)
        with faults_on_import(f"{self.module!r} (install it, or write my_file.py:Name)"):
            module = importlib.import_module(self.module)
        found = _member(module, self.name, self.module)
        file = Path(getattr(inspect.getmodule(found), "__file__", None) or "")
        digest = file_digest(file) if file.is_file() else _EMPTY
        if not digest.startswith(self.own_digest) and package not in FOUNDATIONS:
            raise InputError(
                f"the run needs another version of {self.module}:{self.name} than the one in "
                f"{file}. Install the same one."
            )
        self.own_digest = digest
        return found

    def digest(self) -> str:
        """Of the files that it has reached so far. A lone file's is that of its bytes."""
        return self.digest_with(self.namespace.digests() if self.namespace else {})

    def digest_with(self, files: dict[str, str]) -> str:
        """What its digest would be if its files had these."""
        return self._digest(self.own_digest, dict(files))

    def plain_digest(self) -> str:
        """What named its runs in release 0.2.0. It differs only where there are credentials."""
        files = self.namespace.plain_digests() if self.namespace else {}
        return self._digest(self.plain_own_digest or self.own_digest, files)

    def _digest(self, own: str, files: dict[str, str]) -> str:
        if self.namespace and self.module:
            own = files.pop(self.namespace.modules[self.module].key)
        return joined_digest(own, {key: sha for key, sha in files.items() if sha != _EMPTY})

    def conditions(self) -> dict[str, str]:
        """The variables, packages and tests for files that it has met so far."""
        if self.namespace:
            return self.namespace.data.met()
        return self._library_conditions

    @cached_property
    def _library_conditions(self) -> dict[str, str]:
        (conditions := Conditions()).note_import(self.module.partition(".")[0])
        return conditions.found

    def released_digest(self) -> str:
        """What named its runs in release 0.1.0: the file that defines it, and nothing else."""
        module = str(getattr(self.value, "__module__", ""))
        script = Path(getattr(sys.modules.get("__main__"), "__file__", ""))
        if module == "__main__" and script.is_file():
            return file_digest(script)[:16]
        own = self.module if self.is_named_by_file else module.partition(".")[2]
        file = self.namespace.modules.get(own) if self.namespace else None
        return (hashlib.sha256(file.source).hexdigest() if file else self.own_digest)[:16]


def joined_digest(own: str, others: dict[str, str]) -> str:
    """One digest for both, which is the first alone where there are no others."""
    whole = json.dumps([own, others], sort_keys=True).encode()
    return (hashlib.sha256(whole).hexdigest() if others else own)[:16]


def _member(module: ModuleType, name: str, place: object) -> Any:
    if not hasattr(module, name):
        defined = [
            key
            for key, value in vars(module).items()
            if getattr(value, "__module__", None) == module.__name__
        ]
        raise InputError(f"{place}: {unknown('class or function', name, defined)}")
    found = getattr(module, name)
    if not is_code(found):
        raise InputError(f"{place}:{name} is not a Python class or function. Wrap it in one.")
    return found


def is_code(value: object) -> bool:
    inner = value.func if isinstance(value, partial) else value
    return inspect.isclass(inner) or inspect.isfunction(getattr(inner, "__wrapped__", inner))
