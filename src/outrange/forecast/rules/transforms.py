"""Turns a sequence a into a sequence b that may have a simpler rule, and the rule back."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, pairwise
from operator import mul

from outrange.forecast.rules import notation
from outrange.forecast.rules.limits import (
    TOTAL_BITS,
    OutOfReachError,
    exact_quotient,
    require,
    take,
)
from outrange.forecast.rules.rule import Family, Rule, Terms, convincing, differences

TRANSFORM_BITS = 5.0

MAX_DIVISOR_TERMS = 50_000


@dataclass(frozen=True)
class Transform:
    name: str
    text: str  # a in terms of b
    forward: Callable[[Terms], list[int]]  # a to b, or OutOfReachError
    backward: Callable[[Terms, Terms], Iterable[int]]  # the kept terms and b, to a
    kept: int = 0  # leading terms of a that b does not tell; b is shorter by so many
    max_terms: int = 1_000_000
    max_total_bits: int = TOTAL_BITS

    def of(self, inner: Family) -> Family:
        return partial(self._rules, inner)

    def _rules(self, inner: Family, terms: Terms) -> Iterator[Rule]:
        try:
            transformed = self.forward(terms)
        except OutOfReachError:
            return
        kept = terms[: self.kept]
        for rule in convincing(transformed, inner):
            yield Rule(
                f"{self.name} ({rule.family})",
                f"{self.text}{notation.initial(kept)}, where {notation.renamed(rule.text)}",
                partial(self._first, kept, rule),
                rule.fitted + self.kept,
                rule.cost + TRANSFORM_BITS,
            )
            return

    def _first(self, kept: Terms, rule: Rule, count: int) -> list[int]:
        require(count <= self.max_terms)
        terms = self.backward(kept, rule.integers(count - self.kept))
        return take(terms, count, self.max_total_bits)


# The steps between terms may have the rule: the ratios in 2, 6, 30, 210, 2310 are the primes.
DIFFERENCES = Transform(
    "differences",
    "a(n+1) = a(n) + b(n)",
    differences,
    lambda kept, steps: accumulate(steps, initial=kept[0]),
    kept=1,
)
RATIOS = Transform(
    "ratios",
    "a(n+1) = a(n)*b(n)",
    lambda terms: [exact_quotient(later, earlier) for earlier, later in pairwise(terms)],
    lambda kept, ratios: accumulate(ratios, mul, initial=kept[0]),
    kept=1,
)
PARTIAL_SUMS = Transform(
    "partial sums",
    "a(1) + ... + a(n) = b(n)",
    lambda terms: list(accumulate(terms)),
    lambda _, sums: differences([0, *sums]),
)
LATER_TERMS = Transform(
    "later terms", "a(n+1) = b(n)", lambda terms: list(terms[1:]), chain, kept=1
)


def sum_over_divisors(terms: Terms) -> list[int]:
    sums = [0] * len(terms)
    for divisor, term in enumerate(terms, 1):
        for place in range(divisor - 1, len(terms), divisor):
            sums[place] += term
    return sums


def undo_divisor_sums(sums: Terms) -> list[int]:
    """Möbius inversion."""
    terms = list(sums)
    for divisor in range(1, len(terms) + 1):
        for place in range(2 * divisor - 1, len(terms), divisor):
            terms[place] -= terms[divisor - 1]
    return terms


# The sum of the squares of n's divisors is 1, 5, 10, 21, 26, 50.
DIVISOR_SUMS = Transform(
    "divisor sums",
    "a(n) = the sum of b(k) over the divisors k of n",
    undo_divisor_sums,
    lambda _, terms: sum_over_divisors(terms),
    max_terms=MAX_DIVISOR_TERMS,
)
MOEBIUS_INVERSE = Transform(
    "Möbius inverse",
    "the sum of a(k) over the divisors k of n is b(n)",
    sum_over_divisors,
    lambda _, sums: undo_divisor_sums(sums),
    max_terms=MAX_DIVISOR_TERMS,
)
