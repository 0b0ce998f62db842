"""The options of the task `file`. A run is named by what its files hold, not by where they lie."""

import io
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from outrange.core.errors import InputError
from outrange.core.options import Count, Derived, NotInRunName, PathOption
from outrange.readers.tables import RULED_LINE, read_rows
from outrange.readers.text import check_size, read_bytes
from outrange.tasks.base import MAX_SAMPLE, TaskOptions
from outrange.usercode.data import file_digest

MAX_BYTES = 2**30
READ_ANEW = "+2"
"""It follows the digest of a file that release 0.2.0 misread, whose runs must not be reused."""


class FileOptions(TaskOptions):
    train: PathOption
    """The file to train on: JSON Lines, CSV, TSV, Parquet, or SCAN's lines."""
    val: PathOption | None = None
    """In-range rows for tuning and stopping. Without it, they are held out of train."""
    test: Annotated[dict[str, PathOption], NotInRunName] = {}
    """Each test split's name and file, as in {long = "test.jsonl"}. One named id lies in the
    training range. Without it, id is held out of train."""
    input_column: str = "input"
    """The name of the column that holds the inputs."""
    target_column: str = "target"
    """The name of the column that holds the answers."""
    tokens: Literal["auto", "words", "characters"] = "auto"
    """words, characters, or auto: words if most rows of train hold a space."""
    max_tokens: Count = 8192
    """The most tokens in an input or a target that a model is run on. A longer one is refused."""
    held_out: Count = 1000
    """The inputs that val and id each take from train, up to a tenth of them."""
    train_examples: Count = Field(MAX_SAMPLE, le=MAX_SAMPLE)
    """The most rows to train on. Fewer are a random choice, the same for every seed."""
    digests: Annotated[dict[str, str], Derived, NotInRunName] = {}
    """Each split's file's SHA-256, which is filled in for you. A file that differs is refused."""

    @property
    def paths(self) -> dict[str, Path]:
        return _paths(dict(self))

    @property
    def columns(self) -> tuple[str, str]:
        return _columns(dict(self))

    @field_validator("test")
    @classmethod
    def _names_are_free(cls, test: dict[str, str]) -> dict[str, str]:
        if taken := test.keys() & {"train", "val", ""}:
            raise InputError(f"a test split cannot be named {min(taken)!r}. Choose another name.")
        return test

    @field_validator("digests")
    @classmethod
    def _each_file_has_one(cls, given: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        columns = _columns(info.data)
        return {
            split: given.get(split) or _marked(digest(path), path, columns)
            for split, path in _paths(info.data).items()
        }

    @model_validator(mode="after")
    def _columns_differ(self) -> Self:
        if len(set(self.columns)) < 2:
            raise InputError("input_column and target_column are the same. Name two columns.")
        return self

    def pinned_values(self) -> dict[str, Any]:
        return {"digests": self.digests}

    def naming_values(self) -> dict[str, Any]:
        by_content = {split: self.digests.get(split) for split in ("train", "val")}
        values = super().naming_values() | by_content | {"test": sorted(self.test)}
        del values["max_tokens"]  # it changes neither weights nor scores
        return values

    def deciding_values(self) -> dict[str, Any]:
        return super().deciding_values() | {"id_is_held_out": "id" not in self.test}


def _paths(values: dict[str, Any]) -> dict[str, Path]:
    named = {"train": values.get("train"), "val": values.get("val"), **values.get("test", {})}
    return {split: Path(path) for split, path in named.items() if path}


def _columns(values: dict[str, Any]) -> tuple[str, str]:
    given, target = (values.get(f"{role}_column", role) for role in ("input", "target"))
    return given.strip().lower(), target.strip().lower()


@lru_cache
def _marked(digest: str, path: Path, columns: tuple[str, str]) -> str:
    with suppress(InputError, ValueError, OSError):  # a bad file is refused when its rows are read
        if _was_misread(path, columns):
            return digest + READ_ANEW
    return digest


def _was_misread(path: Path, columns: tuple[str, str]) -> bool:
    """Say whether 0.2.0 misread the file: Parquet's bytes as b'…', or dashes as a ruled line."""
    content = read_bytes(path, MAX_BYTES)
    if content.startswith(b"PAR1"):
        from pyarrow import parquet  # slow to import

        fields = parquet.read_schema(io.BytesIO(content))
        return any("binary" in str(f.type) and f.name.strip().lower() in columns for f in fields)
    ruled = RULED_LINE.removesuffix("$").encode() + rb"\r?$"
    if b"|" not in content or not re.search(b"(?m)^" + ruled, content):
        return False
    rows = read_rows(path, columns, MAX_BYTES)
    return any(re.match(RULED_LINE, "|".join(map(str, row.cells.values()))) for row in rows)


def digest(path: Path) -> str:
    try:
        if not path.is_file():
            raise InputError(f"there is no file {path}. Check the path.")
        check_size(path.stat().st_size, str(path), MAX_BYTES)
        return file_digest(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from error
