"""Dates to evenly spaced steps, and steps back to dates."""

import calendar
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Literal

from outrange.core.errors import InputError
from outrange.forecast.limits import MAX_SEASON

Unit = Literal["month", "weekday", "tick"]
_TICK = timedelta(microseconds=1)
_DAY = timedelta(days=1) // _TICK
_HOUR = _DAY // 24


@dataclass(frozen=True)
class Timeline:
    last: datetime
    unit: Unit
    stride: int
    """Units between neighboring values."""
    day: int = 1
    """The day of the month, where the unit is months. 31 is each month's last."""

    @property
    def season(self) -> int | None:
        """Steps in the calendar's cycle, or None if it suggests none."""
        if self.unit == "tick" and self.stride in (7 * _DAY, 14 * _DAY, 28 * _DAY):
            return 364 * _DAY // self.stride
        cycles = {"month": [12], "weekday": [5], "tick": [_DAY, 7 * _DAY, _HOUR]}[self.unit]
        lengths = (cycle // self.stride for cycle in cycles if cycle % self.stride == 0)
        return next((length for length in lengths if 1 < length <= MAX_SEASON), None)

    def date(self, steps: int) -> datetime:
        """So many steps after the last value."""
        place = _position(self.last, self.unit) + steps * self.stride
        try:
            if self.unit == "month":
                year, month = place // 12, place % 12 + 1
                return datetime(year, month, min(self.day, calendar.monthrange(year, month)[1]))
            if self.unit == "weekday":
                return datetime.min + timedelta(weeks=place // 5, days=place % 5)
            return datetime.min + place * _TICK
        except (ValueError, OverflowError):
            raise InputError("the dates pass the year 9999. Use a shorter --horizon.") from None

    def label(self, steps: int) -> str:
        """ISO 8601, as precise as the steps are."""
        text = self.date(steps).isoformat()
        if self.unit == "month" and self.day == 1:
            return text[:4] if self.stride % 12 == 0 and self.last.month == 1 else text[:7]
        return text if self.unit == "tick" and self.stride % _DAY else text[:10]


def place_dates(dates: Sequence[datetime]) -> tuple[list[int], Timeline]:
    """Each date's position in the unit that suits them all. They may come in any order."""
    ordered = sorted(set(dates))
    unit = _unit(ordered)
    days = Counter(date.day for date in ordered)
    month_ends = sum(date.day >= 26 for date in ordered) == len(ordered) and max(days) == 31
    day = 31 if month_ends or all(map(_ends_month, ordered)) else days.most_common(1)[0][0]
    stride = usual_stride([_position(date, unit) for date in ordered])
    return [_position(date, unit) for date in dates], Timeline(ordered[-1], unit, stride, day)


def usual_stride(positions: Sequence[int]) -> int:
    gaps = Counter(b - a for a, b in pairwise(sorted(set(positions))))
    return min(gaps, key=lambda gap: (-gaps[gap], gap), default=1)


def _ends_month(date: datetime) -> bool:
    return date.day == calendar.monthrange(date.year, date.month)[1]


def _unit(ordered: list[datetime]) -> Unit:
    gaps = {b - a for a, b in pairwise(ordered)}
    shortest = min(gaps, default=timedelta(days=1))
    # A month's first or last working day wanders by a few days.
    if shortest >= timedelta(days=25):
        same_day = len({date.day for date in ordered}) == 1 or all(map(_ends_month, ordered))
        if same_day or any(gap % shortest for gap in gaps):
            return "month"
    over_weekend = any(a.weekday() > b.weekday() for a, b in pairwise(ordered))
    if shortest == timedelta(days=1) and over_weekend and all(d.weekday() < 5 for d in ordered):
        return "weekday"
    return "tick"


def _position(date: datetime, unit: Unit) -> int:
    if unit == "month":
        return 12 * date.year + date.month - 1
    if unit == "weekday":
        return 5 * ((date - datetime.min).days // 7) + date.weekday()
    return (date - datetime.min) // _TICK
