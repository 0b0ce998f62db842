"""The calendar behind a column of dates: each date's step, and the dates of later steps."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta, tzinfo

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from outrange.core.errors import InputError

Integers = NDArray[np.int64]
Times = pd.DatetimeIndex | Integers
# A position counts microseconds from a Monday, or else days in months of equal length.
_MONDAY = datetime(2001, 1, 1)
_HOUR = 3600 * 10**6
_DAY, _WEEK = 24 * _HOUR, 168 * _HOUR
_MONTH = 32


@dataclass(frozen=True)
class Timeline:
    cycle: int
    slots: tuple[int, ...]
    """The positions in each cycle that have a value, such as the opening hours in a week."""
    last: int = 0
    """The last value's step."""
    day: pd.offsets.BaseOffset | None = None
    """From the first of a month to its date, where positions count months."""
    zone: tzinfo | None = None

    def steps(self, positions: Integers) -> tuple[Integers, NDArray[np.bool_]]:
        """Each position's step, and whether it falls on a slot."""
        cycles, within = np.divmod(positions, self.cycle)
        steps = cycles * len(self.slots) + np.searchsorted(self.slots, within)
        return steps, np.isin(within, self.slots)

    @property
    def seasons(self) -> tuple[float, ...]:
        """The steps in a day, a week and a year, as far as they can be seasons."""
        rate = len(self.slots) / self.cycle
        days = len({slot // _DAY for slot in self.slots})
        daily = len(self.slots) / days if self.cycle == _WEEK else rate * _DAY
        spans = [rate * _HOUR * (daily > 400), daily, rate * _WEEK]
        year = rate * (12 * _MONTH if self.day else 365.25 * _DAY)
        whole = [round(s) for s in spans if not self.day and abs(s - round(s)) < 1e-6]
        return tuple(season for season in (*whole, round(year, 3)) if season >= 2)

    def label(self, steps: int) -> str:
        """The date so many steps after the last value, in ISO 8601, as precise as the steps are."""
        cycles, slot = divmod(self.last + steps, len(self.slots))
        position = cycles * self.cycle + self.slots[slot]
        try:
            if self.day is None:
                date = _MONDAY.replace(tzinfo=self.zone) + timedelta(microseconds=position)
                is_daily = not self.cycle % _DAY and len({s % _DAY for s in self.slots}) == 1
                return date.isoformat()[: 10 if is_daily else None]
            months, day = divmod(position, _MONTH)
            date = datetime(months // 12, months % 12 + 1, 1)
        except (ValueError, OverflowError):
            raise InputError("the dates pass the year 9999. Use a shorter --horizon.") from None
        if day or self.day != pd.DateOffset(day=1):
            return (date + (pd.DateOffset(day=day) if day else self.day)).isoformat()[:10]
        return date.isoformat()[: 4 if self.slots == (0,) and not self.cycle % (12 * _MONTH) else 7]


def place_times(dates: Times, is_sparse: bool = False) -> tuple[Integers, Timeline]:
    """Each date's position, and the calendar that suits them all. They may come in any order.

    Where they are sparse, most steps may be absent, and no gap is taken for a closing time.
    """
    fit = _even_calendar if is_sparse else fit_calendar
    if not isinstance(dates, pd.DatetimeIndex):
        return dates, fit(dates)
    ticks = (dates.to_numpy("M8[us]") - np.datetime64(_MONDAY)).astype(np.int64)
    gaps, days = np.diff(np.unique(ticks)), dates.day.to_numpy()
    shortest = min(gaps, default=_DAY)
    months = _MONTH * (12 * dates.year.to_numpy(np.int64) + dates.month.to_numpy() - 1)
    days = np.where(days >= 28, days.max(), days)
    # A month's first or last working day wanders by a few days.
    if shortest >= 25 * _DAY and (len(set(days)) == 1 or (gaps % shortest).any()):
        return months, replace(fit(months, 12 * _MONTH), day=_day_of_month(dates))
    if shortest >= 5 * _DAY and len(set(days)) <= min(3, len(days) / 2):
        return months + days, replace(fit_calendar(months + days, _MONTH), day=pd.DateOffset(day=1))
    return ticks, fit(ticks, _DAY, _WEEK)


def _even_calendar(positions: Integers, *_: int) -> Timeline:
    """The longest even steps that reach every position."""
    stride = int(np.gcd.reduce(positions - positions[0])) or 1
    return Timeline(stride, (int(positions[0] % stride),))


def fit_calendar(positions: Integers, *cycles: int) -> Timeline:
    """Even steps, unless most of their gaps come back in one of the cycles, as closing times do."""
    known = np.unique(positions)
    stride = int(min(pd.Series(np.diff(known)).mode(), default=1))
    best = Timeline(stride, (int(known[len(known) // 2] % stride),))

    def gaps(timeline: Timeline) -> float:
        steps, fits = timeline.steps(known)
        return float(np.ptp(steps) + 1 - len(known)) if fits.all() else np.inf

    is_even = gaps(best) < np.inf
    for cycle in (cycle for cycle in cycles if cycle >= stride):
        slots, counts = np.unique(known % cycle, return_counts=True)
        if len(known) >= 2 * len(slots) + is_even and (is_even or counts.min() > 1):
            closing = [Timeline(cycle, tuple(slots.tolist()))]
            if cycle == _DAY:  # one weekend is evidence enough
                working = np.add.outer(_DAY * np.arange(5), slots).ravel()
                closing.append(Timeline(_WEEK, tuple(working.tolist())))
            for timeline in closing:
                best = timeline if 2 * gaps(timeline) < gaps(best) else best
    return best


def _day_of_month(dates: pd.DatetimeIndex) -> pd.offsets.BaseOffset:
    usual = pd.DateOffset(day=int(np.bincount(dates.day).argmax()))
    if dates.day.nunique() == 1:
        return usual
    latest = dates.sort_values()[-24:].normalize()
    days = [pd.DateOffset(day=31), usual, pd.offsets.BMonthEnd(0), pd.offsets.BMonthBegin(0)]
    days += [pd.offsets.WeekOfMonth(0, week=w, weekday=latest[-1].day_of_week) for w in range(4)]
    return max(days, key=lambda day: sum(date.replace(day=1) + day == date for date in latest))
