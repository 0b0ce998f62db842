"""One sequence from a column: CSV with or without dates, an OEIS b-file, or one value a line."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from outrange.core.errors import InputError, shorten
from outrange.forecast.limits import check_length
from outrange.forecast.numerals import Number, is_missing, is_number
from outrange.forecast.reading.cells import Row, parse_cells, sample
from outrange.forecast.reading.columns import (
    Table,
    chosen_column,
    counts_up,
    find_table,
    only_value_column,
    time_columns,
)
from outrange.forecast.reading.hints import Hints
from outrange.forecast.reading.ordering import Order, check_gaps, order_by_date, order_by_index
from outrange.forecast.series import Series

_NUMERIC_DATE = re.compile(r"(1[5-9]|2[01])[0-9]{2}((0[1-9]|1[0-2])([0-3][0-9])?)?")


def read_table(rows: Sequence[Row], separator: str, hints: Hints, name: str, place: str) -> Series:
    warnings: list[str] = []
    table = find_table(rows, warnings)
    check_length(len(table.body))
    if _is_one_cut_column(table, separator, hints):
        joined = [Row(row.line, [separator.join(row.cells)]) for row in table.body]
        table, separator = Table([table.title] if table.title else [], joined, ["number"]), ""

    chosen = None if hints.column is None else chosen_column(table, hints.column)
    times = time_columns(table, chosen)
    if hints.date_format and not times:
        times = [next(column for column in (0, 1) if column != chosen)]
    column = only_value_column(table, times) if chosen is None else chosen
    _check_widths(table, column, separator, hints, warnings)

    rows = table.body
    order = _order(table, times, hints.date_format) if times and len(rows) > 1 else None
    if not times:
        warnings += _doubts_about_order(table)
    known = [i for i, row in enumerate(rows) if not (order and is_missing(row.cell(column)))]
    cells, places = [rows[i].cell(column) for i in known], [f"line {rows[i].line}" for i in known]
    numbers = parse_cells(cells, places, separator, hints.mark, warnings)
    series = Series(table.name(column) or name, place, tuple(numbers))
    if order and numbers:
        steps = [order.steps[i] for i in known]
        series = _spaced(series, dict(zip(steps, numbers, strict=True)), order, warnings)
    return dataclasses.replace(series, warnings=tuple(warnings))


def _doubts_about_order(table: Table) -> list[str]:
    """Without dates or an index, nothing shows that a row is missing or out of place."""
    doubts = []
    labels = sample(table.cells(0))
    if table.kinds[0] == "text" and all(re.search("[0-9]", label) for label in labels):
        doubts.append(
            f"{shorten(labels[0])!r} is not read as a date, so rows are taken as they come. "
            "If it is one, give --date-format."
        )
    holes = [a.line + 1 for a, b in pairwise(table.body) if b.line > a.line + 1]
    if 0 < 2 * len(holes) < len(table.body):  # more are the file's spacing
        doubts.append(
            f"line {holes[0]} holds no value, and is skipped. If one is missing, fill it in."
        )
    return doubts


def _is_one_cut_column(table: Table, separator: str, hints: Hints) -> bool:
    """Whether lines such as 1,5 or 1 250 are one number each."""
    rows = sample(table.body)
    if separator not in ", " or len(table.kinds) < 2 or table.header:
        return False
    if hints.column is not None and hints.column.casefold() != table.title.casefold():
        return False
    if not all(is_number(separator.join(row.cells)) or is_missing(row.cell(0)) for row in rows):
        return False
    indexed = counts_up(table.cells(0))
    if separator == " ":
        if indexed or table.title or any(len(row.cells) != 2 for row in rows):
            return not indexed
    elif hints.decimal or any(len(row.cells) != 2 for row in rows) or (table.title and not indexed):
        return True
    # Decimals would not step by one for long with fractions of several lengths.
    elif indexed and not table.title and len(rows) > 7 and len({len(r.cell(1)) for r in rows}) > 1:
        return False
    first = table.body[0]
    raise InputError(
        f"line {first.line}: {shorten(separator.join(first.cells))} may be one number or two. "
        "For one, give --decimal comma or --decimal point; for two, --column 2."
    )


def _check_widths(
    table: Table, column: int, separator: str, hints: Hints, warnings: list[str]
) -> None:
    """Extra fields may mean that columns are shifted, or that a number was cut at its comma."""
    widths = Counter(len(row.cells) for row in table.body)
    named = len(table.header) or widths.most_common(1)[0][0]
    wide = next((row for row in table.body if len(row.cells) > named), None)
    if wide is None:
        return
    cause = f"line {wide.line} has {len(wide.cells)} fields, and "
    cause += f"the header has {named} names" if table.header else f"most lines have {named}"
    if separator == " " and table.header and len(widths) == 1 and hints.column is None:
        return  # a title, or names with spaces in them
    by_number = hints.column is not None and table.named(hints.column) is None
    may_be_cut = separator == "," and not any("." in cell for cell in wide.cells[column:])
    may_be_shifted = table.kinds[0] == "text" or counts_up(table.cells(0))
    doubtful = may_be_cut or may_be_shifted or column >= named - 1
    if len(widths) > 1 or (doubtful and not by_number):
        raise InputError(f"{cause}. Name every column, and quote numbers that hold a separator.")
    first = shorten(table.body[0].cell(column))
    warnings.append(f"{cause}. Names are matched from the left, so the first value is {first}.")


def _order(table: Table, times: Sequence[int], date_format: str | None) -> Order:
    lines = [row.line for row in table.body]
    columns = [table.cells(column) for column in times]
    if times[-1] == table.named("quarter") and len(times) > 1:
        columns[-1] = [f"Q{cell.lstrip('Qq')}" for cell in columns[-1]]
    joint = " " if table.kinds[times[0]] == "date" else "-"
    texts = [joint.join(parts) for parts in zip(*columns, strict=True)]
    is_index = len(times) == 1 and table.kinds[times[0]] == "number" and not date_format
    # Without a header, only eight digits are too many for a b-file's index.
    looks_dated = all(
        _NUMERIC_DATE.fullmatch(text) and (table.header or len(text) == 8) for text in sample(texts)
    )
    if is_index and not looks_dated:
        return order_by_index(texts, lines)
    return order_by_date(texts, lines, date_format)


def _spaced(series: Series, known: dict[int, Number], order: Order, warnings: list[str]) -> Series:
    """The values in order, with None in each gap. Empty rows at either end are no gap."""
    first, last = min(known), max(known)
    kind = "date" if order.timeline else "index"
    check_gaps(len(known), last - first + 1, kind)
    timeline = order.timeline
    if first:
        warnings.append(f"the first {first} of the rows have no value, and are left out.")
    if unused := max(order.steps) - last:
        warnings.append(f"the last {unused} of the rows have no value: the forecast starts there.")
        timeline = timeline and dataclasses.replace(timeline, last=timeline.date(-unused))
    if gaps := [step for step in range(first, last) if step not in known]:
        where = timeline.label(gaps[0] - last) if timeline else f"step {gaps[0] - first + 1}"
        warnings.append(
            f"missing values or {'dates' if timeline else 'indices'} are interpolated: "
            f"{len(gaps)} of {last - first + 1}, the first at {where}."
        )
    values = tuple(known.get(step) for step in range(first, last + 1))
    return dataclasses.replace(series, values=values, timeline=timeline)
