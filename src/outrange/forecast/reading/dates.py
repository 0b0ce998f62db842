"""Reads dates, puts values in the order of their dates or their index, and finds the gaps."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, tzinfo
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from outrange.core.errors import InputError, shorten
from outrange.forecast.limits import MAX_MISSING_SHARE, MAX_ZERO_SHARE, check_length
from outrange.forecast.numerals import Number, is_number
from outrange.forecast.reading.hints import Hints
from outrange.forecast.series import Series
from outrange.forecast.timeline import Timeline, Times, place_times

_PLAIN = ["%Y %m %d", "%Y %m", "%Y", "%m %Y", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%b %Y", "%Y %b"]
_ORDERS = [
    ["%G w%V %u"],
    ["%d %m %Y", "%d %m %y", "%d %b %y"],
    ["%m %d %Y", "%m %d %y", "%b %d %y"],
    ["%y %m %d"],
    ["%y %m", "%y %b"],
    ["%m %y", "%b %y"],
]
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_SPELLINGS = [
    (rf"\b({_MONTHS})(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\b", r"\1"),
    (r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b|(?<=\d)(st|nd|rd|th)\b", ""),
    (r"(?<=\d{4})m(?=\d)|[-/.,\s年月日]+", " "),
    (r"^ | $", ""),
    (r"^(q[1-4]|(?:[ck]?w|week) ?\d\d?) ?(\d{4})$", r"\2 \1"),
    (r"^(\d{4}) ?(?:[ck]?w|week) ?(\d\d?)$", lambda found: f"{found[1]} w{found[2]:0>2} 1"),
    (r"^(\d{4})(\d\d)(\d\d)?$", lambda found: " ".join(filter(None, found.groups()))),
    (r"^(\d{4}) ?q([1-4])$", lambda found: f"{found[1]} {3 * int(found[2]) - 2}"),
    (r"\b(\d)\b(?<!w\d\d \d)", r"0\1"),  # %y takes two digits
]
_DAY = re.compile(rf"(?=.*\d)(?:(?:\d\d|\d{{4}}|w\d\d|1|{_MONTHS})(?: |$)){{2,3}}")
_CLOCK = re.compile(r"(?:,?\s+|(?<=\d)t)(\d\d?:\d\d.*?)(?: (?![ap]m|utc|gmt)[a-z]{2,5})?$")
_SOME_DAY = pd.Timestamp(2000, 1, 1)

_MAY_BE_ZERO = "If absent rows mean 0, give --absent zero."


@lru_cache(maxsize=2**16)
def _day_and_clock(text: str) -> tuple[str, str]:
    day, clock, *_ = *_CLOCK.split(text[:60].lower()), "0:00"
    for pattern, plain in _SPELLINGS:
        day = re.sub(pattern, plain, day)  # type: ignore[call-overload]
    return day, clock


def is_date(text: str) -> bool:
    """Tells a date by its shape. A bare number, such as a year, is not taken for one."""
    if is_number(text) or re.fullmatch(r"\D*|[-+].*|[\d\s.,]*(,|\d\s)[\d\s.,]*", text):
        return False
    return bool(_DAY.fullmatch(_day_and_clock(text)[0]))


def _readings(
    texts: Sequence[str], date_format: str | None
) -> Iterator[tuple[pd.DatetimeIndex, tzinfo | None]]:
    """Gives the dates under each order of day, month and year, with the latest one's offset.

    One order must hold throughout the column. Where it fails, the date is NaT.
    """
    if date_format:
        times = [_strptime(text, date_format) for text in texts]
        tried = [pd.DatetimeIndex([time and time.replace(tzinfo=None) for time in times])]
    else:
        days, clocks = zip(*map(_day_and_clock, texts), strict=True)
        times = list(map(_clock, clocks))
        hours = pd.DatetimeIndex([time and time.replace(tzinfo=None) for time in times]) - _SOME_DAY
        plain = _parse(days, _PLAIN, pd.DatetimeIndex([None] * len(days)))
        tried = [
            _parse(days, forms, plain) + hours for forms in (_ORDERS if plain.hasnans else [[]])
        ]
        if all(re.search("[a-z]", day) for day in days):  # no year: a leap year holds every day
            days = tuple(f"2000 {day}" for day in days)
            tried.append(_parse(days, ["%Y %d %b", "%Y %b %d"], plain) + hours)
    for dates in tried:
        latest = None if dates.hasnans else times[dates.argmax()]
        yield dates, latest.tzinfo if latest else None
        # With daylight saving, days are even by the clock, and hours by universal time.
        if latest and latest.tzinfo:
            offsets = pd.TimedeltaIndex([time and time.utcoffset() for time in times])
            yield dates - offsets + pd.Timedelta(latest.utcoffset() or 0), latest.tzinfo


def _parse(days: Sequence[str], forms: list[str], found: pd.DatetimeIndex) -> pd.DatetimeIndex:
    for form in forms:
        if found.hasnans:
            parsed = pd.to_datetime(list(days), format=form, errors="coerce")
            found = parsed.where(found.isna(), found)
    return found


@lru_cache(maxsize=2**16)
def _clock(text: str) -> datetime | None:
    try:
        return pd.Timestamp(f"2000-01-01 {text.upper()}").to_pydatetime(warn=False)
    except (ValueError, OverflowError):
        return None


def _strptime(text: str, form: str) -> datetime | None:
    if not re.search("%[yYG]", form):
        text, form = f"2000 {text}", f"%Y {form}"
    try:
        return datetime.strptime(text, form)
    except (ValueError, re.error):
        return None


class Order(NamedTuple):
    steps: list[int]
    timeline: Timeline | None = None
    warnings: tuple[str, ...] = ()
    zeros_until: int | None = None
    """Up to this step, one that has no row has the value 0."""


def order_by_index(texts: Sequence[str], lines: Sequence[int], hints: Hints) -> Order:
    for text, line in zip(texts, lines, strict=True):
        if not re.fullmatch(r"[-+]?\d{1,18}", text):
            raise InputError(f"line {line}: the index {shorten(text)!r} is no integer. Mend it.")
    return _order(np.array(list(map(int, texts))), texts, lines, None, hints)


def order_by_date(texts: Sequence[str], lines: Sequence[int], hints: Hints) -> Order:
    """Orders rows by date. 01/02/2024 is read in whichever way spaces the column evenly."""
    orders, errors, understood, date_format = [], [], 0, hints.date_format
    for dates, zone in _readings(texts, date_format):
        if dates.hasnans:
            understood = max(understood, int(dates.isna().argmax()))
            continue
        try:
            orders.append(_order(dates, texts, lines, zone, hints))
        except InputError as error:
            errors.append(error)
    if not orders:
        like = f"of the form {date_format}" if date_format else "like the others"
        cause = f"line {lines[understood]}: {shorten(texts[understood])!r} is not a date {like}"
        raise errors[0] if errors else InputError(f"{cause}. Mend it, or give --date-format.")
    # The plainest calendar wins: the fewest steps, and then no closing times.
    sizes = [(np.ptp(o.steps), o.timeline and len(o.timeline.slots) > 1) for o in orders]
    best = [order for order, size in zip(orders, sizes, strict=True) if size == min(sizes)]
    if len({order.timeline and order.timeline.label(0) for order in best}) > 1:
        cause = f"line {lines[-1]}: in {texts[-1]!r}, the order of day, month and year is unclear"
        raise InputError(f"{cause}. Give --date-format, as in %d/%m/%Y or %m/%d/%Y.")
    return best[0]


def _order(
    times: Times, texts: Sequence[str], lines: Sequence[int], zone: tzinfo | None, hints: Hints
) -> Order:
    dates = times if isinstance(times, pd.DatetimeIndex) else None
    kind = "index" if dates is None else "date"
    positions, timeline = place_times(times, hints.fills_zeros)
    steps, fits = timeline.steps(positions)
    repeated, warnings = pd.Index(positions).duplicated(), []
    if dates is not None and repeated.any() and not zone and dates.hour.nunique() > 12:
        # Clocks are put back by an hour, early on a Sunday in autumn, north or south.
        again = dates[repeated]
        is_autumn = again.month.isin([3, 4, 10, 11]) & (again.day_of_week == 6) & (again.hour < 4)
        if is_autumn.all() and again.floor("h").nunique() == again.year.nunique():
            twice = texts[int(repeated.argmax())]
            warnings.append(f"{twice} comes twice, as the clocks change. The later row is used.")
            repeated[:] = False
    for row in np.flatnonzero(repeated if repeated.any() else ~fits)[:1]:
        first = lines[(positions == positions[row]).argmax()]
        twice = f"is repeated from line {first}. Keep one row for each {kind}."
        uneven = f"breaks the even spacing of the others. Mend it, or remove the {kind} column."
        cause = twice if repeated[row] else uneven
        raise InputError(f"line {lines[row]}: the {kind} {shorten(texts[row])} {cause}")
    size, last = int(np.ptp(steps)) + 1, int(steps.max())
    if hints.fills_zeros:
        _check_gaps(len(steps), size, kind, MAX_ZERO_SHARE)
        check_length(size)
    else:
        _check_gaps(len(steps), size, kind, mend=_MAY_BE_ZERO)
    calendar = None if dates is None else replace(timeline, last=last, zone=zone)
    return Order(steps.tolist(), calendar, tuple(warnings), last if hints.fills_zeros else None)


def in_order(series: Series, values: dict[int, Number], order: Order, notes: list[str]) -> Series:
    """Spaces the rows' values evenly. Gaps get None, but empty rows at either end are no gap."""
    known = {order.steps[row]: value for row, value in values.items()}
    if not known:
        return series
    warnings, rows = [*notes, *order.warnings], set(order.steps)
    if order.zeros_until is not None:
        steps = range(min(rows), order.zeros_until + 1)
        if zeros := [step for step in steps if step not in rows]:
            known |= dict.fromkeys(zeros, 0)
            warnings.append(f"absent rows are read as 0: {len(zeros)} of {len(steps)}.")
    first, last = min(known), max(known)
    timeline = order.timeline and replace(order.timeline, last=last)
    _check_gaps(len(known), last - first + 1, "date" if timeline else "index")
    if unused := first - min(order.steps):
        warnings.append(f"the first {unused} of the values are missing, and are left out.")
    if (unused := max(order.steps) - last) > 0:
        warnings.append(f"the last {unused} of the values are missing: the forecast starts there.")
    if gaps := [step for step in range(first, last) if step not in known]:
        where = timeline.label(gaps[0] - last) if timeline else f"step {gaps[0] - first + 1}"
        count = f"{len(gaps)} of {last - first + 1}"
        mend = "" if rows.issuperset(gaps) else f" {_MAY_BE_ZERO}"
        warnings.append(f"missing values are interpolated: {count}, the first at {where}.{mend}")
    spaced = tuple(map(known.get, range(first, last + 1)))
    return replace(series, values=spaced, timeline=timeline, warnings=tuple(warnings))


def _check_gaps(
    known: int, steps: int, kind: str, limit: float = MAX_MISSING_SHARE, mend: str = ""
) -> None:
    if steps - known > max(limit * steps, 1):
        raise InputError(
            f"too many values are missing: {1 - known / steps:.0%} of the steps from the first "
            f"{kind} to the last, where the limit is {limit:.0%}. "
            f"Check for a mistyped {kind}, or keep a stretch with fewer gaps. {mend}".rstrip()
        )
