"""Writes files at places that the user names, and never replaces one that must be kept.

`reason_to_keep` is the one guard. Its callers differ only in how they know a file's content for
their own: a plot by what this user's outrange remembers writing, an export by what it is about to
write, and a report by the digests in its folder.
"""

import os
import stat
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from outrange.core.errors import InputError
from outrange.core.files import replacing, write_file
from outrange.core.user_state import is_remembered, remember

NOT_OURS = "was edited, or was not written by outrange"
_KIND = "written"


def reason_to_keep(path: Path, objection: Callable[[], str | None]) -> str | None:
    """Say why a path may not be replaced or deleted, as in "is read-only", or give None.

    `objection` says the same of its content, and is asked only about a plain, writable file.
    """
    if not os.path.lexists(path):
        return None
    if not path.is_file():
        return "is not a plain file"
    return "is read-only" if _is_read_only(path) else objection()


def refuse(path: Path, reason: str | None, mend: str) -> None:
    """Stop with the reason to keep a file, if there is one."""
    if reason:
        raise InputError(f"{path} {reason}, so it is kept. {mend}")


def _is_read_only(path: Path) -> bool:
    """Go by its mode: a rename would replace it all the same, as would root."""
    return not path.stat().st_mode & stat.S_IWUSR


def check_replaceable(path: Path) -> None:
    """Refuse a single file's place unless it is free, empty, or holds what outrange wrote."""
    folder = next(folder for folder in path.absolute().parents if folder.exists())
    if _is_read_only(folder) or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is read-only. Choose another folder.")

    def objection() -> str | None:
        content = path.read_bytes()
        return NOT_OURS if content and not is_remembered(_KIND, content) else None

    refuse(path, reason_to_keep(path, objection), "Choose another name, or delete the file.")


def write_own_file(path: Path, content: bytes) -> None:
    """Write a single file, and remember it as one that outrange may replace."""
    if not (path.is_file() and _holds(path, [content])):
        check_replaceable(path)
        write_file(path, content)
    remember(_KIND, content)


def write_files(files: Mapping[Path, Iterable[bytes]], overwrite: bool) -> None:
    """Write a set of files as their pieces come: all of them or none.

    A file that exists must hold the same already, unless `overwrite` is set.
    """
    present = [path for path in files if os.path.lexists(path)]
    for path in present:
        _check_exportable(path, files[path], overwrite)
    with ExitStack() as renaming:
        written = {
            path: renaming.enter_context(replacing(path))
            for path in files
            if overwrite or path not in present
        }
        for path, beside in written.items():
            with beside.open("wb") as file:
                file.writelines(files[path])
        # Making the pieces takes a while, in which another program may have taken a name.
        for path, beside in written.items():
            with beside.open("rb") as file:
                _check_exportable(path, file, overwrite)


def _check_exportable(path: Path, pieces: Iterable[bytes], overwrite: bool) -> None:
    mend = "Choose another folder with --out"
    if overwrite or not path.is_file():
        refuse(path, reason_to_keep(path, lambda: None), f"{mend}.")
    elif not _holds(path, pieces):
        refuse(path, "holds something else", f"{mend}, or replace it with --overwrite.")


def _holds(path: Path, pieces: Iterable[bytes]) -> bool:
    with path.open("rb") as file:
        return all(file.read(len(piece)) == piece for piece in pieces) and not file.read(1)
