"""A study as it is written: the TOML file, read at one of its sizes and with overrides."""

import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from outrange.core.errors import InputError, located, unknown
from outrange.readers.text import read_text
from outrange.readers.toml import MAX_DEPTH, TOO_DEEP, mend_for, parse_toml
from outrange.studies.spec.dotted_paths import assign, copied, flatten, without_axis
from outrange.studies.spec.study import OWN_TABLE, Study, Table
from outrange.usercode.loading import reading_once

BUILT_IN = Path(__file__).parents[1] / "builtin"
MAX_BYTES = 2**20
DEFAULTS = {"name": "study", "seeds": [0]}
"""For a study that is given from Python."""

StudySource = str | PathLike[str] | Mapping[str, Any]
"""A built-in study's name, a TOML file, or the same tables as a mapping."""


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
    """`train={steps=3}` is `train.steps=3`."""
    for key, value in overrides.items():
        is_table = key in OWN_TABLE.values() and isinstance(value, Mapping)
        yield from flatten({key: value}) if is_table else [(key, value)]
