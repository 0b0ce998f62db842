"""Sequences that run down a table: one a column, or in a long table one for each id."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, product

import pandas as pd

from outrange.core.errors import InputError, shorten
from outrange.forecast.numerals import is_missing, is_number, parse_cells
from outrange.forecast.reading import columns
from outrange.forecast.reading.cells import Row, read_measurements, sample
from outrange.forecast.reading.columns import Table, counts_up
from outrange.forecast.reading.hints import Hints
from outrange.forecast.reading.ordering import Order, in_order, order_by_date, order_by_index
from outrange.forecast.series import Series

_NUMERIC_DATE = re.compile(r"(1[5-9]|2[01])\d\d((0[1-9]|1[0-2])([0-3]\d)?)?|\d\d?\.\d{4}")
_DAY_NAME = re.compile("dat|month|^ds|time|period|week|day")


def read_table(rows: Sequence[Row], separator: str, hints: Hints) -> list[Series]:
    table, notes = columns.find_table(rows)
    if _is_one_cut_column(table, separator, hints):
        joined = [Row(row.line, [separator.join(row.cells)]) for row in table.body]
        table, separator = Table(table.header, joined, ["number"]), ""
    elif len(table.header) == 1 < len(table.kinds):
        table = replace(table, header=[])  # it was a title

    chosen = None if hints.column is None else table.column(hints.column)
    times = columns.time_columns(table, chosen) or ([int(chosen == 0)] if hints.date_format else [])
    if hints.fills_zeros and not times:
        raise InputError("no column holds dates or an index, so none is absent. Remove --absent.")
    ids = columns.id_columns(table, times, chosen)
    wanted = columns.value_columns(table, [*times, *ids]) if chosen is None else [chosen]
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
                parse_cells(cells, places, separator, hints.mark, [])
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
