"""Reads inputs and targets from plain lines: by a pattern, or from two files line for line."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from outrange.core.errors import InputError, shorten
from outrange.readers.text import read_text, split_lines

ROLES = ("input", "target")
_FIELD = re.compile(r"\{(input|target|)\}")


def checked_pattern(written: str) -> str:
    r"""Check a pattern, and read \n and \t in it, which a shell passes on as they are typed."""
    pattern = written.replace(r"\n", "\n").replace(r"\t", "\t").strip("\n")
    parts = _FIELD.split(pattern)  # text and fields by turns
    if sorted(filter(None, parts[1::2])) != [*ROLES]:
        raise InputError('it needs {input} and {target} once each, as in "{input}={target}".')
    if not all(parts[2:-1:2]):
        raise InputError("nothing stands between two of its fields. Write what parts them.")
    if not all(map(str.strip, pattern.split("\n"))):
        raise InputError("it holds an empty line. Take that out, since such lines are skipped.")
    return pattern


def pattern_records(
    lines: Sequence[str], pattern: str
) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """Give each row's place and cells. A row takes as many lines as the pattern has."""
    size = pattern.count("\n") + 1
    early, late = _compiled(pattern, ".*?"), _compiled(pattern, ".*")
    numbers = _row_lines(lines, size)
    for start in range(0, len(numbers), size):
        text = "\n".join([lines[number] for number in numbers[start : start + size]])
        place = f"line {numbers[start] + 1}"
        found, other = early.fullmatch(text), late.fullmatch(text)
        if not (found and other):
            if size == 1 and text.startswith("#"):
                continue
            raise InputError(
                f"{place}: {shorten(text)!r} does not fit the pattern {pattern!r}. "
                "Mend the line, or the pattern."
            )
        if found.groups() != other.groups():
            raise InputError(
                f"{place}: the input may be {shorten(found['input'])!r} or "
                f"{shorten(other['input'])!r}, since the line fits the pattern in two ways. "
                "Give a pattern with more of the text between them, or save the rows as a table."
            )
        yield place, [("input", found["input"]), ("target", found["target"])]


def _compiled(pattern: str, field: str) -> re.Pattern[str]:
    parts = _FIELD.split(pattern)
    parts[::2] = map(re.escape, parts[::2])
    parts[1::2] = (f"(?P<{name}>{field})" if name else field for name in parts[1::2])
    start, end = (" *+" if parts[0] else ""), (" *+" if parts[-1] else "")
    return re.compile(start + "".join(parts) + end)


def _row_lines(lines: Sequence[str], size: int) -> Sequence[int]:
    """Find the lines of the rows. An empty one is an empty cell, unless all lie between rows."""
    filled = [number for number, line in enumerate(lines) if line.strip()]
    runs = groupby(number - count for count, number in enumerate(filled))
    if size == 1 or all(len([*run]) % size == 0 for _, run in runs):
        return filled
    if (filled[-1] + 1) % size:
        raise InputError(
            f"its {filled[-1] + 1:,} lines do not make whole rows of {size} lines. "
            "Remove any title, and any empty line that is not an empty input."
        )
    return range(filled[-1] + 1)


def paired_lines(inputs: Path, targets: Path, max_bytes: int) -> Iterator[tuple[int, str, str]]:
    """Give each line's number, and its text in both files, unless it is empty in both."""
    given, wanted = (split_lines(read_text(path, max_bytes)) for path in (inputs, targets))
    shared = min(len(given), len(wanted))
    if any(map(str.strip, given[shared:] + wanted[shared:])):
        raise InputError(
            f"{inputs} has {len(given):,} lines, and {targets} has {len(wanted):,}. "
            "Give two files that match line for line."
        )
    for number, (first, second) in enumerate(zip(given, wanted, strict=False), 1):
        if first.strip() or second.strip():
            yield number, first, second
