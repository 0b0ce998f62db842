"""What a user can say about a file, where the file leaves it open."""

from dataclasses import dataclass

from outrange.core.errors import InputError, unknown
from outrange.forecast.numerals import MARKS

LAYOUTS = ("list", "rows", "table")
ABSENT = ("missing", "zero")


@dataclass(frozen=True)
class Hints:
    column: str | None = None
    layout: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    absent: str = "missing"

    def __post_init__(self) -> None:
        if self.layout is not None and self.layout not in LAYOUTS:
            raise InputError(unknown("layout", self.layout, LAYOUTS))
        if self.decimal is not None and self.decimal not in MARKS:
            raise InputError(unknown("decimal mark", self.decimal, MARKS))
        if self.absent not in ABSENT:
            raise InputError(unknown("meaning of absent dates", self.absent, ABSENT))

    @property
    def fills_zeros(self) -> bool:
        return self.absent == "zero"

    @property
    def mark(self) -> str | None:
        return MARKS[self.decimal] if self.decimal else None

    def refuse_table_options(self) -> None:
        given = {
            "--column": self.column is not None,
            "--date-format": self.date_format is not None,
            "--absent": self.fills_zeros,
        }
        for name, is_given in given.items():
            if is_given:
                raise InputError(f"{name} is for tables, and this is not one. Remove it.")
