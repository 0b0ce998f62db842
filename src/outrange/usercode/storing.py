"""What a run keeps of the user's code, and how to tell whether that code has changed since."""

import ast
import hashlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self
from warnings import catch_warnings

from pydantic import BaseModel, ConfigDict, Field

from outrange.core.credentials import keep_doubtful
from outrange.core.files import write_file
from outrange.core.references import hidden, hide, is_local_path, reveal
from outrange.core.user_state import keep_note
from outrange.usercode.code import Code, joined_digest
from outrange.usercode.conditions import FILE, PACKAGE, VARIABLE
from outrange.usercode.data import MAX_COPIED_BYTES, file_digest, is_private
from outrange.usercode.namespaces import Namespace

PICKLE = ".pickle"
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
# A file's path from its code's folder. It goes up by two levels at most, and only at its start.
Key = Annotated[str, Field(pattern=r"^(\.\./){0,2}((\.{0,2}[^./\\]|\.{3})[^/\\]*/?)+$")]


class CodeConfig(BaseModel):
    """The record in config.json of what one reference reached. Its copies lie under sources/."""

    model_config = ConfigDict(frozen=True)

    digest: str
    files: dict[Key, str] = {}
    """The SHA-256 of each module and data file. An installed library has none."""
    modules: dict[str, Key] = {}
    conditions: dict[str, str] | None = None
    """The variables, packages and tests for files that it met. Release 0.2.0 wrote none."""
    late: list[Key] = []
    """Files and conditions first met in training or testing, too late to enter the run's name."""
    left_out: list[Key] = []
    """The files that may be private, or that loading does not need. The run has no copies."""
    places: dict[str, str] = {}
    """For the absolute paths that it uses, in their hidden spelling, the key of each."""
    python: str | None = None
    """The version that made its pickle, if it has one."""

    @property
    def naming_conditions(self) -> dict[str, str]:
        return {key: how for key, how in (self.conditions or {}).items() if key not in self.late}


def copy_path(digest: str, key: str) -> str:
    """Where a file's copy lies, from the run's folder."""
    return f"sources/{digest}/{key.replace('../', '_up/')}"


@dataclass(frozen=True)
class NamedCode:
    """Code, and what it had reached when its runs were named."""

    code: Code
    digest: str
    keys: frozenset[str]
    conditions: dict[str, str]
    named_by: str
    """A digest of its files and conditions, but for runs that keep an earlier release's name."""
    plain_digest: str
    """What named its runs in release 0.2.0."""
    earlier_digests: frozenset[str] = frozenset()
    """Those of stored runs' files that differ from its own only in comments and layout."""

    @classmethod
    def of(cls, code: Code) -> Self:
        digest, conditions = code.digest(), code.conditions()
        keys = frozenset(code.namespace.reached() if code.namespace else ())
        named_by = joined_digest(digest, conditions)
        return cls(code, digest, keys, conditions, named_by, code.plain_digest())

    def changes_since(self, config: CodeConfig) -> list[str]:
        """How its conditions differ from those in that record, in words."""
        if config.conditions is None:
            return []
        now, then = self.conditions, config.naming_conditions
        return [
            f"the {key} is {now.get(key, 'not used')}, and was {then.get(key, 'not used')}"
            if not key.startswith(VARIABLE)
            else f"the {key} has changed"
            for key in sorted(now | then)
            if now.get(key) != then.get(key)
        ]

    def is_stored_as(self, config: CodeConfig) -> bool:
        """Whether that record is of the same files."""
        return config.digest in (self.digest, self.plain_digest, *self.earlier_digests)

    def differs_only_in_comments(self, config: CodeConfig, copies: str, run: Path) -> bool:
        """Whether that record is of the same program. `copies` names its folder in the run."""
        if (namespace := self.code.namespace) is None:
            return False
        files = {key: sha for key, sha in namespace.digests().items() if key in self.keys}
        edited = [m for m in namespace.modules.values() if m.key in files and m.key.endswith(".py")]
        edited = [m for m in edited if config.files.get(m.key, m.digest) != m.digest]
        if (
            self.code.digest_with(files | {m.key: config.files[m.key] for m in edited})
            != config.digest
        ):
            return False
        return all(
            _holds(copy := run / copy_path(copies, module.key), config.files[module.key])
            and _are_one_program(copy.read_bytes(), module.shared)
            for module in edited
        )

    @property
    def stored_reference(self) -> str:
        code = self.code
        if code.namespace is None:
            return f"{code.module}:{code.name}"
        key = code.name + PICKLE if code.snapshot else code.namespace.modules[code.module].key
        return f"{copy_path(self.named_by, key)}:{code.name}"

    def config(self) -> CodeConfig:
        if (namespace := self.code.namespace) is None:
            return CodeConfig(digest=self.digest, conditions=self.conditions)
        files = namespace.digests()
        if snapshot := self.code.stored_snapshot:
            files[self.code.name + PICKLE] = hashlib.sha256(snapshot.content).hexdigest()
        places, held = {}, filter(is_local_path, snapshot.texts if snapshot else ())
        for path in (Path(text) for text in sorted(held) if hidden(text) in namespace.places):
            is_near = path.is_relative_to(namespace.root)
            places[hide(path)] = path.relative_to(namespace.root).as_posix() if is_near else ""
        for path in namespace.data.paths.values():
            hide(path)
        namespace.data.conditions.keep_values()
        for key, path in namespace.data.settings_files().items():
            # So that this user's own runs still load after the file is edited.
            if _holds(path, files[key]) and not is_private(path):
                keep_note("settings", files[key].encode(), path.read_bytes())
        for module in namespace.modules.values():
            if module.shared != module.source:
                keep_note("originals", module.digest.encode(), os.fsencode(module.path))
        return CodeConfig(
            digest=self.digest,
            files=dict(sorted(files.items())),
            modules={name: module.key for name, module in sorted(namespace.modules.items())},
            conditions=self.conditions | namespace.data.met(),
            late=sorted(namespace.reached().keys() - self.keys),
            left_out=self._left_out(),
            places=places | namespace.data.places(),
            python=PYTHON if snapshot else None,
        )

    def _left_out(self) -> list[str]:
        """Loading does what was done to name the runs, so it needs no file that was read later."""
        assert self.code.namespace is not None
        data = self.code.namespace.data
        unneeded = data.unneeded | (data.paths.keys() - self.keys) | data.settings_files().keys()
        private = {key for key, path in data.paths.items() if path.is_file() and is_private(path)}
        return sorted((unneeded | private) & data.paths.keys())

    def _contents(self) -> dict[str, bytes | Path]:
        """What to copy, by key."""
        if (namespace := self.code.namespace) is None:
            return {}
        left_out, stored = self._left_out(), self.code.stored_snapshot
        data = {
            key: path
            for key, path in namespace.data.paths.items()
            if key not in left_out and path.is_file() and path.stat().st_size <= MAX_COPIED_BYTES
        }
        snapshot = {self.code.name + PICKLE: stored.content} if stored else {}
        return {
            **data,
            **{file.key: file.shared for file in namespace.modules.values()},
            **snapshot,
        }

    def missing_copies(self, run: Path) -> Iterator[tuple[Path, bytes | Path]]:
        """The copies that a run's folder lacks, each with what belongs there."""
        digests = self.config().files
        for key, content in self._contents().items():
            copy = run / copy_path(self.named_by, key)
            if not _holds(copy, digests[key]) and (
                isinstance(content, bytes) or _holds(content, digests[key])
            ):
                yield copy, content

    def store(self, run: Path) -> None:
        """Bring the copies in a run's folder up to date."""
        for path, content in self.missing_copies(run):
            write_file(path, content if isinstance(content, bytes) else content.read_bytes())
            if isinstance(content, bytes):  # a module or a pickle
                keep_doubtful(content.decode("latin-1"))
        if not (namespace := self.code.namespace):
            return
        # Release 0.2.0 copied files that are now left out. They go if the user still has them.
        left_out = {key: namespace.data.paths[key] for key in self._left_out()}
        for key, original in (left_out | namespace.data.passed_on).items():
            copy = run / copy_path(self.named_by, key)
            is_same = original.is_file() and _holds(copy, file_digest(original))
            if is_same and not copy.samefile(original):
                copy.unlink()

    def first_change(self, stored: Sequence[CodeConfig]) -> str | None:
        """What differs from a run's records, with all that was first met in training."""
        if not (same := list(filter(self.is_stored_as, stored))):
            return self.code.name
        for config in same:
            if self.changes_since(config):
                return f"what {self.code.name} depends on"
            if not (namespace := self.code.namespace):
                continue
            # Release 0.2.0 recorded no variables, and naming a run misses those read in training.
            if config.conditions is None and (switches := namespace.data.switches()):
                return f"perhaps the variable {switches[0]}"
            for key in config.late:
                if config.conditions and key in config.conditions:
                    if _met_again(namespace, key) != config.conditions[key]:
                        return f"the {key}"
                elif config.files.get(key) not in _read_again(namespace, config, key):
                    return key
        return None


def _are_one_program(source: bytes, other: bytes) -> bool:
    """Python's syntax tree has no comments, blank lines or line numbers, but it has docstrings."""
    with suppress(SyntaxError, ValueError, RecursionError), catch_warnings(action="ignore"):
        return ast.dump(ast.parse(source)) == ast.dump(ast.parse(other))
    return False


def _holds(path: Path, digest: str) -> bool:
    return path.is_file() and file_digest(path) == digest


def _met_again(namespace: Namespace, key: str) -> str | None:
    """How a condition is now. The namespace takes it in, as if its code had met it."""
    (kind, _, name), data = key.partition(" "), namespace.data
    if kind == VARIABLE:
        data.conditions.variable(name)
    elif kind == PACKAGE:
        data.conditions.note_import(name)
    elif kind == FILE and key not in data.conditions.found:
        places = [Path(name), *(root / name for root in data.roots)]
        data.note_tested(next(filter(Path.is_file, places), places[0]))
    return data.conditions.found.get(key)


def _read_again(namespace: Namespace, config: CodeConfig, key: str) -> set[str]:
    """The digests of the user's own file now. The namespace takes it in, as if it had read it."""
    for name in (name for name, own in config.modules.items() if own == key):
        namespace.find(name)
    places = [reveal(spelling) for spelling, own in config.places.items() if own == key]
    for path in filter(None, [*(root / key for root in namespace.data.roots), Path(key), *places]):
        if key not in namespace.digests():
            namespace.data.note_read(path)
    return {
        found[key] for found in (namespace.digests(), namespace.plain_digests()) if key in found
    }
