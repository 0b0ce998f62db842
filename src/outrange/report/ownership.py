"""Puts a report's files in place without losing anything that a user made or changed."""

import base64
import csv
import hashlib
import io
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from outrange.core.errors import InputError
from outrange.core.files import check_writable, write_file
from outrange.core.own_files import NOT_OURS, reason_to_keep, refuse
from outrange.core.privacy import without_folders
from outrange.core.user_state import own_folder
from outrange.report.pictures import OVERVIEW_CAPTIONS, TASK_CAPTIONS
from outrange.store.folders import StudyFolder, locked
from outrange.store.records import Record
from outrange.verdicts.summary import read_summary

PAGE, SUMMARY, CSV, TEX = DOCUMENTS = "report.html", "summary.json", "results.csv", "results.tex"
DIGESTS, LOCK = ".report-digests.json", ".report.lock"
EARLIER = "earlier-report"
_KINDS = "|".join([*TASK_CAPTIONS, *OVERVIEW_CAPTIONS])
_FIGURE = re.compile(rf"figures/\d+-[a-z0-9-]+-(?:{_KINDS})(?:-\d+)?\.(?:png|pdf)")
_PICTURE = re.compile(r"data:[\w/+-]+;base64,[\w+/=]*")
_ANY_BYTES = "surrogateescape"
# How each document began and ended when no digests were kept.
_OUTLINES = {
    PAGE: rb"\s*<!doctype html>.*</html>\s*",
    SUMMARY: rb'\{\s*"format": 1,\s*"name".*',
    CSV: rb"task,model,seed,split,metric,value,baseline,verdict,.*",
    TEX: rb"% Written by outrange\..*(?:\\end\{table\}|\\endgroup)\s*",
}


class _Digests(Record):
    files: dict[str, list[str]]
    """By path within the folder. While a file is being replaced, it has its old and its new one."""


def _digest(content: bytes) -> str:
    # git may change a text file's line ends, which is no edit.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


@dataclass(frozen=True)
class OwnFiles:
    """Knows which files of a folder outrange wrote, and replaces and deletes no others."""

    folder: Path

    def locked(self) -> AbstractContextManager[None]:
        return locked(self.folder, True, LOCK)

    @property
    def was_locked(self) -> bool:
        return (self.folder / LOCK).exists()

    def digests(self) -> dict[str, list[str]] | None:
        """Read the digests by path, or give None where none were kept or they are damaged."""
        try:
            record = _Digests.read(self.folder / DIGESTS)
        except InputError:
            return None
        return record.files if record else None

    def check(self, names: Iterable[str], adopted: Collection[str] = ()) -> None:
        """Refuse a file that may not be replaced. `adopted` ones count as ours, unedited."""
        known = self.digests() or {}
        for name in names:
            reason = self._reason_to_keep(name, known, adopted)
            mend = "To make way for the report, move or delete it, or choose another --out."
            refuse(self.folder / name, reason, mend)

    def _reason_to_keep(
        self, name: str, known: Mapping[str, list[str]], adopted: Collection[str]
    ) -> str | None:
        def objection() -> str | None:
            content = (self.folder / name).read_bytes()
            if name in adopted or _digest(content) in known.get(name, ()):
                return None
            if name not in known:
                return NOT_OURS
            # A full disk or a broken copy leaves an empty file, which has nothing to lose.
            return "was edited after outrange wrote it" if content else None

        return reason_to_keep(self.folder / name, objection)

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
            if not self._reason_to_keep(name, known, ()):
                (self.folder / name).unlink(missing_ok=True)
        self._save({name: own for name, own in (known | new).items() if name not in stale})

    def _read(self, name: str) -> bytes | None:
        path = self.folder / name
        return path.read_bytes() if path.is_file() else None

    def _save(self, digests: dict[str, list[str]]) -> None:
        if digests != self.digests():
            _Digests(files=digests).write(self.folder / DIGESTS)


def check_report_replaceable(folder: Path) -> None:
    """Refuse a folder in which a report would replace a file that is not outrange's to replace."""
    own, figures = OwnFiles(folder), folder / "figures"
    if figures.is_file():
        raise InputError(f"{figures} is not a folder. Move it, or choose another --out.")
    check_writable(folder)
    if figures.exists():
        check_writable(figures)
    # Another command may be halfway through its report. Where none ever was, nothing is left.
    with own.locked() if own.was_locked else nullcontext():
        own.check([*DOCUMENTS, *_figures_in(folder)], _without_digests(folder))


def write_report(folder: Path, files: Mapping[str, bytes], kept: Collection[str]) -> list[str]:
    """Replace a folder's report but for the figures in `kept`, and give notices for the user.

    The caller holds the lock.
    """
    own, adopted = OwnFiles(folder), _without_digests(folder)
    stale = [name for name in _figures_in(folder) if name not in files and name not in kept]
    earlier = {name: (folder / name).read_bytes() for name in adopted}
    earlier = {name: content for name, content in earlier.items() if content != files.get(name)}
    own.check([name for name in earlier if name in files], adopted)
    notices = _clear_earlier_copies(folder)
    if earlier:
        names = (EARLIER if number == 1 else f"{EARLIER}-{number}" for number in count(1))
        aside = next(name for name in names if not (folder / name).exists())
        notices += [
            f"The earlier report may have been edited, so a copy of it is kept in {aside}/.",
            *_keep_copy(folder / aside, earlier, _read_report(folder)),
        ]
    own.replace(files, stale, adopted)
    return notices


def _clear_earlier_copies(folder: Path) -> list[str]:
    """Take the paths out of the copies that release 0.2.0 made."""
    notices = []
    for aside in sorted(folder.glob(f"{EARLIER}*")):
        is_ours = re.fullmatch(rf"{EARLIER}(-\d+)?", aside.name)
        has_links = any(path.is_symlink() for path in [aside, *aside.glob("*")])
        if is_ours and not has_links and _holds_paths(report := _read_report(aside)):
            notices += _keep_copy(aside, report, report)
    return notices


def _keep_copy(aside: Path, files: Mapping[str, bytes], report: Mapping[str, bytes]) -> list[str]:
    """Copy some `files` of a `report`. If it holds paths, only this user gets them as they are."""
    if not _holds_paths(report):
        for name, content in files.items():
            write_file(aside / name, content)
        return []
    whole = own_folder(EARLIER) / hashlib.sha256(b"".join(files.values())).hexdigest()[:16]
    try:
        for name, content in files.items():
            write_file(whole / name, content)
    except OSError as error:
        raise InputError(
            f"an earlier report in {aside.parent} holds absolute paths, and cannot be kept in "
            f"{whole}: {error.strerror}. Move it away, or choose another folder with --out."
        ) from error
    for name, content in files.items():
        if name in DOCUMENTS:
            write_file(aside / name, without_folders(_text(content)).encode(errors=_ANY_BYTES))
        else:  # a figure may show a path too
            (aside / name).unlink(missing_ok=True)
    return [
        f"The earlier report held absolute paths, so {aside.name}/ has it without their folders "
        f"and without its figures. The untouched copy is in {whole}"
    ]


def _holds_paths(report: Mapping[str, bytes]) -> bool:
    texts = (_text(report[name]) for name in DOCUMENTS if name in report)
    return any(without_folders(text) != text for text in texts)


def _text(document: bytes) -> str:
    """Give a document's text, without the pictures that the page embeds."""
    return _PICTURE.sub("", document.decode(errors=_ANY_BYTES))


def _read_report(folder: Path) -> dict[str, bytes]:
    names = [*DOCUMENTS, *_figures_in(folder)]
    return {name: (folder / name).read_bytes() for name in names if (folder / name).is_file()}


def complete_report(folder: Path, files: Mapping[str, bytes]) -> list[str]:
    """Write only what it lacks: the report that is there was made from more than is left."""
    own = OwnFiles(folder)
    missing = {name: content for name, content in files.items() if not (folder / name).exists()}
    if own.digests() is None:  # digests of these alone would disown the others
        for name, content in missing.items():
            write_file(folder / name, content)
    elif missing:
        own.replace(missing, stale=())
    kept = f"Files are missing from {folder / 'runs'}, so its report is kept as it is."
    return [kept, *_clear_earlier_copies(folder)]


def _figures_in(folder: Path) -> list[str]:
    names = (f"figures/{path.name}" for path in sorted(folder.glob("figures/*")))
    return list(filter(_FIGURE.fullmatch, names))


def _without_digests(folder: Path) -> list[str]:
    """List the files of a report that has no digests, but for those that were plainly edited."""
    if OwnFiles(folder).digests() is not None:
        return []
    summary, study = read_summary(folder), None
    with suppress(InputError):
        study = StudyFolder(folder).record()
    if not (summary or study):
        return []
    found = _read_report(folder)
    return [name for name in found if not _looks_edited(name, found)]


def _looks_edited(name: str, report: Mapping[str, bytes]) -> bool:
    content, page = report[name], report.get(PAGE, b"")
    if not content:
        return False
    if name in _OUTLINES and not re.fullmatch(_OUTLINES[name], content, re.DOTALL):
        return True
    if name == CSV:
        rows = csv.reader(io.StringIO(content.decode(errors="replace"), newline=""))
        return len(set(map(len, rows))) > 1
    if name.endswith(".png"):  # the page holds a copy of each
        is_shown = f"({name.removesuffix('png')}pdf)".encode() in page
        return is_shown and base64.b64encode(content) not in page
    return name.endswith(".pdf") and not content.rstrip().endswith(b"%%EOF")
