"""What a user's code depends on besides its files: variables, packages, and whether a file exists.

Python has no audit event for reading a variable or for `stat`, so both are wrapped, as soon as
there is code of a user's. The wrappers change nothing for any other caller.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, wraps
from pathlib import Path
from types import FrameType
from typing import Any

from outrange.core.credentials import Suspicion, left_out, restored, seal, suspicion
from outrange.core.errors import InputError
from outrange.core.references import is_local_path
from outrange.core.user_state import keep_note, note_on
from outrange.usercode.libraries import package_version

MARK = "__outrange_data__"
"""Among the builtins of a user's code, this is its DataFiles."""
VARIABLE, PACKAGE, FILE = "variable", "package", "file"
UNSET, PRESENT, ABSENT = "unset", "present", "absent"
# They say where a process runs. If they named runs, no job could resume another's.
_OF_THE_MACHINE = frozenset(
    {"_", "HOME", "USER", "LOGNAME", "USERNAME", "USERPROFILE", "HOSTNAME", "PATH", "PWD", "TMPDIR"}
    | {"PYTHONPATH", "CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID", "SLURM_JOBID"}
    | {"SLURM_ARRAY_JOB_ID", "SLURM_CPUS_PER_TASK", "SLURM_TMPDIR", "SLURM_JOB_NODELIST"}
    | {"SLURMD_NODENAME", "PBS_JOBID", "LSB_JOBID", "TERM", "COLUMNS", "XDG_CACHE_HOME"}
    | {"OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"}
)
# They ask on their caller's behalf. What other libraries ask is their own affair.
_GO_BETWEENS = frozenset(
    {"os", "collections", "_collections_abc", "genericpath", "posixpath", "ntpath", "pathlib"}
    | {"string", "decouple", "environs", "omegaconf", "pydantic_settings"}
)
_TESTS = ("exists", "isfile", "is_file")

_left_behind: dict[str, str] = {}
"""The variables that a user's code found unset and then set, each with the file that did so."""


@dataclass
class Conditions:
    """The conditions that one piece of code has met. It meets the same ones in every process."""

    found: dict[str, str] = field(default_factory=dict)
    """Such as "variable KIND" or "package einops", each with what a run may store of it."""
    is_stored: bool = False
    spelled: set[str] = field(default_factory=set)
    """The texts in the code that could be a variable's name."""
    values: dict[str, str | None] = field(default_factory=dict, repr=False)
    """Of the variables that it has read. They go to workers, and never into a run."""
    defaults: set[str] = field(default_factory=set)
    """The variables that have the value which the code itself gave with `setdefault`."""
    _sent: dict[str, str] = field(default_factory=dict, repr=False)
    _written: set[str] = field(default_factory=set)
    _listed: dict[str, str] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        """A worker on another machine also gets the variables that the code may read later."""
        named = {name: os.environ[name] for name in self.spelled if name in os.environ}
        sent = {name: value for name, value in named.items() if _counts(name, value)}
        return {**vars(self), "_sent": sent, "_written": set(), "_listed": {}}

    def note_text(self, text: object) -> None:
        if type(text) is str and text.isidentifier():
            self.spelled.add(text)

    def note_import(self, package: str) -> None:
        key = f"{PACKAGE} {package}"
        if not self.is_stored and key not in self.found and (version := package_version(package)):
            self.found[key] = version

    def variable(self, name: str, asking_file: str = "") -> str | None:
        """Its value for this code, which stays what it first was."""
        key, value = f"{VARIABLE} {name}", self._sent.get(name, os.environ.get(name))
        if name in self._written:
            return os.environ.get(name)
        if _left_behind.get(name) == asking_file:  # as in a new process, or its runs are renamed
            value = None
        if name not in self.values:
            if self.is_stored and key in self.found:
                value = _as_trained(name, value, self.found[key])
            elif self.is_stored or not _counts(name, value):
                return value
            else:
                self.found[key] = _sealed(name, value)
            self.values[name] = value
        return self.values[name]

    def was_unset(self, name: str) -> bool:
        return self.values.get(name, "") is None

    def read_anew(self, name: str) -> None:
        """An unset variable has been given a value on the code's behalf, as from a file."""
        if self.was_unset(name) and not self.is_stored:
            del self.values[name]

    def listing(self, names: list[str]) -> list[str]:
        """Of the whole environment, those variables count that the code spells, or begins to."""
        starts = tuple(text for text in self.spelled if text.endswith("_") and text.isupper())
        meant = {name for name in names if name in self.spelled or name.startswith(starts)}
        meant |= {text for text in self.spelled if text.isupper()}
        meant |= {key.partition(" ")[2] for key in self.found if key.startswith(VARIABLE)}
        self._listed = {name: name for name in names if name not in meant}
        return [*self._listed, *(name for name in sorted(meant) if self.variable(name) is not None)]

    def switches(self) -> dict[str, str]:
        """The variables that it reads or spells, and that the user has set to other than a path."""
        names = {*self.values, *filter(str.isupper, self.spelled)} - self.defaults - self._written
        given = {name: os.environ[name] for name in sorted(names) if name in os.environ}
        return {
            name: text
            for name, text in given.items()
            if _counts(name, text) and not is_local_path(text)
        }

    def keep_values(self) -> None:
        """In this user's state folder, so that their own runs load whatever is set by then."""
        for name, value in self.values.items():
            if value is not None and not suspicion(name, value):
                keep_note(
                    "variables", _sealed(name, value).encode(), os.fsencode(left_out("", value))
                )


def _counts(name: str, value: str | None) -> bool:
    """A credential does not, set or unset: a new key trains nothing again."""
    if name in _OF_THE_MACHINE or suspicion(name, "a word") is Suspicion.SURE:
        return False
    # Under a name such as HUB_TOKENS, only the value tells a setting from a credential.
    return suspicion(name, "1a" * 16 if value is None else value) is not Suspicion.SURE


def _sealed(name: str, value: str | None) -> str:
    return UNSET if value is None else seal(name, left_out("", value))


def _as_trained(name: str, value: str | None, sealed: str) -> str | None:
    if sealed in (UNSET, _sealed(name, value)):
        return None if sealed == UNSET else value
    if (kept := note_on("variables", sealed.encode())) is None:
        raise InputError(
            f"it was trained with {'a' if value is None else 'another'} value of the environment "
            f"variable {name}, which is not part of the run. Set {name} to that value."
        )
    return restored(os.fsdecode(kept))


def _asker() -> tuple[Any, list[str]]:
    """The DataFiles of the user's code that called a wrapper, and the functions in between."""
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    if compiler is not None and getattr(compiler, "is_dynamo_compiling", bool)():
        return None, []  # torch.compile cannot trace a look at frames
    frame: FrameType | None = sys._getframe(1).f_back
    between = []
    while frame and MARK not in frame.f_builtins:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _GO_BETWEENS:
            return None, []
        between.append(frame.f_code.co_name)
        frame = frame.f_back
    return frame and frame.f_builtins[MARK], between


def _users_frame() -> FrameType | None:
    """The innermost frame of a user's code, whatever lies between."""
    frame = sys._getframe().f_back
    while frame and MARK not in frame.f_builtins:
        frame = frame.f_back
    return frame


def _asking_file() -> str:
    return frame.f_code.co_filename if (frame := _users_frame()) else ""


@cache
def watch_conditions() -> None:
    """Wraps the class of `os.environ`, so that every name for that object is seen, and `stat`."""
    kind: Any = type(os.environ)
    get, put, listed, stat = kind.__getitem__, kind.__setitem__, kind.__iter__, os.stat
    delete = kind.__delitem__

    def getitem(environ: Any, name: Any) -> Any:
        files, _ = _asker()
        is_name = type(name) is (str if environ is os.environ else bytes)
        if not files or not is_name or files.conditions._listed.get(name) is name:
            return get(environ, name)
        if (value := files.conditions.variable(os.fsdecode(name), _asking_file())) is None:
            raise KeyError(name)
        return value if type(name) is str else os.fsencode(value)

    def setitem(environ: Any, name: Any, value: Any) -> None:
        put(environ, name, value)
        setter = _left_behind.pop(name, None)
        if files := _asker()[0]:
            if setter or files.conditions.was_unset(name):
                _left_behind[name] = setter or _asking_file()
            files.conditions._written.add(name)
        elif frame := _users_frame():
            frame.f_builtins[MARK].conditions.read_anew(name)

    def delitem(environ: Any, name: Any) -> None:
        _left_behind.pop(name, None)
        if not (files := _asker()[0]):
            delete(environ, name)
        elif name in environ or files.conditions.variable(name) is not None:
            with suppress(KeyError):  # a worker may have it from the study alone
                delete(environ, name)
            files.conditions._written.add(name)
        else:
            raise KeyError(name)

    def setdefault(environ: Any, name: Any, value: Any) -> Any:
        """The outcome counts, which is the same when this process runs the code once more."""
        if name not in environ:
            put(environ, name, value)
        if not (files := _asker()[0]) or type(name) is not str:
            return get(environ, name)
        files.conditions.read_anew(name)
        if (outcome := files.conditions.variable(name)) in (None, value):
            files.conditions.defaults.add(name)
        return value if outcome is None else outcome

    def iterate(environ: Any) -> Iterator[Any]:
        files, names = _asker()[0], list(listed(environ))
        return iter(files.conditions.listing(names) if files and environ is os.environ else names)

    @wraps(stat)
    def watched_stat(path: Any, *rest: Any, **options: Any) -> os.stat_result:
        files, between = _asker()
        is_test = files and any(name in _TESTS for name in between)
        if is_test and isinstance(path, str | os.PathLike):
            files.note_tested(Path(os.fsdecode(path)))
        return stat(path, *rest, **options)

    kind.__getitem__, kind.__setitem__, kind.__delitem__ = getitem, setitem, delitem
    kind.setdefault, kind.__iter__ = setdefault, iterate
    abilities: set[Callable[..., Any]]
    for abilities in os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks:
        if stat in abilities:
            abilities.add(watched_stat)
    watched_stat.__module__ = "os"  # where a pickle finds it
    os.stat = watched_stat
