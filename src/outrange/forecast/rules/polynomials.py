"""Constants and polynomials in n: 1, 4, 9, 16, 25."""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate, repeat

from flint import fmpq_poly

from outrange.forecast.rules import notation
from outrange.forecast.rules.evidence import differences
from outrange.forecast.rules.limits import require, take
from outrange.forecast.rules.rule import Rule, Terms

MAX_DEGREE = 30
MAX_ADDITIONS = 10_000_000


def polynomials(terms: Terms) -> Iterator[Rule]:
    row = list(terms)
    edge: list[int] = []  # the first value of each row of differences
    while len(row) > 1 and len(edge) <= MAX_DEGREE:
        edge.append(row[0])
        row = differences(row)
        if not any(row):
            family = "polynomial" if len(edge) > 1 else "constant"
            yield Rule(family, f"a(n) = {_formula(edge)}", partial(_first, edge), len(edge))
            return


def _first(edge: list[int], count: int) -> list[int]:
    require(count * len(edge) <= MAX_ADDITIONS)
    row: Iterator[int] = repeat(edge[-1])
    for start in reversed(edge[:-1]):
        row = accumulate(row, initial=start)
    return take(row, count)


def _formula(edge: list[int]) -> str:
    """Newton's forward formula, multiplied out."""
    total, binomial = fmpq_poly([0]), fmpq_poly([1])
    for k, difference in enumerate(edge, 1):
        total += binomial * difference
        binomial = binomial * fmpq_poly([-k, 1]) / k
    coefficients = [int(c) for c in total.numer().coeffs()]
    return notation.over(notation.polynomial(coefficients, "n"), int(total.denom()))
