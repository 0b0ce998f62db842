"""The user's code as a run holds it."""

import hashlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from outrange.core.references import hidden, is_local_path
from outrange.core.user_state import keep_note
from outrange.runs.places import hide
from outrange.store.records import CodeConfig
from outrange.usercode.code import Code, joined_digest
from outrange.usercode.conditions import VARIABLE
from outrange.usercode.data import MAX_COPIED_BYTES, is_private

PICKLE = ".pickle"
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def copy_path(digest: str, key: str) -> str:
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
        return config.digest in (self.digest, self.plain_digest)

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
        unneeded = data.unneeded | (data.paths.keys() - self.keys)
        private = {key for key, path in data.paths.items() if path.is_file() and is_private(path)}
        return sorted((unneeded | private) & data.paths.keys())

    def contents(self) -> dict[str, bytes | Path]:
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
