"""Every way to read a column of dates. One order of day, month and year must hold throughout."""

import contextlib
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache

from dateutil import parser

from outrange.forecast.numerals import is_number

_NAMED = ["%d %b %Y", "%b %d %Y", "%Y %b %d", "%b %Y", "%Y %b", "%Y %m %d", "%Y %m", "%m %Y", "%Y"]
_ORDERS = [
    ["%Y%m%d"],
    ["%d %m %Y", "%d %m %y", "%d %b %y"],
    ["%m %d %Y", "%m %d %y", "%b %d %y"],
    ["%y %m %d"],
    ["%y %m", "%y %b"],
    ["%m %y", "%b %y"],
    ["%d %b", "%b %d"],
]
_MONTH = re.compile(
    r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\b"
)
_FILLER = re.compile(r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b|(?<=[0-9])(st|nd|rd|th)\b")
_TIME = re.compile(r"(?:,?\s+|t)([0-9]{1,2}:[0-9]{2}.*)")
_QUARTER = re.compile(r"([0-9]{4})\W?q([1-4])|q([1-4])\W?([0-9]{4})")
_WEEK = re.compile(r"[0-9]{4}-?W[0-9]{2}")


@lru_cache(maxsize=1024)
def is_date(text: str) -> bool:
    """A bare number, such as a year, is not taken for a date on its own."""
    if len(text) > 50 or not re.search("[0-9]", text) or is_number(text):
        return False
    if re.fullmatch(r"[-+].*|[0-9\s.,]*[\s,][0-9\s.,]*", text):  # several numbers
        return False
    return _parse(text, [*_NAMED, *(form for order in _ORDERS for form in order)]) is not None


def readings(texts: Sequence[str], date_format: str | None) -> list[list[datetime]]:
    """The dates under each order, the likeliest first. Each stops at a text that it cannot read."""
    found = []
    for forms in [[date_format]] if date_format else [[*_NAMED, *order] for order in _ORDERS]:
        dates, universal = [], []
        for text in texts:
            date = _strptime(text, date_format) if date_format else _parse(text, forms)
            if date is None:
                break
            try:
                universal.append(date.astimezone(UTC) if date.tzinfo else date)
            except (ValueError, OverflowError):  # an offset of over a day, or before the year 1
                break
            dates.append(date)
        # With daylight saving, days are even by the clock, and hours by universal time.
        for zoned in (dates, universal):
            if (naive := [date.replace(tzinfo=None) for date in zoned]) not in found:
                found.append(naive)
        if len(dates) == len(texts) and all(re.match("[0-9]{4}", text) for text in texts):
            break
    return found


def _parse(text: str, forms: list[str]) -> datetime | None:
    """Moves the form that fits to the front, since the next text is likely to share it."""
    if len(text) >= 10 or _WEEK.fullmatch(text):
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(text) if not text.isdigit() else None
    text = text.lower()
    if quarter := _QUARTER.fullmatch(text):
        text = f"{quarter[1] or quarter[4]} {3 * int(quarter[2] or quarter[3]) - 2}"
    clock = _TIME.search(text)
    day = _FILLER.sub("", text[: clock.start()] if clock else text)
    day = re.sub(r"(?<=[0-9]{4})m(?=[0-9])|[-/.,\s]+", " ", _MONTH.sub(r"\1", day)).strip()
    day = re.sub(r"^([0-9]{4})([0-9]{2})$", r"\1 \2", day)
    day = re.sub(r"\b([0-9])\b", r"0\1", day)  # %y takes two digits
    for form in forms:
        if date := _strptime(day, form):
            forms.insert(0, forms.pop(forms.index(form)))
            try:
                return (
                    parser.parse(clock[1].upper(), default=date, tzinfos=_zone) if clock else date
                )
            except (ValueError, OverflowError):
                return None
    return None


def _zone(name: str | None, offset: int | None) -> int | None:
    """A zone's name alone, such as CET, leaves the clock's time as it is."""
    return offset


def _strptime(text: str, form: str) -> datetime | None:
    if "%y" not in form.lower():  # a leap year, so that February 29 is a date
        text, form = f"2000 {text}", f"%Y {form}"
    try:
        return datetime.strptime(text, form)
    except (ValueError, re.error):
        return None
