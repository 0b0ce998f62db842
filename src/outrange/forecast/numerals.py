"""Parses and prints numbers, by Decimal and FLINT, since int and str stop at 4,300 digits."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import TypeVar

from flint import fmpz

from outrange.core.errors import InputError, shorten
from outrange.forecast.limits import MAX_DIGITS, check_length

Number = int | Decimal | Fraction
"""A value as it was written."""
Parsed = TypeVar("Parsed", bound=Number)

MARKS = {"point": ".", "comma": ","}
_SPACES = " '_\u2019\u00a0\u2009\u202f"
_SYMBOLS = re.compile(r"^([-+]?)[$€£¥]\s?|\s?[$€£¥%]$")
_TO_ASCII = {0x2212: "-"} | {0xFEE0 + code: chr(code) for code in range(33, 127)}  # full-width
_MISSING = re.compile(r"[-–—]*|\.\.?|[?:*]|#?n[./]?[ad]\.?|nan|null|none|missing|<na>|\\n", re.I)
_FRACTION = re.compile(r"([-+]?(?:0|[1-9][0-9]*))[/\u2044]([1-9][0-9]*)")  # 01/02 is a date
_GROUP = {".": f"[,{_SPACES}]", ",": f"[.{_SPACES}]"}
_NUMERAL = {
    mark: re.compile(
        rf"[-+]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+)(?:[{mark}][0-9]*)?"
        rf"|\.[0-9]+)(?:[eE][-+]?[0-9]{{1,9}})?"
    )
    for mark, group in _GROUP.items()
}


def is_missing(text: str) -> bool:
    return bool(_MISSING.fullmatch(text))


def is_number(text: str, marks: str = ".,") -> bool:
    bare = _bare(text)
    return any(_NUMERAL[mark].fullmatch(bare) for mark in marks)


def is_fraction(text: str) -> bool:
    return bool(_FRACTION.fullmatch(_bare(text)))


def _bare(text: str) -> str:
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        text = "-" + text[1:-1]
    return _SYMBOLS.sub(r"\1", text if text.isascii() else text.translate(_TO_ASCII))


def parse_number(text: str, mark: str = ".") -> int | Decimal:
    bare = _bare(text)
    if not _NUMERAL[mark].fullmatch(bare):
        mend = "Write all numbers alike, or set --decimal." if is_number(text) else ""
        kind = f" with a decimal {'point' if mark == '.' else 'comma'}" if mend else ""
        raise InputError(f"{shorten(text)!r} is not a number{kind}. {mend or 'Mend or remove it.'}")
    plain = bare if bare.startswith((".", "-.", "+.")) else re.sub(_GROUP[mark], "", bare)
    value = Decimal(plain.replace(",", "."))
    if max(len(plain), abs(value.adjusted())) > MAX_DIGITS:
        raise InputError(f"{shorten(text)} passes the limit of {MAX_DIGITS:,} digits. Scale it.")
    return int(value) if plain.lstrip("+-").isdigit() else value


def parse_term(text: str, mark: str = ".") -> Number:
    """Parse a term of a list, which may be a fraction. In a table, 3/4 could be a date."""
    if not (found := _FRACTION.fullmatch(_bare(text))):
        return parse_number(text, mark)
    value = Fraction(*(int(parse_number(part)) for part in found.groups()))
    return value.numerator if value.denominator == 1 else value


def parse_cells(
    cells: Sequence[str],
    places: Sequence[str],
    separator: str,
    mark: str | None,
    notes: list[str],
    parse: Callable[[str, str], Parsed],
) -> list[Parsed]:
    """Numbers that share one decimal mark. Without `places`, a message counts the cells."""
    check_length(len(cells))
    mark = mark or _decimal_mark(cells, separator, notes)
    numbers: list[Parsed] = []
    try:
        numbers.extend(parse(cell, mark) for cell in cells)
    except InputError as error:
        cause = error if cells[len(numbers)] else "a value is missing. Fill it in."
        place = places[len(numbers)] if places else f"value {len(numbers) + 1}"
        raise InputError(f"{place}: {cause}") from None
    return numbers


def _decimal_mark(texts: Sequence[str], separator: str, warnings: list[str]) -> str:
    """The mark that all the numbers allow; where they allow both, the separator's custom."""
    marked = [text for text in texts if ("." in text or "," in text) and is_number(text)]
    sure = (m for text in marked for m, other in (".,", ",.") if not is_number(text, other))
    if mark := next(sure, None if marked else "."):
        return mark

    # All are like 1,234 or 1.234.
    used = "," if "," in marked[0] else "."
    plain = [Decimal(parse_number(t)) for t in texts if is_number(t) and not re.search("[.,]", t)]
    first = Decimal(parse_number(marked[0], used))
    looks_grouped = bool(plain) and all(abs(value) > 10 * abs(first) for value in plain)
    if used == "." and not looks_grouped and separator != ";":
        return "."
    if used == "," and separator == ";" and not looks_grouped:
        mark = ","
    elif used == separator == "," and (looks_grouped or not plain):
        mark = "."
    else:
        raise InputError(
            f"the {used!r} in {shorten(marked[0])} may mark decimals or thousands. "
            "Give --decimal point or --decimal comma."
        )
    read = format_number(parse_number(marked[0], mark))
    warnings.append(f"{shorten(marked[0])} is read as {shorten(read)}. If not, give --decimal.")
    return mark


def plain_number(value: int | Fraction | float) -> int | float:
    """A float, unless the value is an integer that no float holds."""
    if isinstance(value, Fraction):
        return round(value) if abs(value) >= 2**53 else float(value)
    return value


def format_number(value: Number | float) -> str:
    return str(fmpz(value) if isinstance(value, int) else value)
