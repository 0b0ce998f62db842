"""Tells how a text's numbers are laid out, and hands it to the reader for that."""

import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from outrange.core.errors import InputError, located
from outrange.forecast.limits import MAX_LINES
from outrange.forecast.numerals import is_fraction, is_missing, is_number
from outrange.forecast.reading import cells
from outrange.forecast.reading.cells import Row, is_note
from outrange.forecast.reading.hints import Hints
from outrange.forecast.reading.lists import Line, is_json, read_list, read_records
from outrange.forecast.reading.rows import read_rows, wide_header
from outrange.forecast.reading.tables import column_kinds, read_table
from outrange.forecast.series import Series


def read_sequences(text: str, hints: Hints, name: str, place: str) -> list[Series]:
    """Reads every sequence in a text. One that has no id gets `name`."""
    texts = re.split("\r\n?|\n", text.rstrip(), maxsplit=MAX_LINES)
    with located(place):
        if len(texts) > MAX_LINES:
            raise InputError(f"it has too many lines: the limit is {MAX_LINES:,}. Split the file.")
        if not (found := _read_lines(texts, cells.content_lines(texts), hints)):
            raise InputError("it holds no numbers. Check the input.")
    return [
        replace(s, id=name if s.id == "" else s.id, place=f"{place}: {s.place}".removesuffix(": "))
        for s in found
    ]


def _read_lines(texts: list[str], lines: list[Line], hints: Hints) -> list[Series]:
    if is_json(lines):
        hints.refuse_table_options()
        return read_records(lines)
    if not any(re.search("[0-9]", line.text) for line in lines):
        return []
    layout = hints.layout or ("table" if hints.column else None)
    fractions = _lines_of_fractions(lines) if layout in (None, "list") else []
    if layout == "list" or fractions or (layout is None and _is_list(lines)):
        hints.refuse_table_options()
        listed = fractions or list(filter(_starts_with_value, lines)) or lines
        warnings = [cells.skipped(*line) for line in lines if line > listed[-1]]
        values = read_list([n for n in lines if listed[0] <= n <= listed[-1]], hints.mark, warnings)
        return [Series("", "", tuple(values), warnings=tuple(warnings))]

    separator = cells.find_separator(lines)
    grid = cells.split(texts, lines, separator)
    is_wide = layout != "table" and wide_header(grid)
    if not is_wide and (layout or ("table" if hints.date_format else _layout(grid))) == "table":
        return read_table(grid, separator, hints)
    if hints.column or not is_wide:
        hints.refuse_table_options()
    found = read_rows(grid, separator, hints)
    is_unnamed = found and found[0].id == found[0].place
    if not (layout or is_wide) and is_unnamed and found[0].label is None:
        warning = "each line is read as a sequence. If not, give --layout list or --column."
        found[0] = replace(found[0], warnings=(warning, *found[0].warnings))
    return found


def _words(line: Line) -> list[str]:
    return re.findall(r'[^\s,;|"\[\]{}()]+', line.text[:200])


def _starts_with_value(line: Line) -> bool:
    words = _words(line)
    if not words or (is_number(words[0]) and words[1:] and all(map(is_note, words[1:]))):
        return False  # as in "2024 sales"
    return is_number(words[0]) or is_missing(words[0])


def _lines_of_fractions(lines: list[Line]) -> list[Line]:
    """Find a list with fractions: along one line, carried on by commas, or one on each line."""
    if not any(is_fraction(word) for line in cells.sample(lines) for word in _words(line)):
        return []
    listed = [n for n in lines if _starts_with_value(n) or any(map(is_fraction, _words(n)[:1]))]
    words = list(map(_words, listed))
    is_one = all(len(w) == 1 for w in words) or all(n.text.endswith(",") for n in listed[:-1])
    is_dated = len(listed) > 1 and all(len(w) == 2 and not is_fraction(w[1]) for w in words)
    has_fraction = any(is_fraction(word) for some in words for word in some)
    return listed if is_one and has_fraction and not is_dated else []


def _is_list(lines: list[Line]) -> bool:
    """One line of numbers, or lines that a comma carries on, with nothing but notes around."""
    if any(line.text.count('"') % 2 for line in lines):  # a cell goes on over several lines
        return False
    others = (_words(line) for line in cells.sample(lines) if not _starts_with_value(line))
    if any(2 * sum(map(is_number, words)) > len(words) for words in others):
        return False
    listed = list(filter(_starts_with_value, lines[:99] + lines[99:][-99:]))
    if len(listed) == 1:
        # Under a header with as many names, one line is a table's only row.
        widths = [len(_words(line)) for line in lines if line.number <= listed[0].number]
        return len(lines) <= 10 and (len(widths) == 1 or widths[-2] != widths[-1] or widths[-1] > 2)
    carried = len(listed) > 1 and all(line.text.endswith(",") for line in listed[:-1])
    return carried and not listed[-1].text.endswith(",")


def _layout(grid: Sequence[Row]) -> str:
    kinds = column_kinds(grid)
    filled = [row for row in grid[:200] if any(map(is_number, row.cells[:8]))]
    if not filled or "date" in kinds:
        return "table"
    width = median(len(row.cells) for row in filled)
    above = (row for row in grid[:200] if row.line < filled[0].line)
    if any(len(row.cells) >= max(width - 1, 3) and row.cells[1:2] != [""] for row in above):
        return "table"
    return "rows" if width - (kinds[:1] == ["text"]) >= 4 else "table"
