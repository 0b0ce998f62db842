"""The hybrid report's file: one sequence a line, as `label,id,v1,…,v40`."""

import re
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from outrange.core.errors import InputError, shorten, unknown
from outrange.core.examples import Example
from outrange.core.own_files import write_own_file
from outrange.tasks.numeric.families import FAMILIES, Numbers
from outrange.tasks.numeric.windows import Window

UNKNOWN = "unknown"
# The report's labels and our families. In its file, the id is the label's place here.
LABELS = {
    **{name: name for name in ("constant", "linear", "quadratic", "logarithmic", "prime")},
    "collatz": "collatz",
    "arithmetic": "linear",
    "fibonacci": "fibonacci",
    "noisy_sinusoidal": "sinusoid",
    "geometric": "geometric",
}
MAX_SIZE = 1e150


class Line(NamedTuple):
    label: str
    id: int
    terms: Numbers


def parse_line(text: str) -> Line:
    """Read one line of the file. Bare numbers are a sequence of the unknown family."""
    fields = re.split(r"\s*,\s*|\s+", text.strip().removesuffix(","))
    label, number = UNKNOWN, "0"
    if re.fullmatch(r"[^\W\d]+", fields[0]) and len(fields) > 1:
        label, number, *fields = fields
        label = LABELS.get(label.lower(), label.lower())
    if label not in (*FAMILIES, UNKNOWN):
        raise InputError(unknown("family", label, [*FAMILIES, UNKNOWN]))
    if not re.fullmatch(r"[0-9]{1,18}", number):
        raise InputError(f"the id {shorten(number)!r} is not a whole number. Write label,id,terms.")
    terms = [_term(field) for field in fields]
    is_whole = all(term.is_integer() and abs(term) < 2**53 for term in terms)
    return Line(label, int(number), np.array(terms, np.int64 if is_whole else np.float64))


def _term(field: str) -> float:
    try:
        if abs(term := float(field)) <= MAX_SIZE:
            return term
    except ValueError:
        pass
    raise InputError(
        f"{shorten(field)!r} is not a number within ±{MAX_SIZE:g}. Write label,id,terms, "
        "or the terms alone, with commas between."
    )


def write_sequences(path: str | PathLike[str], examples: Iterable[Example]) -> None:
    """Write whole sequences of the task `numeric` in the hybrid report's file format.

    Args:
        path: The file to write, with a line `label,id,v1,…,v40` for each example.
        examples: Examples of `numeric`, as `sample` gives them.
    """
    labels = {family: label for label, family in reversed(LABELS.items())}
    lines = []
    for example in examples:
        label = labels.get(str(example.coordinates.get("family")))
        if not isinstance(example, Window) or label is None:
            raise InputError("only examples of the task numeric's families fit the report's file.")
        fields = [label, list(LABELS).index(label), *example.sequence.tolist()]
        lines.append(",".join(map(str, fields)) + "\n")
    write_own_file(Path(path), "".join(lines).encode())
