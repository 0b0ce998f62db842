"""How references and paths are written for people, and for files that get shared."""

import hashlib
import io
import os
import re
import tokenize
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import accumulate
from pathlib import Path, PurePath
from typing import Any

from outrange.core.user_state import keep_note, note_on

OBJECT = re.compile(r"<object \d+>:(.*)")
"""The reference that stands for a class or a function in this process."""
HIDDEN_PATH = re.compile(r"<[0-9a-f]{8}>/([^/]*)")
# A path that begins a string may hold spaces. It ends before a slash that no name follows.
_WRITTEN_PATH = re.compile(
    r"""(?<=["'])(?:/[^/"'{}%*\\\n]+){2,}|(?<=[\s=])(?:/[^/"'{}%*\\\s]+){2,}"""
)
_HIDDEN_IN_TEXT = re.compile(r"""^<[0-9a-f]{8}>/[^/"'{}%*\\\n]+|<[0-9a-f]{8}>/[^/"'{}%*\\\s]+""")
_SYSTEM_FOLDERS = ("/bin/", "/dev/", "/etc/", "/proc/", "/sys/", "/usr/")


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


def with_paths_hidden(source: bytes) -> bytes:
    """Hide this machine's paths in the strings and comments of Python source."""
    text = source.decode(errors="surrogateescape")
    paths = [
        path
        for path in _WRITTEN_PATH.finditer(text)
        if is_local_path(path[0]) and not path[0].startswith(_SYSTEM_FOLDERS)
    ]
    spans = list(_spans_of_text(text)) if paths else []
    for path in reversed(paths):
        if any(start <= path.start() < end for start, end in spans):
            text = text[: path.start()] + hide(path[0]) + text[path.end() :]
    return text.encode(errors="surrogateescape")


def _spans_of_text(source: str) -> Iterator[tuple[int, int]]:
    """Where its comments and its strings begin and end, but for strings of bytes."""
    lines = io.StringIO(source).readlines()
    starts = [0, 0, *accumulate(map(len, lines))]  # lines count from 1
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(iter(lines).__next__):
            is_text = tokenize.tok_name[token.type] in ("STRING", "FSTRING_MIDDLE", "COMMENT")
            if is_text and not re.match(r"(?i)r?br?[\"']", token.string):
                yield starts[token.start[0]] + token.start[1], starts[token.end[0]] + token.end[1]


def with_paths_revealed(text: str, place: Callable[[str], object]) -> str:
    """Undo that in one string of the source. `place` gives the path for a hidden spelling."""
    return _HIDDEN_IN_TEXT.sub(lambda found: str(place(found[0])), text)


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
