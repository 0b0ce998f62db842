"""Paths such as `models.0.width`, by which --set, sizes, grids and tuning change a study."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from outrange.core.errors import InputError, located, unknown
from outrange.core.options import Options
from outrange.core.references import map_leaves, shown
from outrange.models import MODELS
from outrange.readers.toml import MAX_DEPTH
from outrange.studies.spec.study import OWN_TABLE, Study, Table
from outrange.tasks import TASKS
from outrange.usercode.registry import name_of

NOT_OPTIONS = {"tasks": ("name", "label", "eval"), "models": ("name", "label", "train", "only_for")}
_REGISTRIES = {"tasks": TASKS, "models": MODELS}


def copied(value: Any) -> Any:
    """Its tables and lists are new. The user's objects in them are the same."""
    return map_leaves(lambda leaf: leaf, value)


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted keys and their values: TOML nests `train.steps`, but not `"train.steps"`."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _parts(path: str) -> list[str]:
    head, *rest = re.sub(r"\[(\d+)]", r".\1", path).split(".")
    if len(rest) > MAX_DEPTH:
        raise InputError(f"a key is nested deeper than the limit of {MAX_DEPTH}.")
    return [{"task": "tasks", "model": "models"}.get(head, head), *rest]


def reach(study: Study, path: str, base: Path) -> set[tuple[str, int, str]]:
    """What a path sets, however it is spelled: ("models" or "tasks", which one, its key)."""
    head, *rest = _parts(path)
    for kind, table in OWN_TABLE.items():
        if rest and head in (kind, table):
            with located(path):
                parts = rest if head == kind else [table, *rest]
                numbers, keys = _select(kind, getattr(study, kind), parts, base)
            return {(kind, number, ".".join(keys)) for number in numbers}
    return set()


def without_axis(study: Study, path: str, base: Path) -> Study:
    """A value that is set outright is no longer searched."""
    fixed = reach(study, path, base)
    kept = {table: dict(flatten(getattr(study, table))) for table in ("grid", "tune") if fixed}
    for table, axes in kept.items():
        for key in list(axes):
            searched = reach(study, key, base)
            if searched and searched <= fixed:
                del axes[key]
            elif searched & fixed:
                raise InputError(f"[{table}] {key} would undo {path}. Set {key} itself.")
    return study.model_copy(update=kept)


def assign(study: Study, path: str, value: Any, base: Path) -> Study:
    """The study with one value changed.

    `models.width` sets every model that has a width, `models.0.width` the first model, and
    `models.transformer.width` those of that name or label. The same goes for `tasks`.
    """
    document = copied(dict(study))
    head, *rest = _parts(path)
    with located(path):
        if head in OWN_TABLE and rest:
            numbers, keys = _select(head, document[head], rest, base)
            for number in numbers:
                _put(document[head][number], keys, value)
        elif head in ("grid", "tune") and rest:
            document[head] = {**dict(flatten(document[head])), ".".join(rest): value}
        elif head not in document:
            hint = " A nested key takes its table's name, as in train.steps or models.width."
            raise InputError(unknown("key", head, document) + hint)
        else:
            _put(document, [head, *rest], value)
            for kind, table in OWN_TABLE.items():
                # `train.steps` means every model's steps, so no model's own value may hide it.
                for entry in document[kind] if head == table and rest else ():
                    entry.get(table, {}).pop(rest[0], None)
        return study.parse(document)


def _select(
    kind: str, entries: list[Table], parts: list[str], base: Path
) -> tuple[list[int], list[str]]:
    """The numbers of the entries that a path reaches, and the rest of the path."""
    first, *rest = parts
    chosen = [
        number
        for number, entry in enumerate(entries)
        if first in (str(number), entry["name"], shown(entry["name"]), entry.get("label"))
    ]
    if chosen and rest:
        return chosen, rest
    if first in NOT_OPTIONS[kind]:
        return list(range(len(entries))), parts
    classes = [_REGISTRIES[kind].load(name_of(entry["name"], base)) for entry in entries]
    fields = [getattr(found, "options_class", Options).model_fields for found in classes]
    having = [number for number, keys in enumerate(fields) if first in keys]
    if not having and rest:
        names = [*map(str, range(len(entries))), *(shown(entry["name"]) for entry in entries)]
        raise InputError(unknown(kind[:-1], first, dict.fromkeys(names)))
    if not having:
        raise InputError(unknown("key", first, dict.fromkeys(key for f in fields for key in f)))
    return having, parts


def _put(table: Table, keys: list[str], value: Any) -> None:
    for key in keys[:-1]:
        if not isinstance(table.get(key), dict):
            table[key] = {}
        table = table[key]
    table[keys[-1]] = copied(value)
