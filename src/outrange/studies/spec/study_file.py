"""A study as it is written: its tables, its file, and the dotted paths that change it."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import Field, StrictBool, ValidationInfo, field_validator

from outrange.core.errors import InputError, located, unknown
from outrange.core.options import Count, Natural, Options
from outrange.core.references import map_leaves, shown
from outrange.models import MODELS
from outrange.readers.text import read_text
from outrange.readers.toml import MAX_DEPTH, TOO_DEEP, mend_for, parse_toml
from outrange.tasks import TASKS
from outrange.usercode.code import is_code
from outrange.usercode.loading import reading_once
from outrange.usercode.registry import name_of

Table = dict[str, Any]

# What a task or a model can override for itself.
OWN_TABLE = {"tasks": "eval", "models": "train"}
BUILT_IN = Path(__file__).parents[1] / "builtin"
MAX_BYTES = 2**20
DEFAULTS = {"name": "study", "seeds": [0]}
"""What a study that is given from Python may leave out."""

StudySource = str | PathLike[str] | Mapping[str, Any]
"""A built-in study's name, a TOML file, or the same tables as a mapping."""
NOT_OPTIONS = {
    "tasks": ("name", "label", "eval"),
    "models": ("name", "label", "train", "only_for", "not_for"),
}
_REGISTRIES = {"tasks": TASKS, "models": MODELS}


class Study(Options):
    """A study's tables, before the keys in them are checked."""

    name: str = Field(min_length=1, max_length=200)
    """The report's title."""
    description: str = ""
    """One line on what the study asks. `outrange list studies` shows that of a built-in one."""
    seeds: tuple[Natural, ...] = Field(min_length=1)
    """A list of whole numbers, as in seeds = [0, 1, 2]."""
    tasks: list[Table] = Field(min_length=1)
    """One [[tasks]] table for each task, with its name and options."""
    models: list[Table] = Field(min_length=1)
    """One [[models]] table for each model, with its name and options."""
    match_parameters: StrictBool | Count = False
    """true gives every model as many parameters as the first; a number gives each that many."""
    published: list[Table] = []
    """One [[published]] table for each set of others' figures, to show beside the study's own."""
    train: Table = {}
    """The table of settings for training. A model's own `train` overrides it."""
    eval: Table = {}
    """The table of settings for testing. A task's own `eval` overrides it."""
    verdict: Table = {}
    """The table of thresholds that part one verdict from another."""
    grid: Table = {}
    """Lists of values by dotted path, as in models.layers = [2, 4]. Each is tried and reported."""
    tune: Table = {}
    """Lists of values by dotted path. The one with the lowest `val` loss runs on every seed."""
    sizes: dict[str, Table] = {}
    """Tables of overrides by name, as in [sizes.paper], which `--size` applies."""

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: tuple[int, ...]) -> tuple[int, ...]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("a repeated seed would count one run twice. Remove the repeat.")
        return seeds

    @field_validator("tasks", "models", mode="before")
    @classmethod
    def _as_tables(cls, entries: object, info: ValidationInfo) -> object:
        """A name or a class alone stands for a table with no options."""
        if not isinstance(entries, list):
            return entries
        tables = [entry if isinstance(entry, dict) else {"name": entry} for entry in entries]
        for number, table in enumerate(tables, 1):
            if "name" not in table:
                raise ValueError(f'entry {number} has no name. Add name = "...".')
            if not (isinstance(table["name"], str) or is_code(table["name"])):
                raise ValueError(
                    f"entry {number} has no name or class. In place of an instance, give its class."
                )
            if not isinstance(table.get(own := OWN_TABLE[str(info.field_name)], {}), dict):
                raise ValueError(f"in entry {number}, {own} is not a table. Make it one.")
        return tables


@dataclass(frozen=True)
class StudyFile:
    study: Study
    origin: str
    """What messages call it."""
    base: Path
    """Where its paths start."""


def built_in_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"))}


def load_study(source: StudySource, size: str, overrides: Mapping[str, Any]) -> StudyFile:
    if isinstance(source, Mapping):
        document, origin, base = {**DEFAULTS, **source}, "the study", Path.cwd()
    else:
        origin, built_in = str(source), built_in_studies()
        path = built_in.get(origin, Path(origin))
        if not path.is_file() and not path.suffix:
            raise InputError(f"{unknown('study', origin, built_in)} Or name a TOML file.")
        document = read_toml(path)
        base = Path.cwd() if origin in built_in else path.resolve().parent
    with located(origin), reading_once():
        _check_depth([document, overrides])
        study = Study.parse(copied(document))
        sizes = {"small": {}, **study.sizes}
        if size not in sizes:
            raise InputError(f"{unknown('size', size, sizes)} A study adds one as [sizes.NAME].")
        for key, value in [*flatten(sizes[size]), *_by_key(overrides)]:
            study = without_axis(assign(study, key, value, base), key, base)
    return StudyFile(study, origin, base)


def read_toml(path: Path) -> Table:
    text = read_text(path, MAX_BYTES)
    try:
        with located(path):
            return parse_toml(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. {mend_for(text)}") from error


def _check_depth(value: object, depth: int = -1) -> None:
    if depth > MAX_DEPTH:
        raise InputError(TOO_DEEP)
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            _check_depth(item, depth + 1)


def _by_key(overrides: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Spell each override with dots, so that `train={steps=3}` is `train.steps=3`."""
    for key, value in overrides.items():
        is_table = key in OWN_TABLE.values() and isinstance(value, Mapping)
        yield from flatten({key: value}) if is_table else [(key, value)]


def copied(value: Any) -> Any:
    """Copy the tables and lists of a value, but not the user's objects in them."""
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
    """Take a path out of [grid] and [tune], since its value has been set outright."""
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
