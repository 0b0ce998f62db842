"""Sums over the divisors of n: the sum of their squares is 1, 5, 10, 21, 26, 50."""

from outrange.forecast.rules.rule import Terms
from outrange.forecast.rules.transform import Transform

MAX_TERMS = 50_000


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


DIVISOR_SUMS = Transform(
    "divisor sums",
    "a(n) = the sum of b(k) over the divisors k of n",
    undo_divisor_sums,
    lambda _, terms: sum_over_divisors(terms),
    max_terms=MAX_TERMS,
)
MOEBIUS_INVERSE = Transform(
    "Möbius inverse",
    "the sum of a(k) over the divisors k of n is b(n)",
    sum_over_divisors,
    lambda _, sums: undo_divisor_sums(sums),
    max_terms=MAX_TERMS,
)
