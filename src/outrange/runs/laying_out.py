"""Lays a run's copies out in a new folder, where its code finds them and nothing else."""

import atexit
import os
import shutil
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

from outrange.core.credentials import source_without_credentials
from outrange.core.errors import InputError
from outrange.core.files import link_file
from outrange.core.user_state import note_on
from outrange.runs.copies import PICKLE, copy_path
from outrange.runs.places import reveal
from outrange.store.records import CodeConfig
from outrange.usercode.conditions import FILE, PACKAGE, PRESENT, Conditions
from outrange.usercode.data import (
    MAX_COPIED_BYTES,
    MAX_LEVELS_UP,
    NOTHING_BUT_CREDENTIALS,
    DataFiles,
    has_digest,
)
from outrange.usercode.libraries import package_version
from outrange.usercode.namespaces import ModuleFile, Namespace

RUN_AGAIN = "Run its study again, which stores what it needs and trains only what has changed."
SHORTEST_DIGEST = 16


def lay_out(run: Path, digest: str, config: CodeConfig) -> Namespace:
    """Each file is held to its digest."""
    atexit.register(shutil.rmtree, top := tempfile.mkdtemp(prefix="outrange-"), True)
    home = Path(top, *["code"] * MAX_LEVELS_UP).resolve()
    home.mkdir(parents=True)
    code = {key for key in config.files if key.endswith(PICKLE) and config.python}
    code |= set(config.modules.values())
    data = {key: sha for key, sha in config.files.items() if key not in code}
    missing = {}
    for key, sha in config.files.items():
        source = run / copy_path(digest, key)
        if key in config.left_out and not source.is_file():
            if not _take_from_here(config, key, home / key):
                missing[Path(key).name] = (
                    f"it needs the file {key} as it was in training. A run holds no copy of a file "
                    f"that looks private or is read late. Put it, or a link to it, at {source}."
                )
            continue
        if not source.is_file():
            if key not in data:
                raise InputError(f"{source} is missing. {RUN_AGAIN}")
            source = _original(config, key, source)
        _place(source, home / key, sha)
    modules = {}
    for name, key in config.modules.items():
        folders = (str((home / key).parent),) if Path(key).name == "__init__.py" else None
        if key in config.files:
            modules[name] = ModuleFile(key, home / key, (home / key).read_bytes(), folders)
            _meet_credentials(modules[name])
    places = {
        spelling: str(home / key if key else reveal(spelling) or home / Path(spelling).name)
        for spelling, key in config.places.items()
    }
    _meet_conditions(config, home)
    conditions = Conditions(dict(config.conditions or {}), is_stored=True)
    files = DataFiles([home], digests=data, is_stored=True, conditions=conditions, missing=missing)
    return Namespace(files, modules, places)


def _take_from_here(config: CodeConfig, key: str, target: Path) -> bool:
    """Lays out a file that the run left out, from where it was or from the working directory."""
    digest = config.files[key]
    places = [reveal(spelling) for spelling, own in config.places.items() if own == key]
    for path in filter(None, [*places, Path(key).absolute()]):
        if has_digest(path, digest):
            _place(path, target, digest)
            return True
    if is_empty := digest == NOTHING_BUT_CREDENTIALS and ".env" in target.name:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.touch()
    return is_empty


def _meet_credentials(copy: ModuleFile) -> None:
    """The user's own file still has the credentials that its copy lacks."""
    if original := note_on("originals", copy.digest.encode()):
        with suppress(OSError):
            source_without_credentials(Path(os.fsdecode(original)).read_bytes())


def _meet_conditions(config: CodeConfig, home: Path) -> None:
    """Makes the files whose presence the code tests, and warns of other versions of packages."""
    for key, how in (config.conditions or {}).items():
        kind, _, name = key.partition(" ")
        flag = (home / name).resolve()
        if kind == FILE and how == PRESENT and home.parents[MAX_LEVELS_UP - 1] in flag.parents:
            if name not in config.files and not flag.exists():
                flag.parent.mkdir(parents=True, exist_ok=True)
                flag.touch()
        elif kind == PACKAGE and (version := package_version(name)) not in (None, how):
            warnings.warn(
                f"the run was trained with {name} {how}, and this is {version}, "
                "so its answers may differ from those that were tested.",
                stacklevel=1,
            )


def link_data(namespace: Namespace, working_folder: Path) -> None:
    """A file above the code may have been reached from the working directory too."""
    keys = namespace.data.digests
    for key, path in [
        *((key, key) for key in keys),
        *((key, key.replace("../", "")) for key in keys),
    ]:
        if (namespace.root / key).exists() and not (link := working_folder / path).exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link_file(namespace.root / key, link)


def _original(config: CodeConfig, key: str, copy: Path) -> Path:
    for path in (reveal(spelling) for spelling, own in config.places.items() if own == key):
        if path and path.is_file():
            return path
    raise InputError(
        f"it needs the data file {key}. A run holds those of up to "
        f"{MAX_COPIED_BYTES // 2**20} MiB. Put it, or a link to it, at {copy}."
    )


def _place(source: Path, target: Path, digest: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.stat().st_size > MAX_COPIED_BYTES:
        link_file(source, target)
    else:
        shutil.copyfile(source, target)
    if len(digest) < SHORTEST_DIGEST or not has_digest(target, digest):
        raise InputError(
            f"{source} has changed since the run was trained: it does not match its digest. "
            f"It is not used, even with --trust-code. {RUN_AGAIN}"
        )
