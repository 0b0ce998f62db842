"""Which files of a folder's report outrange wrote, so that it replaces and deletes no others."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from outrange.core.errors import InputError
from outrange.core.files import write_file
from outrange.core.own_files import is_read_only
from outrange.store.folders import locked
from outrange.store.records import Record

DIGESTS, LOCK = ".report-digests.json", ".report.lock"


class _Digests(Record):
    files: dict[str, list[str]]
    """By path within the folder. While a file is being replaced, it has its old and its new one."""


def _digest(content: bytes) -> str:
    # git may change a text file's line ends, which is no edit.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


@dataclass(frozen=True)
class OwnFiles:
    folder: Path

    def locked(self) -> AbstractContextManager[None]:
        return locked(self.folder, True, LOCK)

    @property
    def was_locked(self) -> bool:
        return (self.folder / LOCK).exists()

    def digests(self) -> dict[str, list[str]] | None:
        """None where none were kept, or they are damaged."""
        try:
            record = _Digests.read(self.folder / DIGESTS)
        except InputError:
            return None
        return record.files if record else None

    def check(self, names: Iterable[str], adopted: Collection[str] = ()) -> None:
        """Refuse a file that may not be replaced. `adopted` ones count as ours, unedited."""
        known = self.digests() or {}
        for name in names:
            if fault := self._fault(name, known, adopted):
                raise InputError(
                    f"{self.folder / name} {fault}, and the report would replace it. "
                    "Move or delete it, or choose another folder with --out."
                )

    def _fault(
        self, name: str, known: Mapping[str, list[str]], adopted: Collection[str]
    ) -> str | None:
        path = self.folder / name
        if not path.exists():
            return None
        if not path.is_file():
            return "is not a file"
        if is_read_only(path):
            return "is read-only"
        content = path.read_bytes()
        # A full disk or a broken copy leaves an empty file, which has nothing to lose.
        if name in adopted or _digest(content) in known.get(name, ()):
            return None
        if name in known:
            return "was edited after outrange wrote it" if content else None
        return "was edited, or was not written by outrange"

    def replace(
        self, files: Mapping[str, bytes], stale: Collection[str], adopted: Collection[str] = ()
    ) -> None:
        """Write all of `files` or none, and delete the `stale` ones that are still ours.

        The caller holds the lock. Wherever the process dies, every file has a recorded digest.
        """
        changed = [name for name, content in files.items() if self._read(name) != content]
        self.check(changed, adopted)
        known = self.digests() or {}
        known |= {name: [_digest(self._read(name) or b"")] for name in adopted}
        new = {name: [_digest(content)] for name, content in files.items()}
        self._save(known | {name: sorted({*known.get(name, ()), *new[name]}) for name in new})
        for name in changed:
            write_file(self.folder / name, files[name])
        for name in stale:
            if not self._fault(name, known, ()):
                (self.folder / name).unlink(missing_ok=True)
        self._save({name: own for name, own in (known | new).items() if name not in stale})

    def _read(self, name: str) -> bytes | None:
        path = self.folder / name
        return path.read_bytes() if path.is_file() else None

    def _save(self, digests: dict[str, list[str]]) -> None:
        _Digests(files=digests).write(self.folder / DIGESTS)
