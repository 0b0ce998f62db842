"""The data files that a user's code reads, as Python's audit hook on `open` shows them."""

import hashlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.util import source_from_cache
from pathlib import Path, PurePosixPath
from types import FrameType
from typing import Any

from outrange.core.credentials import has_free_text, private_content, seal
from outrange.core.errors import InputError
from outrange.core.references import hidden
from outrange.usercode.conditions import ABSENT, FILE, MARK, PRESENT, Conditions
from outrange.usercode.libraries import is_installed

MAX_COPIED_BYTES = 16 * 2**20
NOTHING_BUT_CREDENTIALS = "0" * 16
"""The digest of a file that has nothing else in it."""
MAX_LEVELS_UP = 2
MAX_SETTINGS_BYTES = 64 * 2**10
_SEARCHED_BYTES = 2**20  # credentials lie in settings, and searching a whole data set is slow
# Compiled libraries open these by themselves, unseen. Such a file counts wherever it is named.
_UNSEEN = (
    ".safetensors",
    ".h5",
    ".hdf5",
    ".nc",
    ".parquet",
    ".feather",
    ".arrow",
    ".sqlite",
    ".db",
)
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/")
# They read sources for tracebacks, or results, or their own files.
_BYSTANDERS = ("linecache", "outrange.", "torch._dynamo", "torch._inductor", "triton")
_READERS = ("numpy", "pandas", "scipy", "torch.serialization")
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND


def file_digest(path: Path) -> str:
    return _digest(path, *_version(path))


def _version(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns


def data_digest(path: Path) -> str:
    """The digest of a data file that a run may store: no credential can be guessed from it."""
    return _private_digest(path, *_version(path)) or file_digest(path)


def has_digest(path: Path, digest: str) -> bool:
    """Release 0.2.0 took a plain digest of every file."""
    return path.is_file() and (file_digest(path).startswith(digest) or data_digest(path) == digest)


def is_private(path: Path) -> bool:
    """Whether a file seems to hold a credential, or its owner has closed it to others."""
    os.umask(usual := os.umask(0o077))
    is_closed = not path.stat().st_mode & 0o044 and usual & 0o044 != 0o044
    # Some libraries write all of their binary files so.
    return bool(_private_digest(path, *_version(path))) or (is_closed and b"\0" not in _start(path))


def _may_be_settings(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size > MAX_SETTINGS_BYTES:
        return False
    content = path.read_bytes()
    return b"\0" not in content and has_free_text(path.name, content.decode("latin-1"))


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_SEARCHED_BYTES)


@lru_cache(maxsize=4096)
def _private_digest(path: Path, *version: int) -> str | None:
    if path.stat().st_size > MAX_COPIED_BYTES:
        return None
    if private_content(path.name, _start(path).decode("latin-1")) is None:
        return None
    rest = private_content(path.name, path.read_bytes().decode("latin-1"))
    return rest if rest is None else seal("file", rest) if rest else NOTHING_BUT_CREDENTIALS


@lru_cache(maxsize=4096)
def _digest(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass
class DataFiles:
    """Each file has a key: its path from the code's folder, or as near to that as can be shared."""

    roots: list[Path]
    """The code's folder, and then those of packages that it imports from elsewhere."""
    paths: dict[str, Path] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    is_stored: bool = False
    """They are a run's copies, so no more are added."""
    conditions: Conditions = field(default_factory=Conditions)
    tested: dict[str, Path] = field(default_factory=dict)
    """The files of which the code has asked whether they exist."""
    unneeded: set[str] = field(default_factory=set)
    """The keys of files that only an unused field names."""
    passed_on: dict[str, Path] = field(default_factory=dict)
    """Files that went into the environment. They count by the variables that the code reads."""
    missing: dict[str, str] = field(default_factory=dict)
    """For the names of files that a stored run may lack, what to say when one is opened."""
    given: set[Path] = field(default_factory=set)
    """The files and folders that the study's options name."""
    _written: set[Path] = field(default_factory=set)
    _far_folders: list[Path] = field(default_factory=list)

    def note_read(self, asked: Path) -> None:
        path = _absolute(asked)
        if path in self._written:
            return
        if not path.is_file():
            if path.name in self.missing:
                raise InputError(self.missing[path.name])
            return
        if self.is_stored:
            namesakes = [sha for key, sha in self.digests.items() if Path(key).name == path.name]
            if namesakes and not any(has_digest(path, digest) for digest in namesakes):
                raise InputError(f"{path} is not the {path.name} that this run was trained with.")
            return
        key, digest = self._key(asked), data_digest(path)
        if self.digests.setdefault(key, digest) != digest:
            raise InputError(
                f"{path} is not the {key} that this study has read before. If you edited it, "
                "run the study again. If they are two files, rename one."
            )
        self.paths.setdefault(key, path)

    def note_written(self, asked: Path) -> None:
        """What the code writes, such as a log or a cache, is not its input."""
        self._written.add(path := _absolute(asked))
        for key in [key for key, known in self.paths.items() if known == path]:
            del self.paths[key], self.digests[key]

    def note_passed_on(self, asked: Path) -> None:
        if not self.is_stored and asked.is_file():
            self.passed_on[self._key(asked)] = _absolute(asked)

    def note_tested(self, asked: Path) -> None:
        """The code has asked whether a file exists. A folder counts as no file."""
        path = _absolute(asked)
        if path in self._written or _belongs_to_a_library(path, []):
            return
        key = self._near_key(asked) or f"far/{path.name}"
        state, found = PRESENT if path.is_file() else ABSENT, self.conditions.found
        if self.is_stored:
            if path.name in self.missing:
                self.note_read(path)
        elif self.tested.setdefault(key, path) == path:
            found.setdefault(f"{FILE} {key}", state)
        # A new file with content may be a cache that another process of this study has written.
        is_flag = state == ABSENT or not path.stat().st_size or self.is_stored
        if found.get(f"{FILE} {key}", state) != state and is_flag:
            raise InputError(
                f"{path} is {state} here and now, and was not when its runs were named. "
                "Make it as it was, or run the study again."
            )

    def met(self) -> dict[str, str]:
        """Its conditions, but for whether those files exist that it goes on to read or write."""
        settled = {*self._written, *self.paths.values(), *self.passed_on.values()}
        known = {f"{FILE} {key}" for key, path in self.tested.items() if path in settled}
        return {key: how for key, how in sorted(self.conditions.found.items()) if key not in known}

    def switches(self) -> list[str]:
        """The variables that may steer the code, and that none of its files accounts for."""
        loaded = b"".join(path.read_bytes() for path in self.passed_on.values() if path.is_file())
        return [
            name
            for name, value in self.conditions.switches().items()
            if not re.search(
                rb"%b\W+%b\W*$" % (re.escape(os.fsencode(name)), re.escape(os.fsencode(value))),
                loaded,
                re.MULTILINE,
            )
        ]

    def note_named(self, text: object, folder: Path) -> None:
        self.conditions.note_text(text)
        if isinstance(text, str | Path) and str(text).endswith(_UNSEEN):
            with suppress(OSError, ValueError):  # not every text can be a path
                self.note_read(folder / text if (folder / text).is_file() else Path(text))

    def note_given(self, option: object, base: Path) -> None:
        if isinstance(option, str) and option:
            self.given |= {_absolute(Path(option)), _absolute(base / option)}

    def settings_files(self) -> dict[str, Path]:
        """The small text files that the study does not name, by key. A logger's login is one."""
        # A folder such as "." is where everything lies, and says nothing of one file.
        given = self.given - {*self.roots, *self.roots[0].parents}
        return {
            key: path
            for key, path in self.paths.items()
            if given.isdisjoint([path, path.parent]) and _may_be_settings(path)
        }

    def places(self) -> dict[str, str]:
        """The keys of the files and of their folders, by their hidden paths."""
        found = {}
        for key, path in self.paths.items():
            above = PurePosixPath(key).parents
            for place, its_key in zip(
                [path, *path.parents], [PurePosixPath(key), *above], strict=False
            ):
                found[hidden(place)] = str(its_key)
                if its_key.name.startswith(("far-", "..")):
                    break
        return found

    def _key(self, asked: Path) -> str:
        if key := self._near_key(asked):
            return key
        path = _absolute(asked)
        if path.parent not in self._far_folders:
            self._far_folders.append(path.parent)
        return f"far-{self._far_folders.index(path.parent)}/{path.name}"

    def _near_key(self, asked: Path) -> str | None:
        path = _absolute(asked)
        own, working = self.roots if asked.is_absolute() else [], Path.cwd()
        for start, levels in [
            *((root, 0) for root in own),
            *_above(own[:1]),
            (working, 0),
            *_above([working]),
        ]:
            if path.is_relative_to(start) and len(start.parts) > 1:
                return str(PurePosixPath(*[".."] * levels, *path.relative_to(start).parts))
        return None


def _above(folders: list[Path]) -> Iterator[tuple[Path, int]]:
    """With how far above each is. A key from higher up would show the user's name."""
    for folder in folders:
        for levels, above in enumerate(folder.parents[:MAX_LEVELS_UP], 1):
            if above not in Path.home().parents:
                yield above, levels


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100  (a link keeps its own name)


@cache
def watch_reads() -> None:
    """A hook cannot be removed, so it is added only once there is code of a user's."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or isinstance(arguments[0], int):
        return
    frame: FrameType | None = sys._getframe().f_back
    between, is_for_environment = [], False
    while frame and MARK not in frame.f_builtins:
        between.append(str(frame.f_globals.get("__name__")))
        is_for_environment |= frame.f_code.co_name == "load_dotenv"
        frame = frame.f_back
    if frame is None or any(module.startswith(_BYSTANDERS) for module in between):
        return
    files: DataFiles = frame.f_builtins[MARK]
    path = Path(os.fsdecode(arguments[0]))
    if arguments[2] & _WRITING:
        files.note_written(path)
    elif is_for_environment:
        files.note_passed_on(path)
    elif not _belongs_to_a_library(path, between):
        if not between and not os.path.lexists(path):  # it may catch the error, and go on without
            files.note_tested(path)
        is_compiled = path.parent.name == "__pycache__"
        files.note_read(Path(source_from_cache(path)) if is_compiled else path)


def _belongs_to_a_library(path: Path, openers: list[str]) -> bool:
    """Libraries keep their settings and caches in hidden folders."""
    if is_installed(path) or str(path).startswith(_SYSTEM):
        return True
    return any(part.startswith(".") and part != ".." for part in path.parts[:-1]) and not all(
        module.startswith(_READERS) or module.partition(".")[0] in sys.stdlib_module_names
        for module in openers
    )
