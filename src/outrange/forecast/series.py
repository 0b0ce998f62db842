"""A sequence as it was read, and its forecast."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from outrange.core.escaping import printable
from outrange.forecast.numerals import Number

if TYPE_CHECKING:
    from outrange.forecast.timeline import Timeline  # it loads pandas


@dataclass(frozen=True)
class Series:
    id: str | int
    place: str
    """Where it was found, for messages."""
    values: tuple[Number | None, ...] = ()
    """Evenly spaced; None at a missing date."""
    timeline: "Timeline | None" = None
    line: int | None = None
    label: str | None = None
    warnings: tuple[str, ...] = ()
    error: str | None = None
    """Why it could not be read, in a file that holds others too."""


@dataclass(frozen=True)
class Forecast:
    """Holds one sequence's continuation, which is exact if `rule` is set, and else an estimate.

    Attributes:
        id: The sequence's name in its file.
        forecast: The next values.
        method: What made them: "rule", "hybrid" or "statistical".
        rule: The exact rule, in words.
        lower: An estimate's lower bounds.
        upper: An estimate's upper bounds.
        level: The share of the true values that the bounds should cover.
        dates: The dates of the next values, if the given ones had dates.
        label: The label before the id, in a file whose lines have both.
        warnings: What was assumed or left out on the way.
        error: Why there is no forecast, for a bad sequence among several.
        seasons: The lengths of the cycles that an estimate uses.
        past: The sequence as it was read.
    """

    id: str | int
    forecast: tuple[int | float, ...] = ()
    method: str | None = None
    rule: str | None = None
    spare: int | None = None
    """How many given values the rule predicts without being fitted on them."""
    lower: tuple[int | float, ...] | None = None
    upper: tuple[int | float, ...] | None = None
    level: float | None = None
    models: Mapping[str, float] | None = None
    """The forecasters behind an estimate, with their weights."""
    season: int | None = None
    """The shortest of `seasons`."""
    dates: tuple[str, ...] | None = None
    line: int | None = None
    """In a file with a sequence on each line, since ids may repeat."""
    label: str | None = None
    warnings: tuple[str, ...] = ()
    error: str | None = None
    seasons: tuple[int, ...] | None = None
    past: Series | None = field(default=None, repr=False, compare=False)

    @property
    def name(self) -> str:
        """Fit to print or draw: an id may hold control characters, or half an emoji."""
        name = f"{self.label} {self.id} (line {self.line})" if self.label else str(self.id)
        return printable(name)
