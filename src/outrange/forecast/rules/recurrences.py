"""Finds recurrences: weighted sums of products of terms that are zero at every n."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import combinations_with_replacement
from math import log2, prod
from typing import NamedTuple

from outrange.forecast.rules import notation
from outrange.forecast.rules.limits import OutOfReachError, largest_bits, require, take
from outrange.forecast.rules.relations import (
    PRIME,
    may_be_related,
    only_relation,
    small_relation,
    worth_reducing,
)
from outrange.forecast.rules.rule import Exact, Rule, Terms

MAX_IRREGULAR = 3  # leading terms that need not obey the recurrence
MAX_SOLVED_BITS = 1 << 17  # unknowns × bits of a term
MAX_PRODUCTS = 3_000_000

_LINEAR = "linear recurrence"
_HOLONOMIC = "recurrence with polynomial coefficients"

MAX_LATTICE_WEIGHTS = 24
WHOLE_TERMS = 10  # a chance relation soon divides with a remainder
_LATTICE_SIZES = sorted(
    ((order, degree) for order in range(1, 17) for degree in range(6)),
    key=lambda size: (size[0] + 1) * (size[1] + 1),
)


class Monomial(NamedTuple):
    """n^power times a(n - lag) for each lag, in ascending order. Lag 0 occurs at most once."""

    power: int
    lags: tuple[int, ...]

    def column(self, terms: Terms, order: int) -> list[int]:
        """Its values from n = order + 1 on."""
        values = [n**self.power for n in range(order + 1, len(terms) + 1)]
        for lag in self.lags:
            values = [x * y for x, y in zip(values, terms[order - lag :], strict=False)]
        return values


Shape = Sequence[Monomial]
Weighted = list[tuple[int, Monomial]]


def _linear_shape(order: int, degree: int = 0, added_degree: int = -1) -> Shape:
    """Coefficients are polynomials of `degree` in n; one of `added_degree` stands alone."""
    shape = [Monomial(power, (lag,)) for lag in range(order + 1) for power in range(degree + 1)]
    return shape + [Monomial(power, ()) for power in range(added_degree + 1)]


def _order_of(shape: Shape) -> int:
    return max(monomial.lags[-1] for monomial in shape if monomial.lags)


@dataclass(frozen=True)
class Recurrence:
    """a(n) = numerator / denominator, after the initial terms."""

    numerator: Weighted
    denominator: Weighted
    initial: Terms

    @classmethod
    def solved(cls, shape: Shape, weights: Sequence[int], initial: Terms) -> "Recurrence | None":
        """The relation solved for a(n), if it holds a(n)."""
        pairs = [(weight, part) for weight, part in zip(weights, shape, strict=True) if weight]
        below = [(w, Monomial(m.power, m.lags[1:])) for w, m in pairs if 0 in m.lags]
        if not below:
            return None
        sign = 1 if below[-1][0] > 0 else -1
        above = [(-sign * w, m) for w, m in pairs if 0 not in m.lags]
        return cls(above, [(sign * w, m) for w, m in below], initial)

    def rule(self, family: str, fitted: int, cost: float) -> Rule:
        above, below = _formula(self.numerator), _formula(self.denominator)
        if below != "1":
            above = f"{notation.grouped(above)}/{notation.atom(below)}"
        text = f"a(n) = {above}{notation.initial(self.initial)}"
        return Rule(family, text, self.first, fitted, cost)

    def first(self, count: int) -> list[Exact]:
        require(count * len(self.numerator + self.denominator) <= MAX_PRODUCTS)
        return take(self._run(), count)

    def _run(self) -> Iterator[Exact]:
        terms: list[Exact] = list(self.initial)
        yield from self.initial
        while below := _next_value(self.denominator, terms):
            above = _next_value(self.numerator, terms)
            whole, rest = divmod(above, below)
            terms.append(Fraction(above) / below if rest else whole)
            yield terms[-1]


def _fit_recurrences(
    terms: Terms, shapes: Iterable[Shape], family: str, cost: float
) -> Iterator[Rule]:
    """For each shape, smallest first, the one recurrence of that shape that leaves spare terms."""
    bits, reduced = largest_bits(terms), [term % PRIME for term in terms]

    @cache
    def residues(monomial: Monomial) -> list[int]:
        return [x % PRIME for x in monomial.column(reduced, max(monomial.lags, default=0))]

    def rows_to_spare(shape: Shape) -> int:
        return len(terms) - _order_of(shape) - len(shape)

    # Where no relation holds among a large shape's monomials, none holds among some of them.
    hopeful: list[Shape] = []
    unrelated: list[set[Monomial]] = []
    for shape in reversed([shape for shape in shapes if len(shape) < len(terms)]):
        if any(large.issuperset(shape) for large in unrelated):
            continue
        if (room := rows_to_spare(shape)) < 0 or len(shape) * bits > MAX_SOLVED_BITS:
            continue
        regular_rows = len(shape) + max(room - MAX_IRREGULAR, 0)
        if may_be_related([residues(monomial) for monomial in shape], regular_rows):
            hopeful.append(shape)
        elif room >= MAX_IRREGULAR:
            unrelated.append(set(shape))

    for shape in reversed(hopeful):
        order, room = _order_of(shape), rows_to_spare(shape)
        columns = [monomial.column(terms, order) for monomial in shape]
        for irregular in range(min(room, MAX_IRREGULAR) + 1):
            if relation := only_relation([column[irregular:] for column in columns]):
                weights, rows = relation
                start = order + irregular
                if recurrence := Recurrence.solved(shape, weights, terms[:start]):
                    # Each larger shape or later start is one more try at the same terms.
                    tries = 2 * log2(max(len(shape) - 2, 1)) + 3 * irregular
                    yield recurrence.rule(family, start + rows, cost + tries)
                break


def _next_value(parts: Weighted, terms: list[Exact]) -> Exact:
    n = len(terms) + 1
    total: Exact = 0
    for weight, (power, lags) in parts:
        total += prod([terms[-lag] for lag in lags], start=weight * n**power)
    return total


def _formula(parts: Weighted) -> str:
    """Each product of earlier terms, with the polynomial in n that multiplies it."""
    pieces: list[tuple[int, str]] = []
    for lags in dict.fromkeys(monomial.lags for _, monomial in parts):
        name = notation.product(
            *(notation.power(f"a(n-{lag})", lags.count(lag)) for lag in dict.fromkeys(lags))
        )
        factor = [(w, notation.power("n", m.power)) for w, m in reversed(parts) if m.lags == lags]
        if len(factor) == 1 or not lags:
            pieces += [(weight, notation.product(power, name)) for weight, power in factor]
        else:
            sign = 1 if factor[0][0] > 0 else -1
            inside = notation.weighted_sum((sign * weight, power) for weight, power in factor)
            pieces.append((sign, f"({inside})*{name}"))
    return notation.weighted_sum(pieces)


_LINEAR_SHAPES = sorted(
    [_linear_shape(order) for order in range(1, 25)]
    + [_linear_shape(order, 0, added) for order in range(1, 9) for added in range(3)],
    key=len,
)


def linear_recurrences(terms: Terms) -> Iterator[Rule]:
    """Proposes constant coefficients, perhaps plus a polynomial: 1, 1, 2, 3, 5, 8."""
    return _fit_recurrences(terms, _LINEAR_SHAPES, _LINEAR, cost=0)


_HOLONOMIC_SHAPES = sorted(
    (
        _linear_shape(order, degree, added)
        for order in range(1, 9)
        for degree in range(1, 9)
        for added in (-1, 0, 1)
        if (order + 1) * (degree + 1) <= 30
    ),
    key=len,
)


def holonomic_recurrences(terms: Terms) -> Iterator[Rule]:
    """Proposes coefficients that are polynomials in n: 1, 1, 2, 5, 14, 42, 132."""
    return _fit_recurrences(terms, _HOLONOMIC_SHAPES, _HOLONOMIC, cost=2)


def _polynomial_shape(order: int, degree: int, divisor: tuple[int, ...] = ()) -> Shape:
    """a(n) is a polynomial in the last `order` terms, over the terms at the lags of `divisor`."""
    lags = range(1, order + 1)
    products = (p for k in range(degree, -1, -1) for p in combinations_with_replacement(lags, k))
    return [Monomial(0, (0, *divisor)), *(Monomial(0, product) for product in products)]


def _balanced_shape(order: int) -> Shape:
    """Products of two terms whose lags add up to `order`, as in Somos's sequences."""
    return [Monomial(0, (lag, order - lag)) for lag in range(order // 2 + 1)]


_NONLINEAR_SHAPES = sorted(
    [
        [Monomial(0, (0,)), Monomial(0, (1, 2)), Monomial(0, ())],
        *(_polynomial_shape(*size) for size in [(1, 2), (1, 3), (2, 2), (3, 2)]),
        *(_polynomial_shape(order, 2, (order + 1,)) for order in (1, 2)),
        *(_balanced_shape(order) for order in range(4, 9)),
    ],
    key=len,
)


def nonlinear_recurrences(terms: Terms) -> Iterator[Rule]:
    """Proposes recurrences that multiply earlier terms: 2, 3, 7, 43, 1807."""
    return _fit_recurrences(terms, _NONLINEAR_SHAPES, "nonlinear recurrence", cost=6)


def small_recurrences(terms: Terms) -> Iterator[Rule]:
    """Proposes linear recurrences too long to solve for, which show by their small weights."""
    for order, degree in _LATTICE_SIZES:
        shape = _linear_shape(order, degree)
        if len(shape) > MAX_LATTICE_WEIGHTS or not worth_reducing(
            terms, len(terms) - order, len(shape)
        ):
            continue
        weights = small_relation([monomial.column(terms, order) for monomial in shape])
        if weights and (recurrence := Recurrence.solved(shape, weights, terms[:order])):
            family = _HOLONOMIC if degree else _LINEAR
            rule = recurrence.rule(family, fitted=len(terms) - 1, cost=2)
            try:
                rule.integers(len(terms) + WHOLE_TERMS)
            except OutOfReachError:
                continue
            yield rule
