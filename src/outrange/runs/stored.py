"""A stored run's setup. Nothing that its folder names or holds runs without trust."""

import re
from collections.abc import Iterator
from contextlib import chdir, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from outrange.core.credentials import restored_option
from outrange.core.errors import InputError, located
from outrange.core.privacy import shareable
from outrange.core.references import HIDDEN_PATH, is_reference, leaves, map_leaves
from outrange.engine.settings import TrainSettings
from outrange.runs.components import Component, component_class
from outrange.runs.copies import PICKLE, PYTHON, NamedCode
from outrange.runs.laying_out import RUN_AGAIN, lay_out, link_data
from outrange.runs.places import reveal
from outrange.runs.setups import Setup
from outrange.runs.trust import is_trusted
from outrange.store.folders import RunFolder
from outrange.store.records import CodeConfig, ComponentConfig, RunConfig
from outrange.usercode.code import Code
from outrange.usercode.conditions import FILE
from outrange.usercode.libraries import FOUNDATIONS, file_of, find_own
from outrange.usercode.loading import pinned, read_code
from outrange.usercode.namespaces import Namespace

_COPY = re.compile(r"sources/([0-9a-f]{16})/(.+):(\w+)")
FILES_LISTED = 20


def stored_setup(folder: RunFolder, trust_code: bool = False) -> Setup:
    """Of a finished run. A user's code comes from the run's own copies."""
    config = folder.finished_config()
    with located(folder.path), naming_missing_paths(folder, config):
        stored = _StoredRun(folder.path.absolute(), config, trust_code)
        task, model = stored.component("task", config.task), stored.component("model", config.model)
        settings = TrainSettings.old_values() | map_leaves(stored.revealed, config.train or {})
        train = None if config.train is None else TrainSettings.parse(settings)
        setup = Setup(task, model, train, stored.data_folder)
        if config.task_state:
            setup.task.example_source.restore(config.task_state)
        if config.folders_digest and config.folders_digest != setup.folders_digest:
            raise InputError("its model's folder has changed since. Run its study again.")
    folder.check_revision(config.model, model.revision)
    return setup


@contextmanager
def naming_missing_paths(folder: RunFolder, config: RunConfig) -> Iterator[None]:
    """Most runs answer without the folders that they were trained with, so only a fault asks."""
    try:
        yield
    except (InputError, OSError) as error:
        values = leaves([config.task.options, config.model.options])
        names = [found[1] for value in values if (found := HIDDEN_PATH.fullmatch(str(value)))]
        for name in names:
            if str(folder.path.absolute() / name) in str(error):
                raise InputError(
                    f"it needs {name!r}, which lay on the machine that trained it and is not part "
                    f"of the run. Put it, or a link to it, at {folder.path / name}."
                ) from error
        raise


class _StoredRun:
    def __init__(self, path: Path, config: RunConfig, trust_code: bool) -> None:
        self.path, self.config, self.trust_code = path, config, trust_code
        self.data_folder: Path | None = None
        self._code: dict[str, Code] = {}
        self._namespaces: dict[str, Namespace] = {}

    def component(self, role: str, config: ComponentConfig) -> Component:
        # Code comes first, since an option may be the path of one of its data files.
        for reference in self.config.code:
            self._open(reference)
        with pinned(self._open), chdir(self.data_folder) if self.data_folder else nullcontext():
            kind = component_class(role, config.name)
            values = kind.options_class.old_values() | map_leaves(self.revealed, config.options)
            with located(f"{role} {config.name}"):
                options = kind.options_class.parse(values, self.path)
            named = [config.name, *leaves(options.references())]
            code = {name: NamedCode.of(self._open(name)) for name in filter(is_reference, named)}
        return Component(role, config.name, kind, options, code, (values, self.path), True)

    def revealed(self, value: Any) -> Any:
        if not (isinstance(value, str) and (found := HIDDEN_PATH.fullmatch(value))):
            return restored_option(value) if isinstance(value, str) else value
        copies = (namespace.places.get(value) for namespace in self._namespaces.values())
        known = (place for place in [*copies, reveal(value)] if place and Path(place).exists())
        return str(next(known, self.path / found[1]))

    def _open(self, reference: str) -> Code:
        if reference not in self._code:
            if not (self.trust_code or is_trusted(self.config)):
                raise InputError(self._refusal(reference))
            copy = _COPY.fullmatch(reference)
            code = self._copied(reference, *copy.groups()) if copy else self._imported(reference)
            with chdir(self.data_folder) if self.data_folder else nullcontext():
                try:
                    code.value  # noqa: B018  (it loads)
                except InputError as error:
                    said = str(error)
                    if copy and code.namespace:
                        said = said.replace(str(code.namespace.root), f"sources/{copy[1]}")
                    raise InputError(
                        said if self.config.code else f"{said}. {RUN_AGAIN}"
                    ) from error
            self._code[reference] = code
        return self._code[reference]

    def _refusal(self, reference: str) -> str:
        copies = sorted(
            p.relative_to(self.path) for p in self.path.glob("sources/**/*") if p.is_file()
        )
        imported = {name for name in [reference, *self.config.code] if not _COPY.fullmatch(name)}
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
        own, config = find_own(package, []), self.config.code.get(reference)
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
            config = self.config.code.get(reference) or CodeConfig.model_validate(lone)
        except ValueError as error:
            raise InputError(f"{reference} is not among the run's own copies.") from error
        if config.python not in (None, PYTHON):
            raise InputError(
                f"its {name} was stored from a script or notebook of Python {config.python}, and "
                f"this is {PYTHON}. Use that version, or run its study again."
            )
        if (alike := config.model_dump_json()) not in self._namespaces:
            self._namespaces[alike] = laid_out = lay_out(self.path, digest, config)
            if laid_out.data.digests or any(
                key.startswith(FILE) for key in config.conditions or ()
            ):
                self.data_folder = self.data_folder or laid_out.root
                link_data(laid_out, self.data_folder)
        namespace = self._namespaces[alike]
        if key.endswith(PICKLE) and key in config.files:
            return Code(name, namespace=namespace, snapshot=(namespace.root / key).read_bytes())
        for module in (module for module, own in config.modules.items() if own == key):
            return Code(name, module, namespace)
        raise InputError(f"{reference} is not among the run's own copies, so it is not run.")
