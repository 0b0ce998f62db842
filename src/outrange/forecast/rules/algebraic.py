"""Generating functions A(x) that solve a polynomial equation, such as x*A^2 - A + 1 = 0."""

from collections.abc import Iterator
from functools import partial
from itertools import count as naturals
from operator import mul

from flint import fmpz_poly

from outrange.forecast.rules import notation
from outrange.forecast.rules.limits import exact_quotient, require, take
from outrange.forecast.rules.relations import only_relation, small_relation, worth_reducing
from outrange.forecast.rules.rule import Rule, Terms

MAX_DEGREE = 6
MAX_TERMS = 600
MAX_TOTAL_BITS = 1 << 20
SIZES = sorted(
    ((in_a, in_x) for in_a in range(2, MAX_DEGREE + 1) for in_x in range(1, 7)),
    key=lambda size: (size[0] + 1) * (size[1] + 1),
)
MAX_WEIGHTS = 25

Equation = dict[tuple[int, int], int]  # the weight of A^j * x^i, by (j, i)


def algebraic_series(terms: Terms) -> Iterator[Rule]:
    size = len(terms)
    series = (fmpz_poly(list(terms)) ** j for j in range(MAX_DEGREE + 1))
    powers = [[int(power[k]) for k in range(size)] for power in series]
    for in_a, in_x in SIZES:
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
        first = partial(_first, equation, terms[0])
        yield Rule("algebraic generating function", _text(equation, terms[0]), first, fitted, 6)


def _first(equation: Equation, start: int, count: int) -> list[int]:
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


def _text(equation: Equation, start: int) -> str:
    sign = 1 if next(iter(equation.values())) > 0 else -1
    left = notation.weighted_sum(
        (sign * weight, notation.product(notation.power("x", i), notation.power("A", j)))
        for (j, i), weight in equation.items()
    )
    return f"A = a(1) + a(2)*x + a(3)*x^2 + ... solves {left} = 0{notation.initial([start])}"
