"""Lets `outrange run` see, without loading torch, that it has finished this very study before.

A stale result is worse than a slow one. So only a study that reads nothing but its own file is
remembered, and only while that file, the settings, outrange's source, the libraries and every byte
of the runs stay the same. Its verdicts are still made anew from the runs.
"""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import outrange
from outrange.core.errors import InputError
from outrange.core.references import HIDDEN_PATH, is_reference, leaves
from outrange.core.user_state import keep_note, note_on
from outrange.studies.spec.study_file import built_in_studies, read_toml

if TYPE_CHECKING:
    from outrange import Report
    from outrange.verdicts.summary import Summary

# With more in a folder, reading it all would take longer than the checks that it saves.
MAX_BYTES = 1 << 29
_KIND = "finished"
_LIBRARIES = "numpy", "pydantic", "torch"
# These can change torch's settings, which are part of a run's name.
_VARIABLES = "TORCH", "PYTORCH", "ONEDNN", "DNNL", "CUDA"
# A run with one of these has more to do, or rests on something outside its folder.
_UNSETTLED = "failure.json", "hub.json"


class _ChangedError(Exception):
    """The folder gives other verdicts than this command last printed."""


class Command:
    """One `outrange run`, described before it starts, in a process that has run no other code."""

    def __init__(self, study: str, out: Path, overrides: Mapping[str, Any], flags: object) -> None:
        self._study, self._out, self._overrides, self._flags = study, out, overrides, flags
        self._subject = os.fsencode(out.absolute())
        self._digest = self._describe()

    def remember(self, report: "Report") -> None:
        """Note that the command has ended with this report, unless it was edited meanwhile."""
        if not report.failures and self._describe() == self._digest and (state := self._state()):
            keep_note(_KIND, self._subject, f"{state} {_digest_of(report.summary)}".encode())

    def report_again(self, on_verdicts: Callable[["Summary"], object] | None) -> "Report | None":
        """Build the report if nothing has changed since `remember`, and otherwise give None."""
        state, _, verdicts = (note_on(_KIND, self._subject) or b"").decode().partition(" ")
        if not state or state != self._state():
            return None

        def check(summary: "Summary") -> None:
            if _digest_of(summary) != verdicts:  # another command has just used the folder
                raise _ChangedError
            print("all runs are done already", file=sys.stderr)
            if on_verdicts:
                on_verdicts(summary)

        with suppress(_ChangedError):
            return outrange.build_report(self._out, on_verdicts=check)
        return None

    def _describe(self) -> str | None:
        """Digest all outside its folder that decides what it does. None if it names user code."""
        try:
            document = read_toml(built_in_studies().get(self._study, Path(self._study)))
        except InputError:  # the study's own checks say it better
            return None
        tables = {k: v for k, v in document.items() if k not in ("description", "published")}
        if any(isinstance(x, str) and is_reference(x) for x in leaves([tables, self._overrides])):
            return None
        variables = sorted(pair for pair in os.environ.items() if pair[0].startswith(_VARIABLES))
        source = Path(outrange.__file__).parent
        versions = [sys.version, *map(version, _LIBRARIES)]
        given = [document, self._overrides, self._flags, variables, versions]
        return _digest(source, _files_in(source), given)

    def _state(self) -> str | None:
        """Digest the command and its folder, unless some run there may need another look."""
        if self._digest is None:
            return None
        with suppress(OSError, ValueError):  # a file has gone, or is damaged
            files = [self._out / "study.json", *_files_in(self._out / "runs")]
            if all(map(_is_settled, files)) and sum(f.stat().st_size for f in files) <= MAX_BYTES:
                return _digest(self._out, files, self._digest)
        return None


def _is_settled(file: Path) -> bool:
    if file.name != "config.json":
        return file.name not in _UNSETTLED
    config = json.loads(file.read_bytes())
    if not isinstance(config, dict) or config.get("code") or not config.get("train"):
        return False
    return not any(isinstance(leaf, str) and HIDDEN_PATH.search(leaf) for leaf in leaves(config))


def _files_in(folder: Path) -> list[Path]:
    """List the files under it, but not locks and caches. A link counts as a file."""
    found = []
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.name not in (".lock", "__pycache__"):
                path = Path(entry.path)
                found += _files_in(path) if entry.is_dir(follow_symlinks=False) else [path]
    return found


def _digest(folder: Path, files: Iterable[Path], rest: object) -> str:
    whole, start = hashlib.sha256(ascii(rest).encode()), len(folder.parts)
    for file in files:
        whole.update(ascii(file.parts[start:]).encode())
        whole.update(hashlib.sha256(file.read_bytes()).digest())
    return whole.hexdigest()


def _digest_of(summary: "Summary") -> str:
    verdicts = summary.model_dump_json(exclude={"figures", "detail"})
    return hashlib.sha256(verdicts.encode()).hexdigest()
