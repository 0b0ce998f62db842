"""Names for components. Nothing is imported until it is used, so listing stays quick."""

from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo

from outrange.core.errors import InputError, unknown
from outrange.core.options import NamesCode
from outrange.usercode import anchor, is_reference, load_reference


@dataclass(frozen=True)
class Entry:
    name: str
    path: str
    description: str


_names_by_path: dict[str, str] = {}


def name_of(component: object, base: Path) -> str:
    """A built-in's name or a reference, however the component was given."""
    reference = anchor(component, base)
    return reference if isinstance(component, str) else _names_by_path.get(reference, reference)


class Registry:
    def __init__(self, kind: str, *entries: Entry) -> None:
        self.kind = kind
        self.entries = {entry.name: entry for entry in entries}
        _names_by_path.update({entry.path: entry.name for entry in entries})

    def load(self, name: object) -> Any:
        """The built-in of this name, the user's own for `file.py:Name`, or the object given."""
        if not isinstance(name, str):
            return name
        if is_reference(name):
            return load_reference(name)
        if name not in self.entries:
            message = unknown(self.kind, name, self.entries)
            raise InputError(f"{message} Your own is named as my_file.py:Name.")
        return resolve_name(self.entries[name].path)


def _name(component: object, info: ValidationInfo) -> str:
    return name_of(component, info.context or Path.cwd())


NameOrReference = Annotated[str, BeforeValidator(_name), NamesCode]
"""A built-in's name, or the user's own code, which then names the run. An object becomes text."""
