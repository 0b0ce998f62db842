"""Recurrences that multiply earlier terms: 2, 3, 7, 43, 1807."""

from collections.abc import Iterator
from itertools import combinations_with_replacement

from outrange.forecast.rules.recurrence import Monomial, Shape, fit_recurrences
from outrange.forecast.rules.rule import Rule, Terms


def _polynomial_shape(order: int, degree: int, divisor: tuple[int, ...] = ()) -> Shape:
    """a(n) is a polynomial in the last `order` terms, over the terms at the lags of `divisor`."""
    lags = range(1, order + 1)
    products = (p for k in range(degree, -1, -1) for p in combinations_with_replacement(lags, k))
    return [Monomial(0, (0, *divisor)), *(Monomial(0, product) for product in products)]


def _balanced_shape(order: int) -> Shape:
    """Products of two terms whose lags add up to `order`, as in Somos's sequences."""
    return [Monomial(0, (lag, order - lag)) for lag in range(order // 2 + 1)]


SHAPES = sorted(
    [
        [Monomial(0, (0,)), Monomial(0, (1, 2)), Monomial(0, ())],
        *(_polynomial_shape(*size) for size in [(1, 2), (1, 3), (2, 2), (3, 2)]),
        *(_polynomial_shape(order, 2, (order + 1,)) for order in (1, 2)),
        *(_balanced_shape(order) for order in range(4, 9)),
    ],
    key=len,
)


def nonlinear_recurrences(terms: Terms) -> Iterator[Rule]:
    return fit_recurrences(terms, SHAPES, "nonlinear recurrence", cost=6)
