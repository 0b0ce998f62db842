"""Where sequences come from: arguments, standard input, a file, or Python values."""

import numbers
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import islice
from pathlib import Path

from outrange.core.errors import InputError, located, shorten
from outrange.forecast.limits import MAX_BYTES, MAX_VALUES, check_length
from outrange.forecast.numerals import Number, format_number, parse_number, parse_term
from outrange.forecast.reading.hints import Hints
from outrange.forecast.reading.lists import Line, read_list
from outrange.forecast.series import Series
from outrange.readers.tables import table_text
from outrange.readers.text import read_bytes, read_stream

_TYPED = "the numbers"
_FILE_NAME = re.compile(r"[^,;]*([/\\].*[A-Za-z].*|\.[A-Za-z]{2}\w*)|[^\d,; ][^,; ]*[A-Za-z]\w*")


def read_arguments(arguments: Sequence[str], hints: Hints) -> list[Series]:
    """A file's name, or numbers; with none or a dash, standard input."""
    for argument in arguments:
        if re.match("--?[A-Za-z]", argument) and argument.lower() not in ("-inf", "-nan"):
            raise InputError(f"there is no option {shorten(argument)}. See outrange forecast -h.")
    if list(arguments) in ([], ["-"]):
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("there are no numbers. Give some, as in 2,3,5,7, or a file's name.")
        content = read_stream(sys.stdin.buffer, "standard input", MAX_BYTES)
        return _read_content(content, hints, "input", "standard input")
    # Path.exists raises on a long list of numbers.
    files = [a for a in arguments if os.path.exists(a) and not re.fullmatch(r"[\d.]+", a)]  # noqa: PTH110
    if len(arguments) == 1 and (files or _FILE_NAME.fullmatch(arguments[0][:500])):
        return read_file(Path(arguments[0]), hints)
    if files:
        raise InputError(f"{files[0]} is a file. Give one file, or numbers, and nothing beside it.")
    with located(_TYPED):
        hints.refuse_table_options()
        return [_read_typed(" ".join(arguments), hints.mark)]


def read_file(path: Path, hints: Hints) -> list[Series]:
    return _read_content(read_bytes(path, MAX_BYTES), hints, path.stem, str(path))


def read_numbers(values: str | Iterable[object]) -> Series:
    with located(_TYPED):
        if isinstance(values, str):
            return _read_typed(values, None)
        if isinstance(values, Mapping | Set | bytes) or getattr(values, "ndim", 1) != 1:
            raise InputError(
                f"this {type(values).__name__} is not one run of values. Give a list or a column."
            )
        given = list(islice(values, 100 * MAX_VALUES))
        check_length(len(given))
        return Series("input", _TYPED, tuple(_exact(v, n) for n, v in enumerate(given, 1)))


def _exact(value: object, count: int) -> Number:
    with located(f"value {count}"):
        if isinstance(value, numbers.Integral):
            return parse_number(format_number(int(value)))
        if isinstance(value, numbers.Rational):
            parts = int(value.numerator), int(value.denominator)
            return parse_term("/".join(map(format_number, parts)))
        # A float's shortest text is the decimal that its writer meant.
        return parse_number(str(value))


def _read_typed(text: str, mark: str | None) -> Series:
    warnings: list[str] = []
    values = read_list([Line(0, text)], mark, warnings) if text.strip() else []
    return Series("input", _TYPED, tuple(values), warnings=tuple(warnings))


def _read_content(content: bytes, hints: Hints, name: str, place: str) -> list[Series]:
    from outrange.forecast.reading.layouts import read_sequences  # it loads pandas

    return read_sequences(table_text(content, place, MAX_BYTES), hints, name, place)
