"""Gives a report its pictures, and draws only those that its folder does not hold already.

The pictures of one task, and those of the overview, are each a set. A set is taken from the folder
if its inputs, the code that draws it and its own files all have the digests that were recorded
when it was drawn. matplotlib is imported only when some set has to be drawn.
"""

import hashlib
import os
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

from outrange.core.errors import InputError
from outrange.core.imports import quick_imports
from outrange.report.featured import Selection
from outrange.report.figures.looks import Scheme
from outrange.report.pictures import OVERVIEW_STEM, Picture, read_picture, stem_of
from outrange.store.records import Part, Record
from outrange.verdicts.cohorts import Cohort
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.summary import GroupSummary

RECORD = ".report-figures.json"
# Figures also get their numbers and names from these folders and libraries.
_DRAWING_FOLDERS = "report", "verdicts", "store", "core"
_LIBRARIES = "matplotlib", "numpy", "pandas", "pillow"
# All of a run but its weights and its copies of the user's code and data.
_RUN_FILES = "*.json", "*.csv", "tests/*"


class _DrawnPicture(Part):
    name: str
    caption: str
    inches: float
    digest: str


class _DrawnSet(Part):
    inputs: str
    looks: list[tuple[str, str, int]]
    """What it asked of the scheme, whose colors depend on the sets before it."""
    pictures: list[_DrawnPicture]


class _Drawn(Record):
    sets: dict[str, _DrawnSet]


class Album:
    """Holds the record of the pictures in one report's folder. Its user holds the folder's lock."""

    def __init__(self, folder: Path, scheme: Scheme) -> None:
        self.scheme = scheme
        self._folder = folder
        self._earlier: dict[str, _DrawnSet] = {}
        self._current: dict[str, _DrawnSet] = {}
        with suppress(InputError):  # a damaged record only costs the drawing
            self._earlier = found.sets if (found := _Drawn.read(folder / RECORD)) else {}

    def pictures(
        self, stem: str, inputs: Iterable[object], draw: Callable[[], list[Picture]]
    ) -> list[Picture]:
        """Give the set called `stem`, calling `draw` unless the folder has it for these inputs."""
        digest = _digest([_drawing_code(), *_user_settings(), *inputs])
        earlier = self._earlier.get(stem)
        if earlier and earlier.inputs == digest and (kept := self._reuse(earlier)) is not None:
            self._current[stem] = earlier
            return kept
        with self.scheme.noting_looks() as looks:
            drawn = draw()
        entries = [
            _DrawnPicture(name=p.name, caption=p.caption, inches=p.inches, digest=_digest_of(p))
            for p in drawn
        ]
        self._current[stem] = _DrawnSet(inputs=digest, looks=list(looks), pictures=entries)
        return drawn

    def _reuse(self, earlier: _DrawnSet) -> list[Picture] | None:
        pictures = []
        for entry in earlier.pictures:
            picture = read_picture(self._folder, entry.name)
            if picture is None or _digest_of(picture) != entry.digest:
                return None
            pictures.append(replace(picture, caption=entry.caption, inches=entry.inches))
        return pictures if self.scheme.gives_again(earlier.looks) else None

    def save(self) -> None:
        if self._current != self._earlier:
            _Drawn(sets=self._current).write(self._folder / RECORD)


def draw_task(
    number: int,
    groups: Sequence[StoredGroup],
    summaries: Sequence[GroupSummary],
    shown: Selection,
    album: Album,
) -> list[Picture]:
    """Give the pictures in one task's section of the page."""
    task = groups[0].task.label
    stem = stem_of(number, task)

    def draw() -> list[Picture]:
        with quick_imports():
            from outrange.report.figures.gallery import task_pictures

        return task_pictures(stem, groups, summaries, shown, album.scheme)

    choice = sorted(shown.models[task]), shown.brief, shown.lean
    return album.pictures(stem, [choice, *map(_group_digest, groups, summaries)], draw)


def draw_overview(
    cohorts: Sequence[Cohort], models: Collection[str], album: Album
) -> list[Picture]:
    """Give the pictures that run across the tasks of a large study, for some of its models."""
    drawn = [cohort for cohort in cohorts if cohort.model in models]

    def draw() -> list[Picture]:
        with quick_imports():
            from outrange.report.figures.gallery import overview_pictures

        return overview_pictures(drawn, album.scheme)

    inputs = [
        (
            *(cohort.label, cohort.has_unlike_tasks, sorted(cohort.left_out)),
            *(_group_digest(member.stored, member.summary) for member in cohort.members),
        )
        for cohort in drawn
    ]
    return album.pictures(OVERVIEW_STEM, inputs, draw)


def _group_digest(group: StoredGroup, summary: GroupSummary) -> str:
    """Cover all that a figure can read of a group."""
    parts: list[object] = [group.origin, group.thresholds]
    parts += [record.model_dump_json() for record in (group.task, group.entry, summary)]
    for run in group.runs:
        parts += [list(run.tests), _files_digest(run.folder.path, _RUN_FILES)]
    return _digest(parts)


@cache
def _drawing_code() -> str:
    sources = [f"{folder}/**/*.py" for folder in _DRAWING_FOLDERS]
    return _digest([_files_digest(Path(__file__).parents[1], sources), *map(version, _LIBRARIES)])


def _user_settings() -> list[object]:
    """Find what may restyle figures: the user's matplotlibrc, and what this process has set."""
    home = Path(os.path.expanduser("~"))  # noqa: PTH111, as Path.home() fails without a home
    config = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    named = [Path(os.environ.get(name, ".")) for name in ("MATPLOTLIBRC", "MPLCONFIGDIR")]
    folders = Path(), *named, config / "matplotlib", home / ".matplotlib"
    found: list[object] = [_content(named[0]), *(_content(f / "matplotlibrc") for f in folders)]
    if matplotlib := sys.modules.get("matplotlib"):
        now, at_start = matplotlib.rcParams, matplotlib.rcParamsOrig
        # Asking for the backend would choose one.
        found += [(key, now[key]) for key in now if key != "backend" and now[key] != at_start[key]]
    return found


def _files_digest(folder: Path, patterns: Iterable[str]) -> str:
    paths = sorted(path for pattern in patterns for path in folder.glob(pattern))
    return _digest(part for p in paths for part in (p.relative_to(folder).as_posix(), _content(p)))


def _content(path: Path) -> bytes | None:
    """Read a file, or give None for one that is gone, as a running study's may be."""
    try:
        return path.read_bytes() if path.is_file() else None
    except OSError:
        return None


def _digest_of(picture: Picture) -> str:
    return _digest(picture.files.values())


def _digest(parts: Iterable[object]) -> str:
    whole = hashlib.sha256()
    for part in parts:
        content = part if isinstance(part, bytes) else ascii(part).encode()
        whole.update(hashlib.sha256(content).digest())
    return whole.hexdigest()
