"""The reader of users' tables: JSON Lines, JSON, CSV, TSV, workbooks, Parquet and SCAN's lines.

A file may be compressed. Cells stay text, since a number would lose its leading zeros. Rows are
parsed by csv, json and pyarrow, because pandas cannot say on which line a row stood.
"""

import csv
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from math import isnan
from pathlib import Path
from typing import Any, NamedTuple

from outrange.core.errors import InputError, first_line, located
from outrange.readers.lines import pattern_records
from outrange.readers.nested import CHAT_COLUMNS
from outrange.readers.text import check_size, decode, read_bytes, split_lines

SEPARATORS = "\t;|,"
MAX_TITLE_LINES = 1000
SAMPLED_LINES = 200
"""The lines that show how a file without a header is laid out."""
_MARKUP_PER_BYTE = 8  # in a workbook, for each byte of its cells
RULED_LINE = r"[|:+ ]*[-=]{3}[-=|:+ ]*$"
_RULED_LINE = re.compile(RULED_LINE)
_UNDERLINE = re.compile(r"[| ]*(:?[-=]{2,}:? *([|+] *|$))+$")
_FEWEST_SWALLOWED = 4  # in prose, a few lines in a row may each hold a comma
_FENCE = re.compile(r"\s*(`{3,}|~{3,})")
# The second kind of line has lost its beginning, and must not pass for a title.
_JSON_START = re.compile(r'\s*(\{\s*("|$)|\[\s*([\[\]{]|$))|(?=[^#].*\}\s*$).*":')
_OBJECT_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_ARRAY_START = re.compile(r'\s*\[[\s\[]*"[^\t\n]*(\n|$)')
_BETWEEN_OBJECTS = re.compile(r"(?:[\s,]|#.*|//.*)*+")


class Numeral(str):
    """A JSON number as it was written: a float would lose digits, and an int refuse many."""


# Objects stay tuples of pairs, so that a repeated key is seen.
JSON = json.JSONDecoder(
    object_pairs_hook=tuple, parse_int=Numeral, parse_float=Numeral, parse_constant=Numeral
)


class NotJSONError(InputError):
    """A text began as JSON does, but holds no rows in JSON."""


class Row(NamedTuple):
    """A table's row, and its place in the file for messages."""

    place: str
    """Such as "line 7", for messages."""
    cells: dict[str, Any]
    """By the column's name in lower case: text, a list, or an object as a tuple of pairs."""


_Records = Iterator[tuple[str, Iterable[tuple[str, Any]]]]


def read_rows(
    path: Path,
    columns: Collection[str],
    max_bytes: int,
    *,
    by_number: bool = False,
    pattern: str | None = None,
) -> Iterator[Row]:
    """Read each row, less its null cells. A header is the first line with two of `columns`.

    With `by_number` there is no header, and the columns are named "1", "2" and so on. With a
    `pattern`, a text that is not JSON is read as plain lines of that form.
    """
    content = read_bytes(path, max_bytes)
    if content.startswith(b"PAR1"):
        records = _parquet_records(content, columns, max_bytes)
        if by_number:
            records = ((place, _numbered(cell for _, cell in pairs)) for place, pairs in records)
    else:
        text = table_text(content, str(path), max_bytes)
        records = _text_records(text, columns, by_number, pattern)
        del text
    del content
    with located(path):
        yield from _rows(records, columns)


def given_rows(table: Any, columns: Collection[str]) -> Iterator[Row]:
    """Give the rows of a DataFrame or of a list of dicts, as if they had been read from a file."""
    if hasattr(table, "itertuples"):
        frame = table.reset_index(allow_duplicates=True) if any(table.index.names) else table
        cells = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
        rows = (zip(frame.columns, row, strict=True) for row in cells)
    elif isinstance(table, Iterable) and not isinstance(table, Mapping | bytes):
        rows = map(_items_of, table)  # type: ignore[assignment]
    else:
        raise InputError(
            f"a {type(table).__name__} is no table. Give a path, a list of dicts or a DataFrame."
        )
    records = (
        (f"row {number}", [(str(key), _as_in_json(cell, True)) for key, cell in pairs])
        for number, pairs in enumerate(rows, 1)
    )
    return _rows(records, columns)


def _items_of(row: object) -> Iterable[tuple[Any, Any]]:
    if not isinstance(row, Mapping):
        raise InputError(f"a row is a {type(row).__name__}. Give a dict of its columns for each.")
    return row.items()


def _rows(records: _Records, columns: Collection[str]) -> Iterator[Row]:
    for place, pairs in records:
        cells: dict[str, Any] = {}
        for key, value in pairs:
            name = key.strip().lower()
            if name in cells and name in columns:
                raise InputError(f"{place}: {name!r} is given twice. Remove one.")
            if value is not None:
                cells[name] = value
        yield Row(place, cells)


def table_text(content: bytes, name: str, max_bytes: int) -> str:
    """Give a table's text. A workbook becomes CSV, with its sheets one below the other."""
    if not content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return decode(content, name)
    import pandas as pd  # slow to import
    from python_calamine import CalamineError

    try:
        if zipfile.is_zipfile(file := io.BytesIO(content)):
            size = sum(part.file_size for part in zipfile.ZipFile(file).infolist())
            check_size(size // _MARKUP_PER_BYTE, f"{name}, unpacked,", max_bytes)
        sheets = pd.read_excel(
            file, None, header=None, dtype=str, na_filter=False, engine="calamine"
        )
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{name} is no workbook ({first_line(error)}). Save it again.") from error
    return "\n".join(sheet.to_csv(header=False, index=False) for sheet in sheets.values())


def split_rows(lines: Sequence[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Give each row from `lines[start]` on, with the number of its first line."""
    csv.field_size_limit(2**31 - 1)  # the file's own limit is enough
    ended = (line + "\n" for line in islice(lines, start, None))
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line}: {error}. Mend the quotes.") from error


def split_line(line: str, separator: str) -> list[str]:
    """Split a line into cells, without their quotes or the empty ones at the end."""
    try:
        return trimmed(next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
    except csv.Error as error:
        raise InputError(f"{error}. Mend the line.") from error


def trimmed(cells: Iterable[str]) -> list[str]:
    bare = list(map(str.strip, cells))
    while bare and not bare[-1]:
        bare.pop()
    return bare


def _text_records(
    text: str, columns: Collection[str], by_number: bool, pattern: str | None
) -> _Records:
    is_json = _OBJECT_START.match(text) or (by_number and _ARRAY_START.match(text))
    if by_number and is_json:
        return _json_records(text, 1, columns, by_number)
    if by_number:
        return _numbered_records(split_lines(text), columns)
    if pattern and not is_json:
        return pattern_records(split_lines(text), pattern)
    return _named_records(split_lines(text), columns)


def _named_records(lines: list[str], columns: Collection[str]) -> _Records:
    """Read rows with named columns. What stands above the first object or the header is a title."""
    fence = ""
    for start, line in enumerate(lines[:MAX_TITLE_LINES]):
        if not fence and (opening := _FENCE.match(line)):
            fence = opening[1]
            _blank_outside_fences(lines, start, fence)
            continue
        line = lines[start]
        if line.lstrip().startswith("IN:") and " OUT:" in line:
            return _scan_records(lines, start)
        if _JSON_START.match(line):
            return _json_records("\n".join(lines[start:]), start + 1, columns)
        for separator in SEPARATORS:
            names = {name.lower() for name in split_line(line[:100_000], separator)}
            if len(names.intersection(columns)) > 1:
                return _separated_records(lines, start, separator, columns)
    return iter(())


def _blank_outside_fences(lines: list[str], start: int, fence: str) -> None:
    is_inside = False
    for index in range(start, len(lines)):
        is_fence = lines[index].lstrip().startswith(fence)
        is_inside ^= is_fence
        if is_fence or not is_inside:
            lines[index] = ""


def _scan_records(lines: Sequence[str], start: int) -> _Records:
    for number, line in enumerate(islice(lines, start, None), start + 1):
        if not (bare := line.strip()) or bare.startswith("#"):
            continue
        command, *actions = bare.removeprefix("IN:").split(" OUT:")
        if len(actions) != 1 or not bare.startswith("IN:"):
            raise InputError(f"line {number}: it is unlike the others. Write IN: ... OUT: ...")
        yield f"line {number}", (("input", command.strip()), ("target", actions[0].strip()))


def _separated_records(
    lines: Sequence[str], start: int, separator: str, columns: Collection[str]
) -> _Records:
    rows = split_rows(lines, start, separator)
    _, names = next(rows)
    header = trimmed(names)
    underline = _underline(lines, start) if separator == "|" else None
    for line, cells in rows:
        filled, first = trimmed(cells), lines[line - 1]
        is_comment = len(filled) == 1 and first.startswith("#")
        # A row can consist of dashes too, but then it has the header's cells.
        is_ruled = _RULED_LINE.match(first) and (len(cells) != len(names) or first == underline)
        if not filled or filled == header or is_comment or is_ruled:
            continue
        if '"' in first and (breaks := "".join(cells).count("\n")):
            _check_span(lines[line - 1 : line + breaks], line, separator, header, columns)
        if len(filled) > len(header):
            raise InputError(
                f"line {line}: it has more cells than the header. Name every column, "
                "and put quotes around a cell that holds the separator."
            )
        yield f"line {line}", zip(header, map(str.strip, cells), strict=False)


def separators_of(lines: Sequence[str]) -> dict[str, int]:
    """Find what may part the cells of lines with no header, and how many cells that gives a row.

    A tab wins over the others, and so does a sign that has no space beside it, as in a;f(b, c).
    """
    csv.field_size_limit(2**31 - 1)
    tried = [line for line in lines[:SAMPLED_LINES] if line.strip() and not line.startswith("#")]
    fitting, tight = {}, {}
    for separator in SEPARATORS if tried else "":
        rows = list(csv.reader(tried, delimiter=separator, skipinitialspace=True))
        ((width, count),) = Counter(map(len, rows)).most_common(1)
        if width > 1 and separator == "\t":
            return {separator: width}
        if width > 1 and 5 * count >= 4 * len(rows):
            fitting[separator] = width
            bare = (re.sub(r'"[^"]*"', "", line) for line in tried)
            if 2 * sum(f"{separator} " in line for line in bare) < len(tried):
                tight[separator] = width
    return tight or fitting


def _numbered_records(lines: Sequence[str], columns: Collection[str]) -> _Records:
    if len(found := separators_of(lines)) != 1:
        first, *_ = *found, "="
        cause = f"{' or '.join(map(repr, found))} may part" if found else "nothing parts all of"
        raise InputError(
            f"{cause} its rows into cells. Save it with tabs and no title, or leave out the "
            f'numbers of the columns and set pattern = "{{input}}{first}{{target}}".'
        )
    ((separator, width),) = found.items()
    names = [str(number) for number in range(1, width + 1)]
    for line, cells in split_rows(lines, 0, separator):
        filled, first = trimmed(cells), lines[line - 1]
        if not filled or (len(filled) == 1 and first.startswith("#")):
            continue
        if '"' in first and (breaks := "".join(cells).count("\n")):
            _check_span(lines[line - 1 : line + breaks], line, separator, names, columns)
        if len(filled) > width:
            raise InputError(
                f"line {line}: it has more cells than the {width} of other lines. "
                "Put quotes around a cell that holds the separator."
            )
        yield f"line {line}", zip(names, cells, strict=False)


def _numbered(cells: Iterable[Any]) -> tuple[tuple[str, Any], ...]:
    return tuple((str(number), cell) for number, cell in enumerate(cells, 1))


def _underline(lines: Sequence[str], start: int) -> str | None:
    """Find the ruled line under the header of a table with bars, such as Markdown's."""
    below = (n for n in range(start + 1, len(lines)) if lines[n].strip())
    line = lines[number := next(below, start)]
    if not _RULED_LINE.match(line):
        return None
    others = (lines[n] for n in below if lines[n] != line and "|" in lines[n])
    if not any(re.fullmatch(r"[-=|:+ ]*", other) for other in others):
        return line
    if not _UNDERLINE.match(line):
        return None
    if "|" in line and not line.lstrip().startswith("|"):
        raise InputError(
            f"line {number + 1}: it may be a row, or only underline the header. "
            "Put quotes around its cells, or remove it."
        )
    return line


def _check_span(
    span: Sequence[str], line: int, separator: str, header: Sequence[str], columns: Collection[str]
) -> None:
    """Refuse stray quotes that would join many rows of unquoted text into one."""

    def is_row(text: str) -> bool:
        cells = text.split(separator)
        wanted = (c for name, c in zip(header, cells, strict=False) if name.lower() in columns)
        return len(trimmed(cells)) <= len(header) and sum(bool(c.strip()) for c in wanted) > 1

    if separator in "\t|":
        are_rows = is_row(span[0]) and is_row(span[-1])
    else:
        are_rows = len(span) >= _FEWEST_SWALLOWED and all(map(is_row, filter(None, span)))
    if are_rows:
        raise InputError(
            f"line {line}: a quoted cell runs on to line {line + len(span) - 1}, over lines that "
            "look like rows. If the quotes are part of the text, put their cells in quotes and "
            "double the inner ones. If it is one cell, save the table as JSON Lines."
        )


def _json_records(
    text: str, line: int, columns: Collection[str], by_number: bool = False
) -> _Records:
    """Read values that follow each other on any lines. Each is a row, or a whole table."""
    start = 0
    while True:
        gap = _BETWEEN_OBJECTS.match(text, start)
        begin = gap.end() if gap else start
        if begin == len(text):
            return
        line += text.count("\n", start, begin)
        try:
            value, end = JSON.raw_decode(text, begin)
        except json.JSONDecodeError as error:
            is_spread = text[begin] == "[" or text[begin : begin + 2] == "{\n"
            line += text.count("\n", begin, error.pos) if is_spread else 0
            raise NotJSONError(f"line {line}: not valid JSON ({error.msg}). Mend it.") from error
        except RecursionError as error:
            raise InputError(f"line {line}: it is nested too deeply. Flatten it.") from error
        is_alone = not start and not text[end:].strip()
        if by_number and isinstance(value, list):  # a row is a list of cells
            is_table = is_alone and all(isinstance(item, list | tuple) for item in value)
            rows = value if is_table else [value]
            value = [_numbered(row) if isinstance(row, list) else row for row in rows]
            value = value if is_table else value[0]
        items = _items(value, columns) if is_alone or isinstance(value, list) else None
        if items is None:
            yield _pairs(f"line {line}", value)
        else:
            where = "" if is_alone else f"line {line}: "
            yield from (_pairs(f"{where}item {n}", item) for n, item in enumerate(items, 1))
        line += text.count("\n", begin, end)
        start = end


def _pairs(place: str, value: object) -> tuple[str, tuple[tuple[str, Any], ...]]:
    if not isinstance(value, tuple):
        raise NotJSONError(f"{place}: it is not a JSON object. Give each row its columns' names.")
    return place, value


def _items(value: object, columns: Collection[str]) -> list[Any] | None:
    """Give the rows of an array, of an array under one key, or of an object of columns."""
    if not isinstance(value, tuple):
        return value if isinstance(value, list) else None
    named = {key: part for key, part in value if key.strip().lower() in columns}
    if len(named) < 2:
        if any(key in CHAT_COLUMNS for key, _ in value):
            return None
        arrays = [p for _, p in value if isinstance(p, list) and p and isinstance(p[0], tuple)]
        return arrays[0] if len(arrays) == 1 else None
    if not all(isinstance(part, list | tuple) for part in named.values()):
        return None
    rows: dict[object, list[tuple[str, Any]]] = {}
    for key, part in named.items():
        for index, cell in enumerate(part) if isinstance(part, list) else part:
            rows.setdefault(index, []).append((key, cell))
    return list(map(tuple, rows.values()))


def _parquet_records(content: bytes, columns: Collection[str], max_bytes: int) -> _Records:
    from pyarrow import ArrowException, parquet  # slow to import; the other formats do without it

    try:
        file = parquet.ParquetFile(io.BytesIO(content))
        about = file.metadata
        size = sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups))
        check_size(max(size, about.num_rows), "unpacked, it", max_bytes)
        rows = (row for batch in file.iter_batches(4096) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield f"row {number}", _parquet_cells(row, number, columns)
    except (ArrowException, OSError) as error:
        raise InputError(f"not valid Parquet ({first_line(error)}). Save it again.") from error


def _parquet_cells(
    row: dict[str, Any], number: int, columns: Collection[str]
) -> Iterator[tuple[str, Any]]:
    for name, value in row.items():
        try:
            yield name, _as_in_json(value)
        except UnicodeDecodeError as error:
            if name.strip().lower() in columns:  # another column may hold an image
                cause = f"row {number}: {name!r} holds bytes that are not UTF-8"
                raise InputError(f"{cause}. Save the column as text.") from error


def _as_in_json(value: Any, is_given: bool = False) -> Any:
    """Give a Python value as JSON's reader would. Parquet's booleans stay True and False."""
    if value is None or isinstance(value, str) or (is_given and isinstance(value, bool)):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace" if is_given else "strict")
    if isinstance(value, dict):
        return tuple((str(key), _as_in_json(part, is_given)) for key, part in value.items())
    if isinstance(value, list) or (is_given and isinstance(value, tuple)):
        return [_as_in_json(part, is_given) for part in value]
    if is_given and hasattr(value, "tolist"):  # from NumPy or torch
        return _as_in_json(value.tolist(), is_given)
    return None if is_given and isinstance(value, float) and isnan(value) else Numeral(value)
