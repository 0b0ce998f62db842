"""Finds a table's body and header, and which columns hold the dates and the values."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from outrange.core.errors import InputError, shorten, unknown
from outrange.forecast.numerals import is_missing, is_number
from outrange.forecast.reading.cells import Row, is_note, is_total, sample, skipped
from outrange.forecast.reading.dates import is_date

_TIME_NAMES = {"date", "time", "year", "month", "day", "period", "ds", "datetime", "timestamp"}
_INDEX_NAMES = {"", "n", "i", "k", "t", "index", "step", "week", "epoch", "no", "row"}


@dataclass(frozen=True)
class Table:
    header: list[str]
    body: list[Row]
    kinds: list[str]
    """For each column: date, number, text or empty."""
    title: str = ""
    """A lone cell above several columns."""

    def name(self, column: int) -> str:
        return self.header[column] if column < len(self.header) else ""

    def named(self, name: str) -> int | None:
        names = [_folded(cell) for cell in self.header]
        return names.index(_folded(name)) if _folded(name) in names else None

    def cells(self, column: int) -> list[str]:
        return [row.cell(column) for row in self.body]


def _folded(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def find_table(rows: Sequence[Row], warnings: list[str]) -> Table:
    kinds = column_kinds(rows)
    keys = [c for kind in ("date", "number") for c, found in enumerate(kinds) if found == kind]
    if not keys:
        raise InputError("it holds no column of numbers. Check the file.")

    def is_data(row: Row) -> bool:
        if is_total(row) or is_note(row.cell(keys[0])):
            return False
        return bool(row.cell(keys[0])) or any(is_number(row.cell(key)) for key in keys)

    places = range(len(rows))
    first = next((place for place in places if is_data(rows[place])), 0)
    last = next((place for place in reversed(places) if is_data(rows[place])), len(rows) - 1)
    # A title may hold a date or a number, as in "Exported,2024-05-01", and then a header follows.
    for place in range(first + 1, min(first + 8, last // 2)):
        if len(kinds) > 1 and all(is_note(rows[place].cell(key)) for key in keys):
            above = rows[first:place]
            if not any(_fits(row, kinds) for row in above):
                first = next(later for later in places[place:] if is_data(rows[later]))
    header = max(reversed(rows[:first]), key=lambda row: _likeness(row, len(kinds)), default=None)
    title = ""
    if header and len(kinds) > 1 and len(header.cells) == 1:
        title, header = header.cells[0], None
    names = header.cells if header else []
    notes = [row for row in rows[:first] if header and row.line > header.line]
    warnings += [skipped(row.line, " ".join(row.cells)) for row in [*notes, *rows[last + 1 :]]]
    body = [row for row in rows[first : last + 1] if row.cells != names]
    return Table(names, body, kinds, title)


def _likeness(row: Row, width: int) -> tuple[int, bool]:
    """How much a row looks like a header: it has names, and they hold no numbers."""
    names = sum(not cell or is_note(cell) for cell in row.cells[:width])
    return names, not any(map(is_number, " ".join(row.cells).split()))


def _fits(row: Row, kinds: list[str]) -> bool:
    return all(_kind(row.cell(column)) in (kind, "empty") for column, kind in enumerate(kinds))


def _kind(cell: str) -> str:
    if is_missing(cell):
        return "empty"
    return "date" if is_date(cell) else "number" if is_number(cell) else "text"


def column_kinds(rows: Sequence[Row]) -> list[str]:
    tried = [[_kind(cell) for cell in row.cells[:500]] for row in sample(rows)]
    tried = [kinds for kinds in tried if "number" in kinds]
    found = []
    for column in range(max(map(len, tried), default=0)):
        counts = Counter(kinds[column] for kinds in tried if column < len(kinds))
        known = [kind for kind in ("date", "number", "text") if counts[kind]]
        found.append(max(known, key=counts.__getitem__, default="empty"))
    return found


def counts_up(cells: Sequence[str]) -> bool:
    """Integers that step by one, but for a few gaps or repeats."""
    numbers = [int(cell) for cell in cells if re.fullmatch("-?[0-9]{1,18}", cell)]
    steps = [b - a for a, b in pairwise(numbers)]
    return bool(steps) and min(steps) >= 0 and steps.count(1) >= 0.7 * (len(cells) - 1)


def _are_years(cells: Sequence[str]) -> bool:
    """In any order, since many a table puts the latest first."""
    years = sorted({cell for cell in cells if re.fullmatch("(1[5-9]|20)[0-9]{2}", cell)})
    return len(years) == len(cells) and counts_up(years)


def time_columns(table: Table, chosen: int | None) -> list[int]:
    """One column of dates or an index; or a year's with a month's and a day's; or none."""
    free = [column for column in range(len(table.kinds)) if column != chosen]
    if dated := [column for column in free if table.kinds[column] == "date"]:
        clock = table.named("time")
        has_clock = clock in free and clock is not None and table.kinds[clock] == "text"
        return [dated[0], clock] if has_clock and clock is not None else dated[:1]
    if len(table.kinds) == 1:
        return []
    parts = [table.named(name) for name in ("year", "month", "day")]
    if (quarter := table.named("quarter")) is not None:
        parts = [parts[0], quarter]
    if parts[0] in free and parts[1] in free:
        return [part for part in parts if part is not None and part in free]
    numeric = [column for column in free if table.kinds[column] == "number"]
    for column in numeric if table.header else []:
        name, cells = _folded(table.name(column)), table.cells(column)
        whole = all(cell.lstrip("-").isdecimal() for cell in sample(cells))
        if name in _TIME_NAMES | _INDEX_NAMES and whole and (column == 0 or name in _TIME_NAMES):
            # Months that come round again, or days of the week, are labels and not an order.
            cyclic = name in ("month", "day", "week") and len(set(cells)) < 0.7 * len(cells)
            return [] if cyclic else [column]
    others = chosen is not None or len(numeric) > 1
    first = table.cells(0)
    # Under another name, a rising column with repeats is only more data.
    is_index = counts_up(first) and not (table.header and len(set(first)) < len(first))
    is_index = is_index or _are_years(first)
    return [0] if others and 0 in numeric and is_index else []


def chosen_column(table: Table, wanted: str) -> int:
    """By name, or else by number from 1."""
    column = table.named(wanted)
    if column is not None:
        if sum(_folded(name) == _folded(wanted) for name in table.header) > 1:
            raise InputError(f"two columns are named {wanted!r}. Give --column a number, from 1.")
        return column
    if re.fullmatch("[0-9]{1,6}", wanted) and 1 <= int(wanted) <= len(table.kinds):
        return int(wanted) - 1
    if table.header:
        raise InputError(unknown("column", wanted, filter(None, table.header)))
    raise InputError(f"there is no header. Give --column a number from 1 to {len(table.kinds)}.")


def only_value_column(table: Table, times: Sequence[int]) -> int:
    numeric = [c for c, kind in enumerate(table.kinds) if kind == "number" and c not in times]
    named = [
        column
        for column in numeric
        if not table.header or _folded(table.name(column)) not in _TIME_NAMES | {"", "index", "id"}
    ]
    if len(found := named or numeric) == 1:
        return found[0]
    if not found:
        raise InputError("it holds no column of values beside the dates. Check the file.")
    names = ", ".join(shorten(table.name(column)) or str(column + 1) for column in found[:12])
    other = "" if table.header else " If it is no table, give --layout list or --layout rows."
    raise InputError(f"several columns hold numbers: {names}. Choose one with --column.{other}")
