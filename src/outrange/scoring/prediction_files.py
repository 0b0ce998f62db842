"""Reads predictions made elsewhere: JSON Lines, a JSON array, or a table with a header."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from outrange.core.errors import InputError, located, shorten
from outrange.core.text_files import read_text

MAX_BYTES = 512 * 2**20
COLUMNS = ("input", "target", "pred")
_NEEDS = "Each row needs input, target and pred"


@dataclass(frozen=True)
class Row:
    place: str
    input: str
    target: str
    pred: str
    generated: str | None


def read_predictions(path: Path) -> list[Row]:
    text = read_text(path, MAX_BYTES)
    lines = io.StringIO(text, newline=None).readlines()
    if re.match(r"\s*\[", text):
        records = _json_array(text)
    elif any(line.lstrip().startswith("{") for line in lines):
        records = _json_lines(lines)
    else:
        records = _table(lines)
    with located(path):
        rows = [_row(place, fields) for place, fields in records]
        if not any(row.pred for row in rows):
            raise InputError(
                f"it holds no predictions. {_NEEDS}, "
                "as JSON Lines or under a header that names all three."
            )
    return rows


Records = Iterator[tuple[str, Iterable[tuple[str, Any]]]]


def _json_array(text: str) -> Records:
    for number, item in enumerate(_decode(text, first_line=1), 1):
        yield f"item {number}", item


def _json_lines(lines: list[str]) -> Records:
    for number, line in enumerate(lines, 1):
        if line.strip() and not line.lstrip().startswith("#"):
            yield f"line {number}", _decode(line.rstrip(), number)


def _decode(text: str, first_line: int) -> Any:
    try:
        # Objects stay tuples of pairs, so that a repeated key is seen.
        return json.loads(text, object_pairs_hook=tuple)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(f"line {line}: not valid JSON ({error.msg}). Mend the line.") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"line {first_line}: nested too deeply, or a number too long.") from error


def _table(lines: list[str]) -> Records:
    """The header is the first line that names the columns; a title may stand above it."""
    for start, line in enumerate(lines):
        for separator in ",;\t|":
            names = {name.strip().strip('"').lower() for name in line.split(separator)}
            if names.issuperset(COLUMNS):
                yield from _table_rows(lines, start, separator)
                return


def _table_rows(lines: list[str], start: int, separator: str) -> Records:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        header = next(reader)
        for cells in reader:
            place = f"line {start + reader.line_num}"
            if not "".join(cells).strip() or cells == header:
                continue
            if "".join(cells[len(header) :]).strip():
                raise InputError(f"{place}: it has more cells than the header. Mend the line.")
            yield place, tuple(zip(header, cells, strict=False))
    except csv.Error as error:
        raise InputError(f"line {start + reader.line_num}: {error}. Mend the line.") from error


def _row(place: str, fields: object) -> Row:
    with located(place):
        if not isinstance(fields, tuple):
            raise InputError(f"it is not a JSON object. {_NEEDS}.")
        values: dict[str, str] = {}
        for key, value in fields:
            name = key.strip().lower()
            if name not in (*COLUMNS, "generated") or value is None:
                continue
            if name in values:
                raise InputError(f"{name!r} is given twice. Remove one.")
            if not isinstance(value, str):
                raise InputError(
                    f"{name} is {shorten(repr(value))}, which is not text. "
                    "Put it in quotes: a number loses its leading zeros."
                )
            values[name] = value.strip()
        if missing := [name for name in COLUMNS if name not in values]:
            raise InputError(f"{missing[0]!r} is missing. {_NEEDS}.")
    return Row(place, values["input"], values["target"], values["pred"], values.get("generated"))
