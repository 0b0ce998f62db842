"""Stores a run's setup in its folder, and builds it again from there."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from outrange.core.credentials import restored_option
from outrange.core.errors import InputError, located
from outrange.core.references import HIDDEN_PATH, is_reference, leaves, map_leaves, reveal
from outrange.engine.settings import TrainSettings
from outrange.runs.components import Component, component_class
from outrange.runs.setups import Setup
from outrange.store.folders import RunFolder
from outrange.store.records import ComponentConfig, RunConfig
from outrange.usercode.loading import pinned
from outrange.usercode.restoring import StoredCode, is_trusted, vouch_for
from outrange.usercode.storing import NamedCode


def config_is_stored(setup: Setup, seed: int, folder: RunFolder) -> bool:
    """Whether the folder has this setup's settings, and every copy of the user's code."""
    missing = (copy for named in setup.code.values() for copy in named.missing_copies(folder.path))
    return folder.config() == setup.config(seed) and not any(missing)


def store_config(setup: Setup, seed: int, folder: RunFolder) -> None:
    """Store what a run is made from: its settings, and copies of the user's code and data."""
    for named in setup.code.values():
        named.store(folder.path)
    if (config := setup.config(seed)).code:
        vouch_for(config)
    folder.save(config)


def set_aside_if_outdated(setup: Setup, folder: RunFolder) -> str | None:
    """Move a run away, with a notice, if something that it first met in training has changed."""
    if not (setup.code and (config := folder.config()) and config.code):
        return None
    changes = (named.first_change(list(config.code.values())) for named in setup.code.values())
    if not (changed := next(filter(None, changes), None)):
        return None
    with folder.locked():
        if folder.config() != config:  # another command was quicker
            return None
        aside = folder.set_aside()
    return f"{changed} has changed, so it is trained again. The old run is kept as {aside.name}"


def stored_setup(folder: RunFolder, trust_code: bool = False) -> Setup:
    """Build the setup of a stored run. A user's code comes from the run's own copies."""
    config = folder.begun_config()
    with located(folder.path), naming_missing_paths(folder, config):
        stored = StoredCode(folder.path.absolute(), config.code, trust_code or is_trusted(config))
        # Code comes first, since an option may be the path of one of its data files.
        for reference in config.code:
            if reference != (config.train or {}).get("optimizer"):  # answering needs none
                stored.open(reference)
        task = _component(stored, "task", config.task)
        model = _component(stored, "model", config.model)
        settings = TrainSettings.old_values() | _revealed(stored, config.train or {})
        train = None if config.train is None else TrainSettings.parse(settings)
        mixed = tuple(
            _component(stored, "task", ComponentConfig.model_validate({"revision": 0, **entry}))
            for entry in (config.train or {}).get("mix", ())
        )
        setup = Setup(task, model, train, stored.data_folder, mixed_parts=mixed)
        if config.task_state:
            setup.task.example_source.restore(config.task_state)
        if config.folders_digest and config.folders_digest != setup.folders_digest:
            raise InputError("its model's folder has changed since. Run its study again.")
    folder.check_revision(config.model, model.revision)
    return setup


@contextmanager
def naming_missing_paths(folder: RunFolder, config: RunConfig) -> Iterator[None]:
    """Explain a fault that comes from a folder which lay on the machine that trained the run."""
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


def _component(stored: StoredCode, role: str, config: ComponentConfig) -> Component:
    with pinned(stored.open), stored.beside_its_data():
        kind = component_class(role, config.name)
        values = kind.options_class.old_values() | _revealed(stored, config.options)
        with located(f"{role} {config.name}"):
            options = kind.options_class.parse(values, stored.path)
        named = [config.name, *leaves(options.references())]
        code = {name: NamedCode.of(stored.open(name)) for name in filter(is_reference, named)}
    return Component(role, config.name, kind, options, code, (values, stored.path), True)


def _revealed(stored: StoredCode, options: dict[str, Any]) -> Any:
    """The options with the paths and credentials that were left out of them."""

    def revealed(value: Any) -> Any:
        if not (isinstance(value, str) and (found := HIDDEN_PATH.fullmatch(value))):
            return restored_option(value) if isinstance(value, str) else value
        copies = (namespace.places.get(value) for namespace in stored.namespaces.values())
        known = (place for place in [*copies, reveal(value)] if place and Path(place).exists())
        return str(next(known, stored.path / found[1]))

    return map_leaves(revealed, options)
