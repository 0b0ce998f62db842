"""Loads the user's code from a run's folder. Nothing there runs without trust.

The copies are laid out in a new folder, where the code finds them and nothing else.
"""

import atexit
import json
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager, chdir, nullcontext, suppress
from pathlib import Path

from pydantic import BaseModel

from outrange.core.credentials import source_without_credentials
from outrange.core.errors import InputError
from outrange.core.files import link_file
from outrange.core.privacy import shareable
from outrange.core.references import reveal
from outrange.core.user_state import is_remembered, note_on, remember
from outrange.usercode.code import Code
from outrange.usercode.conditions import FILE, PACKAGE, PRESENT, Conditions
from outrange.usercode.data import (
    MAX_COPIED_BYTES,
    MAX_LEVELS_UP,
    NOTHING_BUT_CREDENTIALS,
    DataFiles,
    has_digest,
)
from outrange.usercode.libraries import FOUNDATIONS, file_of, find_own, package_version
from outrange.usercode.loading import read_code
from outrange.usercode.namespaces import ModuleFile, Namespace
from outrange.usercode.storing import PICKLE, PYTHON, CodeConfig, copy_path

RUN_AGAIN = "Run its study again, which stores what it needs and trains only what has changed."
SHORTEST_DIGEST = 16
COPY = re.compile(r"sources/([0-9a-f]{16})/(.+):(\w+)")
FILES_LISTED = 20


def vouch_for(config: BaseModel) -> None:
    """Remember that this user's own study named the code of a run with this config."""
    remember("trusted", _what_runs(config))


def is_trusted(config: BaseModel) -> bool:
    return is_remembered("trusted", _what_runs(config))


def _what_runs(config: BaseModel) -> bytes:
    """Options count too, or a stranger could have the user's own code do something else."""
    values = config.model_dump(include={"task", "model", "code"}, exclude_defaults=True)
    if mix := (dict(config).get("train") or {}).get("mix"):
        values["mix"] = mix
    return json.dumps(values, sort_keys=True).encode()


class StoredCode:
    """The code that one run names or holds, each part loaded once."""

    def __init__(self, path: Path, configs: Mapping[str, CodeConfig], is_trusted: bool) -> None:
        self.path, self.configs, self.is_trusted = path, configs, is_trusted
        self.data_folder: Path | None = None
        """Where its copies lie as the originals did, if it reads data."""
        self.namespaces: dict[str, Namespace] = {}
        self._code: dict[str, Code] = {}

    def beside_its_data(self) -> AbstractContextManager[None]:
        return chdir(self.data_folder) if self.data_folder else nullcontext()

    def open(self, reference: str) -> Code:
        """Load one reference, or refuse it where the run is not trusted."""
        if reference not in self._code:
            if not self.is_trusted:
                raise InputError(self._refusal(reference))
            copy = COPY.fullmatch(reference)
            code = self._copied(reference, *copy.groups()) if copy else self._imported(reference)
            with self.beside_its_data():
                try:
                    code.value  # noqa: B018  (it loads)
                except InputError as error:
                    said = str(error)
                    if copy and code.namespace:
                        said = said.replace(str(code.namespace.root), f"sources/{copy[1]}")
                    raise InputError(said if self.configs else f"{said}. {RUN_AGAIN}") from error
            self._code[reference] = code
        return self._code[reference]

    def _refusal(self, reference: str) -> str:
        copies = sorted(
            p.relative_to(self.path) for p in self.path.glob("sources/**/*") if p.is_file()
        )
        imported = {name for name in [reference, *self.configs] if not COPY.fullmatch(name)}
        lines = [f"config.json, which names {name}" for name in sorted(imported)] or ["config.json"]
        lines += [
            f"{copy} (a pickle, which can run any code)" if copy.suffix == PICKLE else str(copy)
            for copy in copies[:FILES_LISTED]
        ]
        if len(copies) > FILES_LISTED:
            lines.append("and the rest of sources/")
        return (
            "it would run code that you have not trained with these settings. Read these files:"
            + "".join(f"\n  {shareable(line)}" for line in lines)
            + "\nIf you trust them, pass --trust-code (trust_code=True in Python). "
            "If the run is your own, running its study again vouches for it."
        )

    def _imported(self, reference: str) -> Code:
        """An installed library's. Release 0.1.0 also named the user's own modules so."""
        module, _, name = reference.rpartition(":")
        package = module.partition(".")[0]
        if not all(part.isidentifier() for part in module.split(".")):
            raise InputError(f"{reference} is not among the run's own copies, so it is not run.")
        own, config = find_own(package, []), self.configs.get(reference)
        if own and (config or file_of(own).resolve().is_relative_to(self.path.resolve())):
            raise InputError(f"{file_of(own)} is not the {package} that it was trained with.")
        if config or package in FOUNDATIONS:
            return Code(name, module, own_digest=config.digest if config else "")
        try:
            code = read_code(reference)
        except InputError as error:
            raise InputError(f"it was trained with {reference}. {error} {RUN_AGAIN}") from error
        if not (self.path / "sources" / code.released_digest()).is_dir():
            raise InputError(f"{reference} is not the one that it was trained with. {RUN_AGAIN}")
        return code

    def _copied(self, reference: str, digest: str, key: str, name: str) -> Code:
        # Release 0.1.0 stored one file, in a folder that is named by its digest.
        lone = {"digest": digest, "files": {key: digest}, "modules": {"__file": key}}
        try:
            config = self.configs.get(reference) or CodeConfig.model_validate(lone)
        except ValueError as error:
            raise InputError(f"{reference} is not among the run's own copies.") from error
        if config.python not in (None, PYTHON):
            raise InputError(
                f"its {name} was stored from a script or notebook of Python {config.python}, and "
                f"this is {PYTHON}. Use that version, or run its study again."
            )
        if (alike := config.model_dump_json()) not in self.namespaces:
            self.namespaces[alike] = laid_out = _lay_out(self.path, digest, config)
            if laid_out.data.digests or any(
                key.startswith(FILE) for key in config.conditions or ()
            ):
                self.data_folder = self.data_folder or laid_out.root
                _link_data(laid_out, self.data_folder)
        namespace = self.namespaces[alike]
        if key.endswith(PICKLE) and key in config.files:
            return Code(name, namespace=namespace, snapshot=(namespace.root / key).read_bytes())
        for module in (module for module, own in config.modules.items() if own == key):
            return Code(name, module, namespace)
        raise InputError(f"{reference} is not among the run's own copies, so it is not run.")


def _lay_out(run: Path, digest: str, config: CodeConfig) -> Namespace:
    """Put a run's copies into a new folder, holding each to its digest."""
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
                    f"that may be private or is read late. Put it, or a link to it, at {source}."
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
    """Lays out a file that the run left out, from wherever this user has it."""
    digest = config.files[key]
    places = [reveal(spelling) for spelling, own in config.places.items() if own == key]
    for path in filter(None, [*places, Path(key).absolute()]):
        if has_digest(path, digest):
            _place(path, target, digest)
            return True
    is_empty = digest == NOTHING_BUT_CREDENTIALS and ".env" in target.name
    if (content := b"" if is_empty else note_on("settings", digest.encode())) is None:
        return False
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(content)
    return True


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


def _link_data(namespace: Namespace, working_folder: Path) -> None:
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
