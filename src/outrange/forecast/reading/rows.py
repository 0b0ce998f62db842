"""Reads one sequence a line: under a header of dates or of numbered names, labeled, or bare."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

from outrange.core.errors import InputError, shorten
from outrange.forecast.numerals import is_missing, is_number, parse_cells, parse_term
from outrange.forecast.reading.cells import Row, is_note, read_measurements, sample, skipped
from outrange.forecast.reading.dates import in_order, is_date, order_by_date
from outrange.forecast.reading.hints import Hints
from outrange.forecast.reading.tables import counts_up
from outrange.forecast.series import Series

_OEIS_ID = re.compile(r"(A\d{6})(?:[\s:]+(.*))?")


def wide_header(rows: Sequence[Row]) -> tuple[Row, Sequence[int], list[str]] | None:
    """The header, the columns that hold no values, and the values' dates if it has any."""
    for row, below in pairwise(rows[:21]):
        names = [re.sub(r" \[YR\d+\]$|^X(?=\d{4})", "", cell) for cell in row.cells]
        named = [column for column, name in enumerate(names) if not name or is_note(name)]
        dates = [name for name in names if name and not is_note(name)]
        are_years = all(re.fullmatch(r"(1[5-9]|20)\d\d", d) for d in dates) and counts_up(dates)
        if len(dates) > 2 and ((named and are_years) or all(map(is_date, dates))):
            return row, named, dates
        keys = [name.casefold() for name in names]
        numbers = [re.sub(r"^[^\W\d]+ ?(?=\d+$)", "", name) for name in names]
        is_numbered = len(named) > 3 and keys[1].endswith("id") and counts_up(numbers[2:])
        if is_numbered or (keys[:2] == ["label", "id"] and keys[2:] != ["value"]):
            return row, range(2), []
        texts = len(list(takewhile(is_note, below.cells)))
        if len(named) > 7 and texts and counts_up(numbers[texts:]):
            return row, range(texts), []
    return None


def read_rows(rows: Sequence[Row], separator: str, hints: Hints) -> list[Series]:
    tried = [row for row in sample(rows) if len(row.cells) > 2]
    is_labeled = 2 * sum(is_note(row.cell(0)) for row in tried) > len(tried)
    is_oeis = 2 * sum(bool(_OEIS_ID.fullmatch(row.cell(0))) for row in tried) > len(tried)
    if is_oeis:  # the A-number is the id, and the terms follow at once
        rows = list(map(_with_oeis_id_apart, rows))
    names = range(1 if is_oeis else 2 if is_labeled else 0)
    header, named, dates = wide_header(rows) or (Row(0, []), names, [])
    rows = [row for row in rows if row.line > header.line and row.cells != header.cells]
    filled = [i for i, row in enumerate(rows) if any(map(is_number, row.cells[0 in named :]))]
    if not filled:
        return []
    has_label = len(named) == 2 and not dates and (header.cell(1) or "id").lower().endswith("id")
    # Only a line of a few words is a note; a longer one is a bad sequence.
    end = max(i for i, row in enumerate(rows) if i <= filled[-1] or len(row.cells) > 3)
    is_total = end and rows[end].is_total and not (has_label and is_number(rows[end].cell(1)))
    body = rows[0 if header.line else filled[0] : end if is_total else end + 1] or rows[-1:]
    notes = [skipped(row.line, " ".join(row.cells)) for row in rows if row.line > body[-1].line]
    if has_label and not header.line and _may_lack_ids(body[0]):
        label, name = (shorten(body[0].cell(column)) for column in (0, 1))
        notes.append(
            f"lines are read as label,id,values, so {name!r} is the id of {label!r} and no value. "
            "If there are no ids, remove the labels."
        )
    order = order_by_date(dates, [header.line] * len(dates), hints) if dates else None
    is_unique = named and len({row.cell(named[0]) for row in body}) == len(body)
    ids = [1] if has_label else named[: 1 if is_unique else None]
    found: list[Series] = []
    for row in body:
        place, warnings = f"line {row.line}", [] if found else notes
        series = Series("/".join(map(row.cell, ids)) or place, place, line=row.line)
        series = replace(series, label=row.cell(0) if has_label else None)
        cells = [cell for column, cell in enumerate(row.cells) if column not in named]
        while header.line and cells and is_missing(cells[-1]):  # a shorter row's padding
            cells.pop()
        try:
            if order is None:
                read = parse_cells(cells, [], separator, hints.mark, warnings, parse_term)
                found.append(replace(series, values=tuple(read), warnings=tuple(warnings)))
            elif len(cells) > len(dates):
                raise InputError("it has more cells than the header. Quote cells with commas.")
            else:
                values = read_measurements(cells, dates, separator, hints.mark, warnings)
                found.append(in_order(series, values, order, warnings))
        except InputError as error:
            found.append(replace(series, error=str(error)))
    return found


def _with_oeis_id_apart(row: Row) -> Row:
    found = _OEIS_ID.fullmatch(row.cell(0))
    return Row(row.line, [*filter(None, found.groups()), *row.cells[1:]]) if found else row


def _may_lack_ids(row: Row) -> bool:
    from outrange.tasks.numeric.file import LABELS  # slow to load, and seldom needed

    return is_number(row.cell(1)) and row.cell(0).casefold() not in LABELS
