"""Exact patterns in lists too short for a rule or a fair back-test: 2, 4, 8 goes on with 16."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from outrange.forecast.limits import FEW_VALUES
from outrange.forecast.rules.limits import OutOfReachError, take

_TOTAL_BITS = 1 << 22
Values = Sequence[Fraction]


class Pattern(NamedTuple):
    name: str
    reads: int
    needs: int
    following: Callable[[Values], Fraction]

    def fits(self, values: Values) -> bool:
        checked = range(self.reads, len(values))
        return len(values) >= self.needs and all(
            self.following(values[:n]) == values[n] for n in checked
        )

    def after(self, values: Values) -> Iterator[Fraction]:
        while True:
            values = [*values[-self.reads :], self.following(values)]
            yield values[-1]


_PATTERNS = (
    Pattern("equal steps", 2, 3, lambda a: 2 * a[-1] - a[-2]),
    Pattern("equal ratios", 2, 3, lambda a: a[-1] ** 2 / a[-2]),
    Pattern("alternation", 2, 4, lambda a: a[-2]),
    Pattern("sums of the last two", 2, 4, lambda a: a[-1] + a[-2]),
    Pattern("steps that change evenly", 3, 4, lambda a: 3 * (a[-1] - a[-2]) + a[-3]),
)


def continue_pattern(
    values: Sequence[Fraction | None], horizon: int
) -> tuple[str, list[Fraction]] | None:
    """The first pattern that a short list follows, by name, and its next values."""
    known = [value for value in values if value is not None]
    if len(values) >= FEW_VALUES or len(known) < len(values) or len(set(known)) == 1:
        return None
    for pattern in _PATTERNS:
        try:
            if pattern.fits(known):
                return pattern.name, take(pattern.after(known), horizon, _TOTAL_BITS)
        except (ZeroDivisionError, OutOfReachError):
            continue
    return None
