"""Tells when text was saved as numbers, which a spreadsheet or pandas does unasked."""

import re
from collections.abc import Sequence

from outrange.core.errors import InputError, shorten

MEND = "Save it again with every column as text (in pandas: dtype=str)"
_NUMERAL = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?([eE][-+][0-9]+)?")
_LEADING = re.compile(r"0[0-9]|\+[0-9]")
_ROUNDED = re.compile(r"[0-9]{15}0+")  # a spreadsheet keeps 15 digits
_FEWEST = 3
LOSSES = "leading zeros, a plus sign and digits past the 15th"


_Rows = Sequence[tuple[str, str, str]]
"""Each row's place, its prediction as written, and its target."""


def is_same_number(written: str, right: str) -> bool:
    """As far as a spreadsheet shows it: 1.23457E+11 has six digits."""
    if not (_NUMERAL.fullmatch(written) and _NUMERAL.fullmatch(right)):
        return False
    tolerance = 1e-2 if "e" in written.lower() else 1e-14
    is_close = abs(float(written) - float(right)) < tolerance * abs(float(right))
    return is_close or written.lstrip("+0") == right.lstrip("+0")


def check_predictions(column: _Rows) -> None:
    """A model can drop a zero too, so the whole column must show the loss."""
    rows = [row for row in column if _NUMERAL.fullmatch(row[1])]
    if damaged := _without_leading_signs(rows) or _rounded(rows):
        place, cell, right = damaged[0]
        raise InputError(
            f"{place}: the prediction is {shorten(cell, 24)!r} where the target is "
            f"{shorten(right, 24)!r}. The column seems to have been saved as numbers, which lose "
            f"{LOSSES}. {MEND}. If the model did answer so, add --force."
        )


def _without_leading_signs(rows: _Rows) -> _Rows:
    if any(_LEADING.match(cell) for _, cell, _ in rows):
        return []
    led = [row for row in rows if _LEADING.match(row[2])]
    if same := [row for row in led if is_same_number(*row[1:])]:
        return same
    short = [row for row in led if len(row[1]) < len(row[2])]
    whole = sum(len(cell) == len(right) for _, cell, right in rows)
    only_these = 2 * len(short) > len(led) and 2 * whole >= len(rows) - len(led)
    return short if len(short) >= _FEWEST and only_these else []


def _rounded(rows: _Rows) -> _Rows:
    long = [row for row in rows if len(row[1]) > 17 and not _ROUNDED.fullmatch(row[2])]
    return long if len(long) >= _FEWEST and all(_ROUNDED.fullmatch(row[1]) for row in long) else []
