"""Finds the input, the target and the prediction in each row of a user's table."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from outrange.core.errors import InputError, located, shorten
from outrange.readers.tables import Row, read_rows

MAX_BYTES = 512 * 2**20
# Each column's own name comes first, and wins over the others.
_NAMES = {
    "input": ("input", "inputs", "prompt", "question", "source"),
    "target": ("target", "targets", "label", "labels", "reference", "gold", "expected"),
    "pred": (
        *("pred", "preds", "prediction", "predictions", "predicted", "response", "completion"),
        *("reply", "generation", "generated_text", "model_output", "output", "outputs"),
    ),
}
_COLUMNS = frozenset(name for names in _NAMES.values() for name in names) | {"generated"}
# Rows that differ in one of these are separate sets of answers.
_SOURCES = ("filter", "model", "model_name", "checkpoint")
_NEEDS = "Each row needs input, target and pred"


@dataclass(frozen=True, slots=True)
class PredictionRow:
    place: str
    input: str
    target: str
    pred: str
    generated: str | None
    is_from_harness: bool


def read_predictions(path: Path) -> tuple[list[PredictionRow], list[str]]:
    """The rows, and a note for each column that goes by another name."""
    rows: list[PredictionRow] = []
    taken: dict[str, str] = {}
    sources: dict[tuple[str, str], str] = {}
    for row in read_rows(path, _COLUMNS, MAX_BYTES):
        with located(f"{path}: {row.place}"):
            rows.append(_read_row(row, taken))
            _check_one_source(row, rows[-1].input, sources)
    with located(path):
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
    """`sources` holds, by column and input, the value of the first row with that input."""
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
    """The first row settles which columns are `taken`, so no other fills a gap in one."""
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
    if isinstance(given, list):
        given = " ".join(map(_text, given))
    generated = _text(cells["generated"]) if "generated" in cells else None
    return PredictionRow(
        row.place, _text(given), _text(target), _text(pred), generated, is_from_harness
    )


def _column_for(role: str, cells: Mapping[str, Any]) -> str:
    if role in cells:
        return role
    found = [name for name in _NAMES[role] if name in cells]
    if len(found) > 1:
        raise InputError(f"{found[0]!r} and {found[1]!r} could both be {role}. Rename one to that.")
    if not found and role == "pred" and "generated" in cells:
        return "generated"
    return found[0] if found else role


def _text(cell: Any) -> str:
    return cell.strip() if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)
