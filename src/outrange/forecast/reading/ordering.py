"""Puts a table's rows in the order of their dates or their index, and finds the gaps."""

from collections.abc import Sequence
from dataclasses import dataclass

from outrange.core.errors import InputError, shorten
from outrange.forecast.limits import MAX_MISSING_SHARE
from outrange.forecast.numerals import parse_number
from outrange.forecast.reading.dates import readings
from outrange.forecast.timeline import Timeline, place_dates, usual_stride


@dataclass(frozen=True)
class Order:
    steps: list[int]
    """Each row's step, from 0."""
    timeline: Timeline | None = None


def order_by_index(texts: Sequence[str], lines: Sequence[int]) -> Order:
    for text, line in zip(texts, lines, strict=True):
        if not text.lstrip("+-").isdecimal():
            raise InputError(f"line {line}: the index {shorten(text)!r} is no integer. Mend it.")
    positions = [int(parse_number(text)) for text in texts]
    return Order(_steps(positions, usual_stride(positions), texts, lines, "index"))


def order_by_date(texts: Sequence[str], lines: Sequence[int], date_format: str | None) -> Order:
    """01/02/2024 is read in whichever way spaces the whole column evenly."""
    tried = readings(texts, date_format)
    understood = max(map(len, tried))
    if understood < len(texts):
        like = f"of the form {date_format}" if date_format else "like the others"
        raise InputError(
            f"line {lines[understood]}: {shorten(texts[understood])!r} is not a date {like}. "
            "Mend it, or give --date-format."
        )
    orders, errors = [], []
    for dates in (dates for dates in tried if len(dates) == len(texts)):
        positions, timeline = place_dates(dates)
        try:
            orders.append(Order(_steps(positions, timeline.stride, texts, lines, "date"), timeline))
        except InputError as error:
            errors.append(error)
    if not orders:
        raise errors[0]
    best, *others = sorted(orders, key=lambda order: max(order.steps))
    for other in others:
        if max(other.steps) == max(best.steps) and _differ(best.timeline, other.timeline):
            raise InputError(
                f"line {lines[-1]}: in {texts[-1]!r}, the order of day, month and year is unclear. "
                "Give --date-format, as in %d/%m/%Y or %m/%d/%Y."
            )
    return best


def _differ(one: Timeline | None, other: Timeline | None) -> bool:
    return one is not None and other is not None and one.last.date() != other.last.date()


def _steps(
    positions: Sequence[int], stride: int, texts: Sequence[str], lines: Sequence[int], kind: str
) -> list[int]:
    seen: dict[int, int] = {}
    middle = sorted(positions)[len(positions) // 2]
    for position, text, line in zip(positions, texts, lines, strict=True):
        if position in seen:
            raise InputError(
                f"line {line}: the {kind} {shorten(text)} is repeated from line {seen[position]}. "
                f"Keep one row for each {kind}."
            )
        seen[position] = line
    for position, text, line in zip(positions, texts, lines, strict=True):
        if (position - middle) % stride:
            raise InputError(
                f"line {line}: the {kind} {shorten(text)} breaks the even spacing of the others. "
                f"Mend it, or remove the {kind} column to take the rows as they come."
            )
    first = min(positions)
    steps = [(position - first) // stride for position in positions]
    check_gaps(len(steps), max(steps) + 1, kind)
    return steps


def check_gaps(known: int, steps: int, kind: str) -> None:
    if steps - known > max(MAX_MISSING_SHARE * steps, 1):
        raise InputError(
            f"too many values are missing: {1 - known / steps:.0%} of the steps from the first "
            f"{kind} to the last, where the limit is {MAX_MISSING_SHARE:.0%}. "
            f"Check for a mistyped {kind}, or keep a stretch with fewer gaps."
        )
