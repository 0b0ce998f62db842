"""A run is shared, so it holds no absolute path. This user's state folder says what each was."""

import os
from pathlib import Path

from outrange.core.references import hidden
from outrange.core.user_state import keep_note, note_on


def hide(path: str | Path) -> str:
    keep_note("places", hidden(path).encode(), os.fsencode(path))
    return hidden(path)


def reveal(spelling: str) -> Path | None:
    path = note_on("places", spelling.encode())
    return Path(os.fsdecode(path)) if path else None
