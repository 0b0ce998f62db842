"""Files that are whole or absent, whenever the process dies."""

import errno
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from outrange.core.errors import InputError

_PARTIAL = ".partial"
_PAUSES = (0.01, 0.05, 0.2, 0.5, 1, 3)
BEING_WRITTEN: set[Path] = set()
"""What a process that must end at once should remove."""


class DiskFullError(InputError):
    pass


@contextmanager
def explaining_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise DiskFullError(
            f"there is no room to write {path}: {os.strerror(error.errno)}. "
            "Finished work is kept. Free some space, and run the same command again."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write beside `path`, which is renamed to it on success."""
    partial = path.with_name(f".{uuid.uuid4().hex}{_PARTIAL}")
    with explaining_full_disk(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        BEING_WRITTEN.add(partial)
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            _rename(partial, path)
        finally:
            partial.unlink(missing_ok=True)
            BEING_WRITTEN.discard(partial)


def _rename(source: Path, target: Path) -> None:
    """Windows refuses while either file is open, as in `outrange status` or a virus scanner."""
    for seconds in _PAUSES:
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if not getattr(error, "winerror", None):
                raise
            time.sleep(seconds)
    source.replace(target)


def link_file(source: Path, target: Path) -> None:
    """Makes a file readable under a second path, without copying it if that can be avoided."""
    try:
        target.symlink_to(source.absolute())
    except OSError:  # on Windows it needs a privilege
        try:
            target.hardlink_to(source)
        except OSError:  # they are on two drives
            with explaining_full_disk(target):
                shutil.copyfile(source, target)


def write_file(path: Path, content: str | bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def remove_partial_files(*folders: Path, older_than: float | None = None) -> None:
    """What killed processes left. Where a live one may be writing, give an age in seconds."""
    for partial in (file for folder in folders for file in folder.glob(f".*{_PARTIAL}")):
        with suppress(FileNotFoundError):
            if older_than is None or time.time() - partial.stat().st_mtime > older_than:
                partial.unlink()


def check_writable(folder: Path) -> None:
    """Refuse a folder that cannot be made or written, and leave nothing behind."""
    try:
        nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
        with explaining_full_disk(folder):
            tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {error.strerror}. Choose another folder with --out."
        ) from error
