"""Linear recurrences with constant coefficients, perhaps plus a polynomial: 1, 1, 2, 3, 5, 8."""

from collections.abc import Iterator

from outrange.forecast.rules.recurrence import fit_recurrences, linear_shape
from outrange.forecast.rules.rule import Rule, Terms

SHAPES = sorted(
    [linear_shape(order) for order in range(1, 25)]
    + [linear_shape(order, 0, added) for order in range(1, 9) for added in range(3)],
    key=len,
)


def linear_recurrences(terms: Terms) -> Iterator[Rule]:
    return fit_recurrences(terms, SHAPES, "linear recurrence", cost=0)
