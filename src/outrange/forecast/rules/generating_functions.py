"""Finds rules for the generating function A(x) = a(1) + a(2)*x + a(3)*x^2 + ... of a sequence."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count as naturals
from math import comb
from operator import mul

from flint import fmpz_poly

from outrange.forecast.rules import notation
from outrange.forecast.rules.limits import SEARCH_BITS, exact_quotient, require, take
from outrange.forecast.rules.relations import only_relation, small_relation, worth_reducing
from outrange.forecast.rules.rule import Rule, Terms
from outrange.forecast.rules.transforms import Transform, sum_over_divisors, undo_divisor_sums

MAX_DEGREE = 6
MAX_TERMS = 600
MAX_TOTAL_BITS = 1 << 20
_EQUATION_SIZES = sorted(
    ((in_a, in_x) for in_a in range(2, MAX_DEGREE + 1) for in_x in range(1, 7)),
    key=lambda size: (size[0] + 1) * (size[1] + 1),
)
MAX_WEIGHTS = 25

Equation = dict[tuple[int, int], int]  # the weight of A^j * x^i, by (j, i)


def algebraic_series(terms: Terms) -> Iterator[Rule]:
    """Proposes polynomial equations that A solves, such as x*A^2 - A + 1 = 0."""
    size = len(terms)
    series = (fmpz_poly(list(terms)) ** j for j in range(MAX_DEGREE + 1))
    powers = [[int(power[k]) for k in range(size)] for power in series]
    for in_a, in_x in _EQUATION_SIZES:
        shape = [(j, i) for j in range(in_a, -1, -1) for i in range(in_x, -1, -1)]
        if len(shape) > MAX_WEIGHTS:
            return
        columns = [([0] * i + powers[j])[:size] for j, i in shape]
        if len(shape) <= size and (relation := only_relation(columns)):
            weights, fitted = relation
        elif worth_reducing(terms, size, len(shape)) and (small := small_relation(columns)):
            weights, fitted = small, size - 1
        else:
            continue
        equation = {key: weight for key, weight in zip(shape, weights, strict=True) if weight}
        first = partial(_algebraic_terms, equation, terms[0])
        yield Rule(
            "algebraic generating function", _equation_text(equation, terms[0]), first, fitted, 6
        )


def _algebraic_terms(equation: Equation, start: int, count: int) -> list[int]:
    require(count <= MAX_TERMS)
    return take(_solve(equation, start), count, MAX_TOTAL_BITS)


def _solve(equation: Equation, start: int) -> Iterator[int]:
    """Past the first term, the equation's coefficient of x^k is linear in the newest one."""
    degree = max(j for j, _ in equation)
    slopes = [j * start ** max(j - 1, 0) for j in range(degree + 1)]
    slope = sum(weight * slopes[j] for (j, i), weight in equation.items() if i == 0)
    require(slope != 0)
    powers = [[start**j] for j in range(degree + 1)]
    yield start
    for k in naturals(1):
        powers[0].append(0)
        powers[1].append(0)
        for j in range(2, degree + 1):
            powers[j].append(sum(map(mul, powers[1], reversed(powers[j - 1]))))
        rest = sum(weight * powers[j][k - i] for (j, i), weight in equation.items() if i <= k)
        term = exact_quotient(-rest, slope)
        for power, share in zip(powers, slopes, strict=True):
            power[k] += share * term
        yield term


def _equation_text(equation: Equation, start: int) -> str:
    sign = 1 if next(iter(equation.values())) > 0 else -1
    left = notation.weighted_sum(
        (sign * weight, notation.product(notation.power("x", i), notation.power("A", j)))
        for (j, i), weight in equation.items()
    )
    return f"A = a(1) + a(2)*x + a(3)*x^2 + ... solves {left} = 0{notation.initial([start])}"


@dataclass(frozen=True)
class Convolution:
    """lead(n)*a(n+1) is the sum of weight(n, k)*b(k)*a(n+1-k) for k = 1..n; weight(n, n) is 1."""

    lead: Callable[[int], int] = lambda n: 1
    weight: Callable[[int, int], int] = lambda n, k: 1

    def forward(self, a: Terms) -> list[int]:
        b: list[int] = []
        for n in range(1, len(a)):
            b.append(exact_quotient(self.lead(n) * a[n] - self._sum(n, a, b), a[0]))
            require(b[-1].bit_length() <= SEARCH_BITS)
        return b

    def backward(self, kept: Terms, b: Terms) -> Iterator[int]:
        a = list(kept)
        yield from kept
        for n in range(1, len(b) + 1):
            a.append(exact_quotient(self._sum(n, a, b[:n]), self.lead(n)))
            yield a[-1]

    def transform(self, name: str, text: str) -> Transform:
        return Transform(name, text, self.forward, self.backward, 1, MAX_TERMS, MAX_TOTAL_BITS)

    def _sum(self, n: int, a: Terms, b: Terms) -> int:
        return sum(self.weight(n, k) * term * a[n - k] for k, term in enumerate(b, 1))


_LOGARITHMIC_DERIVATIVE = Convolution(lead=lambda n: n)


def _exponents(terms: Terms) -> list[int]:
    weighted = undo_divisor_sums(_LOGARITHMIC_DERIVATIVE.forward(terms))
    return [exact_quotient(term, k) for k, term in enumerate(weighted, 1)]


def _product(kept: Terms, exponents: Terms) -> Iterator[int]:
    weighted = [k * exponent for k, exponent in enumerate(exponents, 1)]
    return _LOGARITHMIC_DERIVATIVE.backward(kept, sum_over_divisors(weighted))


# The partition numbers 1, 1, 2, 3, 5, 7, 11 are the coefficients of the product of all 1/(1 - x^k).
EULER_PRODUCT = Transform(
    "Euler transform",
    "a(1) + a(2)*x + a(3)*x^2 + ... = a(1) times the product of 1/(1 - x^k)^b(k) for k >= 1",
    _exponents,
    _product,
    1,
    MAX_TERMS,
    MAX_TOTAL_BITS,
)
# A may be a product, an exponential or a reciprocal of a simpler series.
CONVOLUTIONS = (
    EULER_PRODUCT,
    _LOGARITHMIC_DERIVATIVE.transform(
        "exponential of a series", "n*a(n+1) = the sum of b(k)*a(n+1-k) for k = 1..n"
    ),
    Convolution().transform(
        "reciprocal of a series", "a(n+1) = the sum of b(k)*a(n+1-k) for k = 1..n"
    ),
    Convolution(weight=lambda n, k: comb(n - 1, k - 1)).transform(
        "exponential transform", "a(n+1) = the sum of binomial(n-1, k-1)*b(k)*a(n+1-k) for k = 1..n"
    ),
    Convolution(weight=comb).transform(
        "binomial convolution", "a(n+1) = the sum of binomial(n, k)*b(k)*a(n+1-k) for k = 1..n"
    ),
)
