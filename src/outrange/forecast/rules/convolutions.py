"""Generating functions that are a product, an exponential or a reciprocal of a simpler one.

The partition numbers 1, 1, 2, 3, 5, 7, 11 are the coefficients of the product of all 1/(1 - x^k).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import comb

from outrange.forecast.rules.divisor_sums import sum_over_divisors, undo_divisor_sums
from outrange.forecast.rules.limits import SEARCH_BITS, exact_quotient, require
from outrange.forecast.rules.rule import Terms
from outrange.forecast.rules.transform import Transform

MAX_TERMS = 600
MAX_TOTAL_BITS = 1 << 20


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


EULER_PRODUCT = Transform(
    "Euler transform",
    "a(1) + a(2)*x + a(3)*x^2 + ... = a(1) times the product of 1/(1 - x^k)^b(k) for k >= 1",
    _exponents,
    _product,
    1,
    MAX_TERMS,
    MAX_TOTAL_BITS,
)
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
