"""Stores what a run was made from: its settings, and copies of the user's code and data."""

from collections.abc import Iterator
from pathlib import Path

from outrange.core.files import write_file
from outrange.runs.copies import copy_path
from outrange.runs.places import reveal
from outrange.runs.setups import Setup
from outrange.runs.trust import vouch_for
from outrange.store.folders import RunFolder
from outrange.store.records import CodeConfig
from outrange.usercode.conditions import FILE, PACKAGE, VARIABLE
from outrange.usercode.data import file_digest
from outrange.usercode.namespaces import Namespace


def config_is_stored(setup: Setup, seed: int, folder: RunFolder) -> bool:
    return folder.config() == setup.config(seed) and not any(_missing_copies(setup, folder))


def store_config(setup: Setup, seed: int, folder: RunFolder) -> None:
    for path, content in _missing_copies(setup, folder):
        write_file(path, content if isinstance(content, bytes) else content.read_bytes())
    for copy in _needless_copies(setup, folder):
        copy.unlink()
    vouch_for(config := setup.config(seed))
    folder.save(config)


def _missing_copies(setup: Setup, folder: RunFolder) -> Iterator[tuple[Path, bytes | Path]]:
    for named in setup.code.values():
        digests = named.config().files
        for key, content in named.contents().items():
            copy = folder.path / copy_path(named.named_by, key)
            if not _holds(copy, digests[key]) and (
                isinstance(content, bytes) or _holds(content, digests[key])
            ):
                yield copy, content


def _needless_copies(setup: Setup, folder: RunFolder) -> Iterator[Path]:
    """Those that release 0.2.0 made of files that are now left out, and that the user still has."""
    for named in setup.code.values():
        if not (namespace := named.code.namespace):
            continue
        left_out = {key: namespace.data.paths[key] for key in named.config().left_out}
        for key, original in (left_out | namespace.data.passed_on).items():
            copy = folder.path / copy_path(named.named_by, key)
            is_same = original.is_file() and _holds(copy, file_digest(original))
            if is_same and not copy.samefile(original):
                yield copy


def _holds(path: Path, digest: str) -> bool:
    return path.is_file() and file_digest(path) == digest


def set_aside_if_outdated(setup: Setup, folder: RunFolder) -> str | None:
    """A run's name misses files that are first read in training. A notice if one has changed."""
    if not (
        setup.code and (config := folder.config()) and (changed := _changed(setup, config.code))
    ):
        return None
    with folder.locked():
        if folder.config() != config:  # another command was quicker
            return None
        aside = folder.set_aside()
    return f"{changed} has changed, so it is trained again. The old run is kept as {aside.name}"


def _changed(setup: Setup, stored: dict[str, CodeConfig]) -> str | None:
    for named in setup.code.values() if stored else ():
        same = [config for config in stored.values() if named.is_stored_as(config)]
        if not same:
            return named.code.name
        for config in same:
            if named.changes_since(config):
                return f"what {named.code.name} depends on"
            # Release 0.2.0 recorded no variables, and naming a run misses those read in training.
            data = named.code.namespace and named.code.namespace.data
            if config.conditions is None and data and (switches := data.switches()):
                return f"perhaps the variable {switches[0]}"
            for key in config.late:
                namespace = named.code.namespace
                if not namespace:
                    continue
                if config.conditions and key in config.conditions:
                    if _met_again(namespace, key) != config.conditions[key]:
                        return f"the {key}"
                elif config.files.get(key) not in _read_again(namespace, config, key):
                    return key
    return None


def _met_again(namespace: Namespace, key: str) -> str | None:
    """How a condition is now. The namespace takes it in, as if its code had met it."""
    (kind, _, name), data = key.partition(" "), namespace.data
    if kind == VARIABLE:
        data.conditions.variable(name)
    elif kind == PACKAGE:
        data.conditions.note_import(name)
    elif kind == FILE and key not in data.conditions.found:
        places = [Path(name), *(root / name for root in data.roots)]
        data.note_tested(next(filter(Path.is_file, places), places[0]))
    return data.conditions.found.get(key)


def _read_again(namespace: Namespace, config: CodeConfig, key: str) -> set[str]:
    """The digests of the user's own file now. The namespace takes it in, as if it had read it."""
    for name in (name for name, own in config.modules.items() if own == key):
        namespace.find(name)
    places = [reveal(spelling) for spelling, own in config.places.items() if own == key]
    for path in filter(None, [*(root / key for root in namespace.data.roots), Path(key), *places]):
        if key not in namespace.digests():
            namespace.data.note_read(path)
    return {
        found[key] for found in (namespace.digests(), namespace.plain_digests()) if key in found
    }
