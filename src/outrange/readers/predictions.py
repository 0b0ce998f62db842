"""Reads a user's table of predictions: its columns, and signs that a spreadsheet changed them."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from outrange.core.errors import InputError, located, shorten
from outrange.readers.nested import reply_in, text_columns, turns_of
from outrange.readers.tables import JSON, Row, given_rows, read_rows

MAX_BYTES = 512 * 2**20
# Each column's own name comes first, and wins over the others.
_NAMES = {
    "input": ("input", "inputs", "prompt", "question", "source"),
    "target": ("target", "targets", "label", "labels", "reference", "gold", "expected"),
    "pred": (
        *("pred", "preds", "prediction", "predictions", "predicted", "response", "completion"),
        *("reply", "generation", "generated_text", "model_output", "output", "outputs"),
        "predict",
    ),
}
_COLUMNS = frozenset(name for names in _NAMES.values() for name in names) | {"generated"}
# Rows that differ in one of these are separate sets of answers.
_SOURCES = ("filter", "model", "model_name", "checkpoint")
_NEEDS = "Each row needs input, target and pred"

SAVE_AS_TEXT = "Save it again with every column as text (in pandas: dtype=str)"
_NUMERAL = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?([eE][-+][0-9]+)?")
_LEADING = re.compile(r"0[0-9]|\+[0-9]")
_ROUNDED = re.compile(r"[0-9]{15}0+")  # a spreadsheet keeps 15 digits
_FEWEST = 3
LOST_IN_NUMBERS = "leading zeros, a plus sign and digits past the 15th"


_Column = Sequence[tuple[str, str, str]]
"""Each row's place, its prediction as written, and its target."""


@dataclass(frozen=True, slots=True)
class PredictionRow:
    """One row of predictions, as it is written, and its place in the file."""

    place: str
    input: str
    target: str
    pred: str
    generated: str | None
    is_from_harness: bool


def name_of(table: object) -> str:
    """Name a table of predictions for a message."""
    return str(table) if isinstance(table, str | PathLike) else "the table"


def read_predictions(
    table: str | PathLike[str] | Iterable[Any],
) -> tuple[list[PredictionRow], list[str]]:
    """Read a file, a list of dicts or a DataFrame, and note each column with another name."""
    rows: list[PredictionRow] = []
    taken: dict[str, str] = {}
    sources: dict[tuple[str, str], str] = {}
    name = name_of(table)
    if isinstance(table, str | PathLike):
        found = read_rows(Path(table), _COLUMNS, MAX_BYTES)
    else:
        found = given_rows(table, _COLUMNS)
    for row in found:
        with located(f"{name}: {row.place}"):
            rows.append(_read_row(row, taken))
            _check_one_source(row, rows[-1].input, sources)
    with located(name):
        if not any(row.pred for row in rows):
            raise InputError(
                f"it holds no predictions. {_NEEDS}, "
                "as JSON Lines or under a header that names all three."
            )
        if taken["pred"] in ("output", "outputs") and all(r.pred == r.target for r in rows):
            raise InputError(
                f"the column {taken['pred']!r} equals the target in every row, so it may be a "
                "copy of it. If it does hold the predictions, rename it to pred."
            )
    if not any(row.generated for row in rows):  # a CSV file has no other way to say null
        rows = [replace(row, generated=None) for row in rows]
    return rows, list(_notes(taken, rows))


def _check_one_source(row: Row, given: str, sources: dict[tuple[str, str], str]) -> None:
    """Refuse an input that two models or checkpoints have answered.

    `sources` holds, by column and input, the value of the first row with that input.
    """
    for column in filter(row.cells.__contains__, _SOURCES):
        own = _text(row.cells[column])
        if (first := sources.setdefault((column, given), own)) != own:
            raise InputError(
                f"this input is answered twice, where {column!r} is {shorten(first)!r} and where "
                f"it is {shorten(own)!r}. Their scores cannot be pooled: keep the rows of one."
            )


def _notes(taken: Mapping[str, str], rows: Sequence[PredictionRow]) -> Iterator[str]:
    if any(row.is_from_harness for row in rows):
        yield "The rows were read as lm-evaluation-harness's samples."
    yield from (
        f"The column {name!r} was read as {role}." for role, name in taken.items() if name != role
    )


def _read_row(row: Row, taken: dict[str, str]) -> PredictionRow:
    """Read a row. The first settles which columns are `taken`, so no other fills a gap."""
    cells = row.cells
    is_from_harness = isinstance(cells.get("doc"), tuple) and "filtered_resps" in cells
    if is_from_harness:
        reply = cells["filtered_resps"]
        while isinstance(reply, list) and len(reply) == 1:
            reply = reply[0]
        cells = {**dict(cells["doc"]), "pred": reply, "generated": reply}
    taken.update({role: _column_for(role, cells) for role in _NAMES if role not in taken})
    if missing := [name for name in taken.values() if name not in cells]:
        present = shorten(", ".join(map(repr, filter(None, cells))), 120) or "nothing"
        raise InputError(f"{missing[0]!r} is missing: the row has {present}. {_NEEDS}.")
    given, target, pred = (cells[name] for name in taken.values())
    if asked := [turn.text for turn in turns_of(given) if turn.role == "user"]:
        given = asked[-1]
    elif isinstance(given, list):
        given = " ".join(map(_text, given))
    generated = _answer(cells["generated"], "generated") if "generated" in cells else None
    target, pred = _answer(target, taken["target"]), _answer(pred, taken["pred"])
    return PredictionRow(row.place, _text(given), target, pred, generated, is_from_harness)


def _answer(cell: Any, column: str) -> str:
    """Give a cell's text. That of a server's whole reply is what the model wrote."""
    if isinstance(cell, str):
        if cell.startswith("{") and '"choices"' in cell:  # a reply, as a CSV file holds it
            with suppress(json.JSONDecodeError, RecursionError):
                return _answer(JSON.decode(cell), column)
        return cell.strip()
    if (reply := reply_in(cell)) is not None:
        return reply.strip()
    if isinstance(cell, tuple):
        inner = shorten(", ".join(text_columns([(column, cell)])), 200) or "no text"
        raise InputError(
            f"{column!r} is an object with no model's reply in it: it holds {inner}. "
            "Put the answer's text there, or remove the row if its request failed."
        )
    return _text(cell)


def _column_for(role: str, cells: Mapping[str, Any]) -> str:
    if role in cells:
        return role
    found = [name for name in _NAMES[role] if name in cells]
    if len(found) > 1:
        raise InputError(f"{found[0]!r} and {found[1]!r} could both be {role}. Rename one to that.")
    if not found and role == "pred" and "generated" in cells:
        return "generated"
    if not found and role == "input" and "messages" in cells:
        return "messages"
    return found[0] if found else role


def _text(cell: Any) -> str:
    return cell.strip() if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)


def is_same_number(written: str, right: str) -> bool:
    """Compare numbers as far as a spreadsheet shows them: 1.23457E+11 has six digits."""
    if not (_NUMERAL.fullmatch(written) and _NUMERAL.fullmatch(right)):
        return False
    tolerance = 1e-2 if "e" in written.lower() else 1e-14
    is_close = abs(float(written) - float(right)) < tolerance * abs(float(right))
    return is_close or written.lstrip("+0") == right.lstrip("+0")


def check_not_saved_as_numbers(column: _Column) -> None:
    """Refuse predictions that were saved as numbers, as a spreadsheet or pandas does unasked.

    A model can drop a zero too, so the whole column must show the loss.
    """
    rows = [row for row in column if _NUMERAL.fullmatch(row[1])]
    if damaged := _without_leading_signs(rows) or _rounded(rows):
        place, cell, right = damaged[0]
        raise InputError(
            f"{place}: the prediction is {shorten(cell, 24)!r} where the target is "
            f"{shorten(right, 24)!r}. The column seems to have been saved as numbers, which lose "
            f"{LOST_IN_NUMBERS}. {SAVE_AS_TEXT}. If the model did answer so, add --force."
        )


def _without_leading_signs(rows: _Column) -> _Column:
    if any(_LEADING.match(cell) for _, cell, _ in rows):
        return []
    led = [row for row in rows if _LEADING.match(row[2])]
    if same := [row for row in led if is_same_number(*row[1:])]:
        return same
    short = [row for row in led if len(row[1]) < len(row[2])]
    whole = sum(len(cell) == len(right) for _, cell, right in rows)
    only_these = 2 * len(short) > len(led) and 2 * whole >= len(rows) - len(led)
    return short if len(short) >= _FEWEST and only_these else []


def _rounded(rows: _Column) -> _Column:
    long = [row for row in rows if len(row[1]) > 17 and not _ROUNDED.fullmatch(row[2])]
    return long if len(long) >= _FEWEST and all(_ROUNDED.fullmatch(row[1]) for row in long) else []
