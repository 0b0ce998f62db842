"""What is kept for this user alone and never in a result, such as the digests they vouch for."""

import hashlib
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path, user_state_path

from outrange.core.files import DiskFullError, write_file


def own_folder(kind: str) -> Path:
    """Give a lasting place for files that cannot lie where the user works."""
    return user_data_path("outrange") / kind


def _mark(kind: str, content: bytes) -> Path:
    # An empty file for each digest, so that processes need no lock to add theirs.
    return user_state_path("outrange") / kind / hashlib.sha256(content).hexdigest()


def remember(kind: str, content: bytes) -> None:
    """Where the state folder cannot be written, nothing is remembered, which is the safe side."""
    mark = _mark(kind, content)
    with suppress(OSError):
        mark.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        mark.touch()


def is_remembered(kind: str, content: bytes) -> bool:
    return _mark(kind, content).is_file()


def keep_note(kind: str, subject: bytes, note: bytes) -> None:
    mark = _mark(kind, subject)
    with suppress(OSError, DiskFullError):
        if note_on(kind, subject) != note:
            mark.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_file(mark, note)


def note_on(kind: str, subject: bytes) -> bytes | None:
    return _mark(kind, subject).read_bytes() if is_remembered(kind, subject) else None
