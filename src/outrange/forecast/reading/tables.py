"""Reads sequences that run down a table: one a column, or in a long table one for each id."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product

import pandas as pd

from outrange.core.errors import InputError, shorten, unknown
from outrange.forecast.limits import check_length
from outrange.forecast.numerals import is_missing, is_number, parse_cells, parse_number
from outrange.forecast.reading.cells import (
    Row,
    is_note,
    kind_of,
    read_measurements,
    sample,
    skipped,
)
from outrange.forecast.reading.dates import Order, in_order, order_by_date, order_by_index
from outrange.forecast.reading.hints import Hints
from outrange.forecast.series import Series

_TIME_NAME = re.compile(r"(date ?)?time( ?stamp| period)?|date|datum|year|month|day|period|ds|week")
_INDEX_NAME = re.compile(r"[nikt]?|index|step|epoch|no|row")
_ID_NAME = re.compile(r"(.* )?id|series|ticker|symbol|sku")
_CYCLES = ("month", "day", "week")
_DATE_PARTS = [("year", "month", "day"), ("year", "mo", "dy"), ("year", "month")]
_DATE_PARTS += [("year", "quarter"), ("year", "week")]

_NUMERIC_DATE = re.compile(r"(1[5-9]|2[01])\d\d((0[1-9]|1[0-2])([0-3]\d)?)?|\d\d?\.\d{4}")
_DAY_NAME = re.compile("dat|month|^ds|time|period|week|day")


@dataclass(frozen=True)
class Table:
    header: list[str]
    body: Sequence[Row]
    kinds: list[str]

    def name(self, column: int) -> str:
        return " ".join(Row(0, self.header).cell(column).split())

    def key(self, column: int) -> str:
        return _folded(self.name(column))

    def cells(self, column: int) -> list[str]:
        return [row.cell(column) for row in self.body]

    def column(self, wanted: str) -> int:
        """By name, or else by number from 1."""
        found = [c for c in range(len(self.header)) if self.key(c) == _folded(wanted)]
        if len(found) > 1:
            raise InputError(f"two columns are named {wanted!r}. Give --column a number, from 1.")
        if found or (re.fullmatch("[0-9]{1,6}", wanted) and 1 <= int(wanted) <= len(self.kinds)):
            return found[0] if found else int(wanted) - 1
        if self.header:
            raise InputError(unknown("column", wanted, filter(None, self.header)))
        raise InputError(f"there is no header. Give --column a number from 1 to {len(self.kinds)}.")


def _folded(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def column_kinds(rows: Sequence[Row]) -> list[str]:
    tried = [list(map(kind_of, row.cells)) for row in sample(rows)]
    tried = [kinds for kinds in tried if "number" in kinds]
    found = []
    for column in range(max(map(len, tried), default=0)):
        counts = Counter(kinds[column] for kinds in tried if column < len(kinds))
        counts["date"] *= 2  # a dated table counts for more than another below it
        known = [kind for kind in ("date", "number", "text") if counts[kind]]
        found.append(max(known, key=counts.__getitem__, default="empty"))
    return found


def _find_table(rows: Sequence[Row]) -> tuple[Table, list[str]]:
    """Finds a table's header and body among titles, notes and totals, and says what it skips."""
    kinds = column_kinds(rows)
    if len(kinds) == 1:
        check_length(len(rows) - 1)  # before any work on each row
    keys = [c for kind in ("date", "number") for c, found in enumerate(kinds) if found == kind]
    if not keys:
        raise InputError("it holds no column of numbers. Check the file.")
    labels = Counter(row.cell(0) for row in rows if row.cell(0))

    def is_data(row: Row) -> bool:
        if is_note(row.cell(keys[0])) or (row.is_total and labels[row.cell(0)] < 3):
            return False
        return bool(row.cell(keys[0])) or any(is_number(row.cell(key)) for key in keys)

    # A new header starts another table, if it follows an empty line or only a few details.
    starts, seen = [0], {tuple(rows[0].cells)}
    for place, (above, row) in enumerate(pairwise(rows), 1):
        is_apart = row.line > above.line + 1 or place < min(8, len(rows) // 2)
        if is_apart and len(row.cells) > 1 and all(map(is_note, filter(None, row.cells))):
            starts += [place] * (tuple(row.cells) not in seen)
            seen.add(tuple(row.cells))
    spans = pairwise([*starts, len(rows)])
    tables = [[place for place in range(*span) if is_data(rows[place])] for span in spans]
    most = max(map(len, tables))
    data = next(places for places in tables if 2 * len(places) >= most) or [0]
    begin = max((places[-1] + 1 for places in tables if places and places[0] < data[0]), default=0)

    # The header has the most names, and they hold no numbers. A row of units may follow it.
    def likeness(row: Row) -> tuple[int, bool]:
        names = sum(is_note(row.cell(c)) and row.cell(c)[0] not in "([" for c in range(len(kinds)))
        return min(names, len(set(row.cells))), not any(map(is_number, " ".join(row.cells).split()))

    header = max(reversed(rows[begin : data[0]]), key=likeness, default=Row(0, []))
    lost = [row for row in rows[: data[0]] if row.line > header.line or row.line < begin > 8]
    lost = [*lost[:3], *rows[data[-1] + 1 :][:3]]
    warnings = [skipped(row.line, " ".join(row.cells)) for row in lost]
    if (below := len(rows) - data[-1] - 4) > 0:
        warnings.append(f"so are the {below} lines below it.")
    body = [row for row in rows[data[0] : data[-1] + 1] if row.cells != header.cells]
    return Table(header.cells, body, kinds + ["empty"] * (len(header.cells) - len(kinds))), warnings


def counts_up(cells: Sequence[str]) -> bool:
    """Integers that step by one, but for a few gaps or repeats. Years may come in any order."""
    numbers = [int(cell) for cell in cells if re.fullmatch("-?[0-9]{1,18}", cell)]
    if all(1500 <= number < 2100 for number in numbers):
        numbers = sorted(set(numbers))
    steps = [b - a for a, b in pairwise(numbers)]
    return bool(steps) and min(steps) >= 0 and steps.count(1) >= 0.7 * (len(cells) - 1)


def _time_columns(table: Table, chosen: int | None) -> list[int]:
    """One column of dates or an index; or a year's with a month's and a day's; or none."""
    free = [column for column in range(len(table.kinds)) if column != chosen]
    named = {table.key(column): column for column in reversed(free)}
    if dated := [column for column in free if table.kinds[column] == "date"]:
        # Beside the dates that vary, there may be that of the last update.
        date = max(dated, key=lambda column: len(set(table.cells(column))))
        clocks = [c for c in free if re.match(r"\d\d?:\d\d", table.body[0].cell(c))]
        return [date, *(c for c in clocks[:1] if table.key(c) in ("time", "hour"))]
    if parts := next((names for names in _DATE_PARTS if set(names) <= set(named)), None):
        return [named[name] for name in parts]
    numeric = [column for column in free if table.kinds[column] == "number"]
    for column in numeric if len(table.kinds) > 1 else []:
        name, cells = table.key(column), table.cells(column)
        months = [re.fullmatch(r"(0?[1-9]|1[0-2])\.(19|20)\d\d", cell) for cell in cells]
        if all(months) and len({month and month[1] for month in months}) > 2:
            return [column]
        is_named = _TIME_NAME.fullmatch(name) or (column == 0 and _INDEX_NAME.fullmatch(name))
        are_whole = all(re.fullmatch(r"-?\d+|\d{5}\.\d+", cell) for cell in sample(cells))
        if table.header and is_named and are_whole:
            # Months that come round again, or days of the week, are labels and not an order.
            recur = len(set(cells)) < 0.7 * len(cells) and max(map(len, cells)) < 3
            if recur and name in _CYCLES and not any(map(_ID_NAME.fullmatch, named)):
                return []
            if name or not set(named) & {"year", "date", "ds"}:  # unnamed, it may number the rows
                return [column]
    first = table.cells(0)
    others = chosen is not None or len(numeric) > 1 or "empty" in table.kinds[: len(table.header)]
    # Under another name, a rising column with repeats is only more data.
    is_index = counts_up(first) and not (table.header and len(set(first)) < len(first))
    return [0] if others and 0 in numeric and is_index else []


def _id_columns(table: Table, times: Sequence[int], chosen: int | None) -> list[int]:
    """In a long table, the columns that tell its series apart."""
    free = [c for c in range(len(table.kinds)) if c not in times and c != chosen]
    numeric = [column for column in free if table.kinds[column] == "number"]

    def distinct(*columns: int) -> int:
        return len(set(zip(*map(table.cells, columns), strict=True)))

    rows, dates = len(table.body), distinct(*times) if times else 0
    ids = [c for c in free if _ID_NAME.fullmatch(table.key(c)) and 1 < distinct(c) <= rows / 2]
    while times and (known := distinct(*times, *ids)) < 0.9 * rows:
        # A number names a series only if it comes with most of the dates.
        able = [c for c in free if table.kinds[c] == "text" and distinct(*ids, c) <= rows / 2]
        codes = numeric[:-1] if chosen is None else numeric
        able += [c for c in codes if 2 * distinct(*times, c) > dates * distinct(c)]
        best = max(able, key=lambda column: distinct(*times, *ids, column), default=None)
        if best is None or distinct(*times, *ids, best) < 1.1 * known:
            break
        ids.append(best)
    return sorted(ids)


def _value_columns(table: Table, taken: Sequence[int]) -> list[int]:
    numeric = [c for c, kind in enumerate(table.kinds) if kind == "number" and c not in taken]
    labels = re.compile(f"{_TIME_NAME.pattern}|{_ID_NAME.pattern}|index|")
    return [c for c in numeric if not (table.header and labels.fullmatch(table.key(c)))] or numeric


def read_table(rows: Sequence[Row], separator: str, hints: Hints) -> list[Series]:
    table, notes = _find_table(rows)
    if _is_one_cut_column(table, separator, hints):
        joined = [Row(row.line, [separator.join(row.cells)]) for row in table.body]
        table, separator = Table(table.header, joined, ["number"]), ""
    elif len(table.header) == 1 < len(table.kinds):
        table = replace(table, header=[])  # it was a title

    chosen = None if hints.column is None else table.column(hints.column)
    times = _time_columns(table, chosen) or ([int(chosen == 0)] if hints.date_format else [])
    if hints.fills_zeros and not times:
        raise InputError("no column holds dates or an index, so none is absent. Remove --absent.")
    ids = _id_columns(table, times, chosen)
    wanted = _value_columns(table, [*times, *ids]) if chosen is None else [chosen]
    if not wanted:
        raise InputError("it holds dates or an index, but no values beside them. Check the file.")
    notes += _check_widths(table, wanted[-1], separator, hints)
    if len(wanted) > 1 and not (times and table.header):
        names = ", ".join(shorten(table.name(column)) or str(column + 1) for column in wanted[:12])
        mend = "Choose one with --column, or give --layout list or --layout rows."
        raise InputError(f"several columns hold numbers: {names}. {mend}")

    groups = defaultdict(list)
    for row in table.body:
        groups[tuple(map(row.cell, ids))].append(row)
    orders: dict[tuple[str, ...], Order] = {}  # series mostly share their dates
    whole = _order_of_all(table, times, hints) if hints.fills_zeros and ids and times else None
    found: list[Series] = []
    for key, column in product(groups, wanted):
        part, warnings = replace(table, body=groups[key]), [] if found else notes
        title = "/".join([*key, table.name(column)] if len(wanted) > 1 or not key else key)
        series = Series(title, shorten(title) if ids or wanted[1:] else "")
        cells, places = part.cells(column), [f"line {row.line}" for row in part.body]
        texts = _times_of(part, times)
        try:
            if not times:  # nothing says where a value is missing, so none may be
                warnings += [] if ids else _doubts_about_order(part)
                parse_cells(cells, places, separator, hints.mark, [], parse_number)
            values = read_measurements(cells, places, separator, hints.mark, warnings)
            if texts not in orders:
                orders[texts] = (
                    _part_of(*whole, part, texts) if whole else _order(part, times, hints)
                )
            found.append(in_order(series, values, orders[texts], warnings))
        except InputError as error:
            if len(groups) == len(wanted) == 1:
                raise
            found.append(replace(series, error=str(error)))
    return found


def _doubts_about_order(table: Table) -> list[str]:
    """Without dates or an index, nothing shows that a row is missing or out of place."""
    doubts, labels = [], sample(table.cells(0))
    if table.kinds[0] == "text" and all(re.search("[0-9]", label) for label in labels):
        doubt = f"{shorten(labels[0])!r} is not read as a date, so rows are taken as they come"
        doubts.append(f"{doubt}. If it is one, give --date-format.")
    holes = [a.line + 1 for a, b in pairwise(table.body) if b.line > a.line + 1]
    if 0 < 2 * len(holes) < len(table.body):  # more are the file's spacing
        doubts.append(f"line {holes[0]} holds no value. If one is missing, fill it in.")
    return doubts


def _is_one_cut_column(table: Table, separator: str, hints: Hints) -> bool:
    """Whether lines such as 1,5 or 1 250 are one number each."""
    rows = sample(table.body)
    if separator not in ", " or len(table.kinds) < 2 or len(table.header) > 1:
        return False
    if hints.column is not None and hints.column.casefold() != table.name(0).casefold():
        return False
    if not all(is_number(separator.join(row.cells)) or is_missing(row.cell(0)) for row in rows):
        return False
    indexed = counts_up(table.cells(0))
    if hints.decimal or any(len(row.cells) != 2 for row in rows) or (table.header and not indexed):
        return True
    if separator == " " and any(re.match(r"0\d\d", row.cell(1)) for row in rows):
        return True
    # Decimals would not step by one for long with fractions of several lengths.
    if indexed and not table.header and len(rows) > 7 and len({len(r.cell(1)) for r in rows}) > 1:
        return False
    raise InputError(
        f"line {rows[0].line}: {shorten(separator.join(rows[0].cells))} may be one number or two. "
        "For one, give --decimal comma or --decimal point; for two, --column 2."
    )


def _check_widths(table: Table, column: int, separator: str, hints: Hints) -> list[str]:
    """Extra fields may mean that columns are shifted, or that a number was cut at its comma."""
    widths = Counter(len(row.cells) for row in table.body)
    named = len(table.header) or widths.most_common(1)[0][0]
    wide = next((row for row in table.body if len(row.cells) > named), None)
    if wide is None or (separator == " " and len(widths) == 1 and hints.column is None):
        return []  # with spaces, the header may be a title
    cause = f"line {wide.line} has {len(wide.cells)} fields, and "
    cause += f"the header has {named} names" if table.header else f"most lines have {named}"
    may_be_cut = separator == "," and not any("." in cell for cell in wide.cells[column:])
    may_be_shifted = table.kinds[0] == "text" or counts_up(table.cells(0))
    doubtful = may_be_cut or may_be_shifted or column >= named - 1
    if len(widths) > 1 or (doubtful and hints.column != str(column + 1)):
        raise InputError(f"{cause}. Name every column, and quote numbers that hold a separator.")
    first = shorten(table.body[0].cell(column))
    return [f"{cause}. Names are matched from the left, so the first value is {first}."]


def _times_of(table: Table, times: Sequence[int]) -> tuple[str, ...]:
    return tuple(" ".join(map(row.cell, times)) for row in table.body)


def _order_of_all(table: Table, times: list[int], hints: Hints) -> tuple[Order, dict[str, int]]:
    """The order of all series' dates, and each one's step.

    Where zeros are left out, one series' dates show neither its calendar nor where it ends.
    """
    rows = dict(zip(_times_of(table, times), table.body, strict=True))
    order = _order(replace(table, body=list(rows.values())), times, hints)
    return order, dict(zip(rows, order.steps, strict=True))


def _part_of(order: Order, steps: dict[str, int], part: Table, texts: Sequence[str]) -> Order:
    lines: dict[str, int] = {}
    for text, row in zip(texts, part.body, strict=True):
        if (first := lines.setdefault(text, row.line)) != row.line:
            cause = f"line {row.line}: {shorten(text)} is repeated from line {first}"
            raise InputError(f"{cause}. Keep one row of the two.")
    return order._replace(steps=[steps[text] for text in texts])


def _order(table: Table, times: list[int], hints: Hints) -> Order:
    texts: Sequence[str] = _times_of(table, times)
    date_format = hints.date_format
    if not times or len(texts) < 2:
        return Order(list(range(len(texts))))
    lines, name = [row.line for row in table.body], table.key(times[-1])
    if name in ("quarter", "week") and not date_format:
        texts = [re.sub(r"^(\d{4})\W?(\d\d?)$", rf"\1 {name[0]}\2", text) for text in texts]
    if _DAY_NAME.search(name) and all(re.fullmatch(r"[2-6]\d{4}(\.\d+)?", t) for t in texts):
        serial = pd.to_datetime(list(map(float, texts)), unit="D", origin="1899-12-30")
        texts = list(serial.round("s").astype(str))
    # Without a header, a year could be a b-file's index.
    dated = (_NUMERIC_DATE.fullmatch(t) and (table.header or len(t) > 5) for t in sample(texts))
    if date_format or not is_number(texts[len(texts) // 2]) or all(dated):
        return order_by_date(texts, lines, hints)
    return order_by_index(texts, lines, hints)
