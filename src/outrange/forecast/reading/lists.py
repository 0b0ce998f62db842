"""Reads lists of numbers, whether typed along a line or written as JSON."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from outrange.core.errors import InputError, shorten
from outrange.forecast.limits import MAX_VALUES, check_length
from outrange.forecast.numerals import Number, is_number, parse_cells, parse_term
from outrange.forecast.series import Series
from outrange.readers.tables import JSON, Numeral

# As in 1,000,2,000 or 1 000 2 000; not 099,100 or 998,999,000, whose values are padded alike.
_ROUND_THOUSANDS = re.compile(r"(?=(.*[, ])?-?\d{1,2}[, ]\d{3}\b).*\d[, ]0\d\d\b")
# A no-break space before three digits lies inside a number.
_SPACE = r"(?![\xa0\u2009\u202f]\d{3}(?!\d))\s+"
_BETWEEN = {";": r"\s*;\s*", ", ": r",\s+", " ": rf",?{_SPACE}", ",": rf"\s*[,|]\s*|{_SPACE}"}
_MIXED_NUMBER = re.compile(r"(?m)(?:^|[,;]) *(-?\d+ \d+/\d+) *(?:[,;]|$)")

_OPENING = re.compile(r'\s*(\{\s*("|$)|\[\s*([\[{]|$))')
_NEEDS = 'Each sequence looks like {"id": "a", "terms": [1, 2, 3]}.'


class Line(NamedTuple):
    number: int
    """0 if it was typed."""
    text: str


def read_list(lines: Sequence[Line], mark: str | None, warnings: list[str]) -> list[Number]:
    """Reads one sequence that is written along a line, or along several."""
    # Counted roughly first, so that a huge list is refused at once.
    if (rough := sum(line.text.count(",") + 1 for line in lines)) > 5 * MAX_VALUES:
        check_length(rough)
    texts = [re.sub(r"\s#\s.*", "", line.text).strip().strip("[]{}()") for line in lines]
    texts[-1] = re.sub(r"(\.\.\.|…|(?<![^\s,;])\?)$", "", texts[-1])
    separator = _separator(" ".join(texts).rstrip(" ,"), mark, warnings)
    if mixed := _MIXED_NUMBER.search("\n".join(texts)):
        raise InputError(f"{shorten(mixed[1])!r} may be one value or two. Write 1 1/2 as 3/2.")
    cells: list[str] = []
    places: list[str] = []
    for line, text in zip(lines, texts, strict=True):
        found = re.split(_BETWEEN[separator], text.rstrip(",; \t").strip())
        if separator == "," and '"' in text:
            found = re.findall(r'"[^"]*"|[^\s,"]+', text)
        where = f"line {line.number}, " if line.number else ""
        cells += [cell.strip('"') for cell in found if found != [""]]
        places += [f"{where}value {count + 1}" for count in range(len(cells) - len(places))]
    return parse_cells(cells, places, separator.strip() or " ", mark, warnings, parse_term)


def _separator(text: str, mark: str | None, warnings: list[str]) -> str:
    """Commas and spaces may each lie between the numbers or inside them."""
    if ";" in text or '"' in text:
        return ";" if ";" in text else ","
    items, words = re.split(r",\s+", text), re.split(_BETWEEN[" "], text.strip())
    if len(items) > 1 and all(map(is_number, items)) and len(words) > len(items):
        spaced = next(item for item in items if len(item.split()) > 1)
        warnings.append(f"{shorten(spaced)} is read as one number. If not, write a comma in it.")
        return ", "
    has_commas = bool(re.search(r"\d,\d", text))
    if has_commas and (mark == "," or (len(words) > 1 and all(map(is_number, words)))):
        if mark is None and not all("," in word for word in words):
            raise InputError(
                f"the commas in {shorten(text)!r} may lie between numbers or inside them. "
                "Write all separators alike, or give --decimal comma or --decimal point."
            )
        return " "
    if _ROUND_THOUSANDS.match(text):
        raise InputError(f"commas or spaces may mark thousands in {shorten(text)!r}. Remove those.")
    if re.fullmatch(r"(\d\d? \d{3}( |$)){2,}", text):
        warnings.append("each space parts two values. If some mark thousands, remove those.")
    return ","


def is_json(lines: Sequence[Line]) -> bool:
    are_lists = lines[1:] and all(re.fullmatch(r"\s*\[.*\]", text) for _, text in lines[:2])
    return bool(are_lists) or any(_OPENING.match(text) for _, text in lines[:20])


def read_records(lines: Sequence[Line]) -> list[Series]:
    """Reads JSON Lines or a JSON array, of objects with `id` and `terms` or of bare lists."""
    texts = dict(lines)
    try:
        whole = _decode("\n".join(texts.get(n, "") for n in range(1, max(texts) + 1)))
    except InputError:
        if lines[0].text.strip() in ("[", "{"):
            raise
        return [_series(line, f"line {line.number}", f"line {line.number}") for line in lines]
    if isinstance(whole, list) and any(isinstance(item, list | tuple) for item in whole):
        return [_series(item, f"item {n}", f"item {n}") for n, item in enumerate(whole, 1)]
    return [_series(whole, "", f"line {lines[0].number}")]


def _decode(text: str) -> Any:
    try:
        return JSON.decode(text)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}: " if "\n" in text else ""
        raise InputError(f"{where}not valid JSON ({error.msg}). Mend the line.") from None
    except RecursionError:
        raise InputError(f"it is nested too deeply. {_NEEDS}") from None


def _series(record: object, name: str | int, place: str) -> Series:
    """`record` is decoded already, unless it is one line among others."""
    line = record.number if isinstance(record, Line) else None
    warnings: list[str] = []
    try:
        record = _decode(record.text.rstrip(",")) if isinstance(record, Line) else record
        pairs = record if isinstance(record, tuple) else (("terms", record),)
        keys = [key.strip().casefold() for key, _ in pairs]
        fields = dict(zip(keys, (value for _, value in pairs), strict=True))
        if isinstance(given := fields.get("id"), str):
            is_integer = isinstance(given, Numeral) and re.fullmatch("-?[0-9]{1,30}", given)
            name = int(given) if is_integer else str(given).strip()
        if repeated := [key for key in ("id", "terms") if keys.count(key) > 1]:
            raise InputError(f"{repeated[0]!r} is given twice. Remove one.")
        if isinstance(terms := fields.get("terms"), list):
            cells = [t.strip() if isinstance(t, str) else shorten(json.dumps(t)) for t in terms]
            mark = "." if any(isinstance(t, Numeral) and "." in t for t in terms) else None
            values = parse_cells(cells, [], ",", mark, warnings, parse_term)
        elif isinstance(terms, str):
            values = read_list([Line(0, terms)], None, warnings)
        else:
            raise InputError(f"it has no list named 'terms'. {_NEEDS}")
    except InputError as error:
        return Series(name, place, line=line, error=str(error))
    return Series(name, place, tuple(values), line=line, warnings=tuple(warnings))
