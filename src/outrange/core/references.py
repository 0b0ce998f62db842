"""How references and paths are written for people, and for files that get shared."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from outrange.core.user_state import keep_note, note_on

OBJECT = re.compile(r"<object \d+>:(.*)")
"""The reference that stands for a class or a function in this process."""
HIDDEN_PATH = re.compile(r"<[0-9a-f]{8}>/([^/]*)")


def is_reference(name: str) -> bool:
    return ":" in name


def names_a_file(reference: str) -> bool:
    return reference.rpartition(":")[0].endswith(".py")


def is_local_path(value: object) -> bool:
    """Symbols such as "/+-" begin with a slash too, but not with a folder of this machine."""
    if not (isinstance(value, str | PurePath) and os.path.isabs(value)):  # noqa: PTH117
        return False
    parts = Path(value).parts
    return len(parts) > 1 and os.path.isdir(Path(*parts[:2]))  # noqa: PTH112


def hidden(path: str | PurePath) -> str:
    """Its last name, after a mark that tells it from its namesakes."""
    mark = hashlib.sha256(os.fsencode(Path(path))).hexdigest()[:8]
    return f"<{mark}>/{Path(path).name}"


def hide(path: str | Path) -> str:
    """Spell a path for a shared file, and note in this user's state folder what it was."""
    keep_note("places", hidden(path).encode(), os.fsencode(path))
    return hidden(path)


def reveal(spelling: str) -> Path | None:
    """The path that this user hid under that spelling, if any."""
    path = note_on("places", spelling.encode())
    return Path(os.fsdecode(path)) if path else None


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: map_leaves(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_leaves(change, item) for item in value]
    return change(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, value)
    return found


def shown(value: Any) -> Any:
    """A name, a class or an option's value as people read it: with no path of this machine."""
    return map_leaves(_shown, value)


def _shown(value: Any) -> Any:
    if is_local_path(value):
        return Path(value).name
    if isinstance(value, str) and (found := OBJECT.fullmatch(value)):
        return found[1]
    if isinstance(value, partial):
        return _shown(value.func)
    return str(value) if isinstance(value, PurePath) else getattr(value, "__name__", value)
