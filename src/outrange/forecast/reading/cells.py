"""Splits text into rows of cells, and tells what each cell holds."""

import re
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple, TypeVar

from outrange.core.errors import shorten
from outrange.forecast.numerals import Number, is_missing, is_number, parse_cells, parse_number
from outrange.forecast.reading.dates import is_date
from outrange.forecast.reading.lists import Line
from outrange.readers.tables import RULED_LINE, SEPARATORS, split_line, split_rows, trimmed

Item = TypeVar("Item")
_SPREADSHEET_ERROR = r"#(?:N/A|DIV/0!|VALUE!|REF!|NUM!|NULL!|NAME\?)"
_NO_CONTENT = re.compile(rf'[\s,;|"]*$|\s*"?(?!{_SPREADSHEET_ERROR})(#|//|```|{RULED_LINE})')
_BAD_VALUE = re.compile(rf"[-+]?inf(inity)?|{_SPREADSHEET_ERROR}|[-+<]?\.?\d(?!.*\s[^\W\d]{{3}}).*")
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)
_NINES = re.compile(r"(-9{2,}|9{3,})(\.9*0*)?|-32768")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def is_total(self) -> bool:
        return any(map(_TOTAL.fullmatch, self.cells[:1] if self.cell(0) else self.cells))


def content_lines(texts: Sequence[str]) -> list[Line]:
    """Numbers the lines, and drops comments, ruled lines and empty rows."""
    return [Line(n, t.rstrip()) for n, t in enumerate(texts, 1) if not _NO_CONTENT.match(t)]


@lru_cache(maxsize=2**16)
def kind_of(cell: str) -> str:
    """Classes a cell as "empty", "number", "date" or "text"."""
    if is_missing(cell):
        return "empty"
    return "number" if is_number(cell.lstrip("< ")) else "date" if is_date(cell) else "text"


def is_note(cell: str) -> bool:
    """Words, as in a title or a header; not a value or a date, even a mistyped one."""
    return kind_of(cell) == "text" and not _BAD_VALUE.fullmatch(cell.replace("Inf", "inf"))


def sample(items: Sequence[Item]) -> Sequence[Item]:
    return items[:: len(items) // 60 + 1]


def find_separator(lines: Sequence[Line]) -> str:
    """Finds what parts the cells. A space stands for any run of white space."""
    tried = [text[:2000] for _, text in sample(lines) if re.search("[0-9]", text)]
    split = {s: [split_line(_bare(text, s), s) for text in tried] for s in SEPARATORS + " "}
    found = [s for s, rows in split.items() if 2 * sum(len(row) > 1 for row in rows) > len(rows)]
    if found != [",", " "]:
        return next((s for s in found or SEPARATORS if found or s in lines[0].text), ",")
    by_comma, by_space = (sum(map(_share_of_values, filter(None, split[s]))) for s in found)
    if any('"' in text or ", " in text for text in tried):
        return " " if by_space > 1.5 * by_comma else ","
    indexed = sum(bool(re.fullmatch(r"\s*[-+]?[0-9]+\s+[-+]?[0-9,]+", text)) for text in tried)
    return " " if by_space > by_comma or 2 * indexed > len(tried) else ","


def _share_of_values(cells: Sequence[str]) -> float:
    return sum(kind_of(cell) in ("number", "date") for cell in cells) / len(cells)


def split(texts: Sequence[str], lines: Sequence[Line], separator: str) -> list[Row]:
    """The rows that start on one of `lines`. A quoted cell may go on below."""
    starts = {line.number for line in lines}
    rows = split_rows([_bare(text, separator) for text in texts], 0, separator)
    return [Row(line, kept) for line, cells in rows if line in starts and (kept := trimmed(cells))]


def _bare(text: str, separator: str) -> str:
    if "#" in text:  # in "Order # 7,120", it is part of a cell
        text = re.sub(rf'^\s*#\s[^"]*".*"\s.*|\s#\s[^"{separator.strip(" ")}]*$', "", text)
    return re.sub("[ \t]+", " ", text.strip()) if separator == " " else text.rstrip()


def skipped(line: int, text: str) -> str:
    return f"line {line} is skipped as a note: {shorten(text)!r}."


def read_measurements(
    cells: Sequence[str], places: Sequence[str], separator: str, mark: str | None, notes: list[str]
) -> dict[int, Number]:
    """By index, the numbers beside dates, where marks such as NA, -999 and <1 have a meaning."""
    known = [index for index, cell in enumerate(cells) if not is_missing(cell)]
    bare = [cells[index].lstrip("< ") for index in known]
    at = [places[index] for index in known]
    numbers = parse_cells(bare, at, separator, mark, notes, parse_number)
    values = dict(zip(known, numbers, strict=True))
    if below := [index for index in known if cells[index].startswith("<")]:
        values |= {index: Decimal(values[index]) / 2 for index in below}
        notes.append(f"{shorten(cells[below[0]])} is read as {values[below[0]]}, half its bound.")
    codes = _missing_codes(numbers)
    notes += [f"{code} lies far from the other values, and is read as missing." for code in codes]
    return {index: value for index, value in values.items() if value not in codes}


def _missing_codes(numbers: Sequence[int | Decimal]) -> list[int | Decimal]:
    """Values such as -999, where they lie far from all others."""
    nines = {n for n in set(numbers) if -(10**10) < n < 10**10 and _NINES.fullmatch(str(n))}
    others = [number for number in numbers if number not in nines]
    if not nines or len(others) < max(3, len(nines) + 1):
        return []
    low, high = min(others), max(others)
    floor = max(-998 if low >= 0 else 3 * low, min(2 * low - high, 3 * low, 0))
    return sorted(n for n in nines if not floor <= n <= 5 * max(high, -low))
