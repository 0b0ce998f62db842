"""The options of the task `file`. A run is named by what its files hold, not by where they lie."""

import io
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from outrange.core.errors import InputError
from outrange.core.options import AddedLater, Count, Derived, NotInRunName, Options, PathOption
from outrange.readers.lines import ROLES, checked_pattern
from outrange.readers.tables import RULED_LINE, read_rows
from outrange.readers.text import check_size, read_bytes
from outrange.tasks.base import MAX_SAMPLE, TaskOptions
from outrange.usercode.data import file_digest

MAX_BYTES = 2**30
READ_ANEW = "+2"
"""It follows the digest of a file that release 0.2.0 misread, whose runs must not be reused."""

_PAIR = '{ input = "a.src", target = "a.tgt" }'


class FilePair(Options):
    """Two files that match line for line."""

    input: PathOption
    target: PathOption


class FileOptions(TaskOptions):
    train: PathOption | FilePair
    """The file to train on: JSON Lines, CSV, TSV, Parquet, or plain lines. Any split can also be
    two files that match line for line, as in {input = "train.src", target = "train.tgt"}."""
    val: PathOption | FilePair | None = None
    """In-range rows for tuning and stopping. Without it, they are held out of train."""
    test: Annotated[dict[str, PathOption | FilePair], NotInRunName] = {}
    """Each test split's name and file, as in {long = "test.jsonl"}. One named id lies in the
    training range. Without it, id is held out of train."""
    input_column: str | Count = "input"
    """The column that holds the inputs: its name, a nested one such as translation.en, or its
    number from 1 in a file with no header."""
    target_column: str | Count = "target"
    """The column that holds the answers, given as input_column is."""
    pattern: Annotated[Annotated[str, AfterValidator(checked_pattern)] | None, AddedLater(None)] = (
        None
    )
    """The form of a row in a file of plain lines, such as "{input}={target}"."""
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
    def paths(self) -> dict[str, tuple[Path, ...]]:
        """Each split's file, or its file of inputs and its file of targets."""
        return _paths(dict(self))

    @property
    def columns(self) -> tuple[str, str]:
        return _columns(dict(self))

    @field_validator("train", "val", "test", mode="before")
    @classmethod
    def _pairs_are_whole(cls, given: Any, info: ValidationInfo) -> Any:
        is_test = info.field_name == "test" and isinstance(given, dict)
        for files in given.values() if is_test else [given]:
            if isinstance(files, list) or (isinstance(files, dict) and files.keys() != {*ROLES}):
                raise InputError(f"a split is one file, or two as in {_PAIR}.")
        if is_test and given.keys() == {*ROLES}:
            raise InputError(f"two files need the name of their split, as in {{ long = {_PAIR} }}.")
        return given

    @field_validator("test")
    @classmethod
    def _names_are_free(cls, test: dict[str, Any]) -> dict[str, Any]:
        if taken := test.keys() & {"train", "val", ""}:
            raise InputError(f"a test split cannot be named {min(taken)!r}. Choose another name.")
        return test

    @field_validator("digests")
    @classmethod
    def _each_file_has_one(cls, given: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        is_new_form = info.data.get("pattern") or isinstance(info.data.get("input_column"), int)
        columns = None if is_new_form else _columns(info.data)
        return {
            split: given.get(split) or _marked(digest(paths), paths, columns)
            for split, paths in _paths(info.data).items()
        }

    @model_validator(mode="after")
    def _columns_differ(self) -> Self:
        if len(set(self.columns)) < 2:
            raise InputError("input_column and target_column are the same. Name two columns.")
        if isinstance(self.input_column, int) != isinstance(self.target_column, int):
            raise InputError("give both input_column and target_column by number, or neither.")
        if self.pattern and self.columns != ROLES:
            raise InputError("a pattern names the columns. Remove input_column and target_column.")
        return self

    def values_read_from_files(self) -> dict[str, Any]:
        return {"digests": self.digests}

    def values_in_test_name(self) -> dict[str, Any]:
        by_content = {split: self.digests.get(split) for split in ("train", "val")}
        values = super().values_in_test_name() | by_content | {"test": sorted(self.test)}
        del values["max_tokens"]  # it changes neither weights nor scores
        return values

    def values_in_run_name(self) -> dict[str, Any]:
        return super().values_in_run_name() | {"id_is_held_out": "id" not in self.test}


def _paths(values: dict[str, Any]) -> dict[str, tuple[Path, ...]]:
    named = {"train": values.get("train"), "val": values.get("val"), **values.get("test", {})}
    return {
        split: (Path(it.input), Path(it.target)) if isinstance(it, FilePair) else (Path(it),)
        for split, it in named.items()
        if it
    }


def _columns(values: dict[str, Any]) -> tuple[str, str]:
    given, target = (str(values.get(f"{role}_column", role)) for role in ROLES)
    return given.strip().lower(), target.strip().lower()


@lru_cache
def _marked(digest: str, paths: tuple[Path, ...], columns: tuple[str, str] | None) -> str:
    """Mark the digest of a misread file. Release 0.2.0 read only one file with named columns."""
    with suppress(InputError, ValueError, OSError):  # a bad file is refused when its rows are read
        if columns and len(paths) == 1 and _was_misread(paths[0], columns):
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


def digest(paths: Iterable[Path]) -> str:
    """Give the digest of a split's file, or those of its two files."""
    return "&".join(map(_digest, paths))


def _digest(path: Path) -> str:
    try:
        if not path.is_file():
            raise InputError(f"there is no file {path}. Check the path.")
        check_size(path.stat().st_size, str(path), MAX_BYTES)
        return file_digest(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from error
