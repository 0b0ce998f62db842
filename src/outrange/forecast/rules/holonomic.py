"""Linear recurrences whose coefficients are polynomials in n: 1, 1, 2, 5, 14, 42, 132."""

from collections.abc import Iterator

from outrange.forecast.rules.recurrence import fit_recurrences, linear_shape
from outrange.forecast.rules.rule import Rule, Terms

FAMILY = "recurrence with polynomial coefficients"
SHAPES = sorted(
    (
        linear_shape(order, degree, added)
        for order in range(1, 9)
        for degree in range(1, 9)
        for added in (-1, 0, 1)
        if (order + 1) * (degree + 1) <= 30
    ),
    key=len,
)


def holonomic_recurrences(terms: Terms) -> Iterator[Rule]:
    return fit_recurrences(terms, SHAPES, FAMILY, cost=2)
