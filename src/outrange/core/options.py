"""Frozen, checked options, and which of them decide a run's weights."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
)
from pydantic_core import ErrorDetails

from outrange.core.errors import InputError, shorten, unknown
from outrange.core.references import is_reference, leaves

Count = Annotated[int, Field(ge=1, strict=True)]
Natural = Annotated[int, Field(ge=0, strict=True)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]


class NotInRunName:
    """Marks an option that cannot change the weights, such as a test range."""


class NamesCode:
    """Marks an option whose value may be a reference to the user's own code."""


class Derived:
    """Marks an option that follows from the others. A label shows it only if it was written."""


@dataclass(frozen=True)
class AddedLater:
    """Marks an option added after a release: at `old_value`, stored runs keep their names."""

    old_value: object


def _absolute(path: object, info: ValidationInfo) -> object:
    if not isinstance(path, str | Path):
        return path
    return str(((info.context or Path.cwd()) / Path(path).expanduser()).resolve())


PathOption = Annotated[str, BeforeValidator(_absolute)]
"""A file or a folder, from the study file's folder. It need not exist."""


class Options(BaseModel):
    """The base of the checked, frozen options of a model, a layer or a task.

    Derive from it, declare each option as a typed field, and name the class as `options_class`.
    It is a pydantic model that refuses unknown keys. A docstring under a field is its help.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        validate_default=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], base: Path | None = None) -> Self:
        """Check users' values. Paths to their files start at `base`."""
        try:
            return cls.model_validate(values, context=base)
        except ValidationError as error:
            # A misspelled key also makes the right one missing: the misspelling is the cause.
            first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
            users_own = getattr(first.get("ctx", {}).get("error"), "__cause__", None)
            raise InputError(_explain(first, cls)) from users_own

    def values_in_test_name(self) -> dict[str, Any]:
        """Give every value, but those of later options that keep the old behavior."""
        fields = type(self).model_fields
        return {
            key: value
            for key, value in self.model_dump(mode="json").items()
            if AddedLater(getattr(self, key)) not in fields[key].metadata
        }

    def values_in_run_name(self) -> dict[str, Any]:
        """Give the values that can change a run's weights, defaults included."""
        fields = type(self).model_fields
        values = self.values_in_test_name().items()
        return {key: value for key, value in values if NotInRunName not in fields[key].metadata}

    def revised_parts(self) -> tuple[type, ...]:
        """Name the other classes with a `revision` that its task or model is built from."""
        return ()

    def values_read_from_files(self) -> dict[str, Any]:
        """Give what was read from files to check these options, so that a worker reads none."""
        return {}

    def references(self) -> dict[str, list[str]]:
        """Give the references to the user's own code, by the options that name it."""
        named = {
            key: [name for name in leaves(getattr(self, key)) if name and is_reference(name)]
            for key, field in type(self).model_fields.items()
            if _names_code(field.rebuild_annotation())
        }
        return {key: references for key, references in named.items() if references}

    @classmethod
    def old_values(cls) -> dict[str, Any]:
        """Give what a run that was stored without the later options has for them."""
        marks = ((key, mark) for key, field in cls.model_fields.items() for mark in field.metadata)
        return {key: mark.old_value for key, mark in marks if isinstance(mark, AddedLater)}


def revision_of(kind: Any, parts: Iterable[type] = ()) -> int:
    """Give a class's `revision`, plus each rise of one in outrange's classes that it is made of.

    These are its bases, whose number its own may hide, and its `parts` with their bases.
    """
    own = next(base for base in kind.__mro__ if "revision" in vars(base))
    others = {base for each in (kind, *parts) for base in each.__mro__} - {own}
    built_in = (vars(base) for base in others if base.__module__.startswith("outrange."))
    return int(kind.revision + sum(members.get("revision", 1) - 1 for members in built_in))


def _names_code(annotation: object) -> bool:
    return annotation is NamesCode or any(map(_names_code, get_args(annotation)))


def _explain(error: ErrorDetails, options: type[Options]) -> str:
    key = str(error["loc"][0]) if error["loc"] else ""
    if error["type"] == "extra_forbidden":
        return unknown("key", key, options.model_fields)
    if error["type"] == "value_error":
        cause = str(error["ctx"]["error"])
        return f"{key}: {cause}" if key else cause
    meaning = options.model_fields[key].description if key in options.model_fields else None
    hint = f" ({key}: {' '.join(meaning.split())})" if meaning else ""
    if error["type"] == "missing" and len(error["loc"]) == 1:
        return f"the key {key!r} is missing. Add it.{hint}"
    problem = error["msg"].replace("Input should", "it should").replace("tuple", "list")
    return f"{key} cannot hold {shorten(repr(error['input']))}: {problem}.{hint}"
