"""Finds formulas that give each term from n alone."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import cache, partial
from itertools import accumulate, chain, islice, repeat
from math import gcd, prod

from flint import fmpq_poly

from outrange.forecast.rules import notation
from outrange.forecast.rules.arithmetic import (
    COMMON_BASES,
    FACTOR_FUNCTIONS,
    OTHER_BASES,
    digit_functions,
    factors,
)
from outrange.forecast.rules.expressions import (
    ARITHMETIC,
    FUNCTIONS,
    MAX_SIZE,
    Expression,
    Leaf,
    Listed,
    constant,
    list_expressions,
    rank_bits,
)
from outrange.forecast.rules.limits import SEARCH_TERMS, OutOfReachError, require, take
from outrange.forecast.rules.rule import Exact, Rule, Terms, differences, integer_bits

MAX_DEGREE = 30  # of a polynomial
MAX_ADDITIONS = 10_000_000

NEAR = range(2, 14)  # many a formula is undefined at 0 or 1
FAR = (16, 20, 27, 32, 41)  # tells apart formulas that agree on small numbers
MIN_TERMS = 4
MAX_MATCHES = 8
MAX_TERMS = 50_000
MAX_TOTAL_BITS = 1 << 25

PRIME_POWERS = [n for n in range(2, SEARCH_TERMS + 1) if len(factors(n)) == 1]

Combine = Callable[[Iterable[int]], int]
KINDS: dict[str, tuple[str, Combine]] = {
    "multiplicative function": ("product", prod),
    "additive function": ("sum", sum),
}


def polynomials(terms: Terms) -> Iterator[Rule]:
    """Proposes a constant or a polynomial in n: 1, 4, 9, 16, 25."""
    row = list(terms)
    edge: list[int] = []  # the first value of each row of differences
    while len(row) > 1 and len(edge) <= MAX_DEGREE:
        edge.append(row[0])
        row = differences(row)
        if not any(row):
            family = "polynomial" if len(edge) > 1 else "constant"
            yield Rule(
                family,
                f"a(n) = {_polynomial_text(edge)}",
                partial(_polynomial_terms, edge),
                len(edge),
            )
            return


def _polynomial_terms(edge: list[int], count: int) -> list[int]:
    require(count * len(edge) <= MAX_ADDITIONS)
    row: Iterator[int] = repeat(edge[-1])
    for start in reversed(edge[:-1]):
        row = accumulate(row, initial=start)
    return take(row, count)


def _polynomial_text(edge: list[int]) -> str:
    """Newton's forward formula, multiplied out."""
    total, binomial = fmpq_poly([0]), fmpq_poly([1])
    for k, difference in enumerate(edge, 1):
        total += binomial * difference
        binomial = binomial * fmpq_poly([-k, 1]) / k
    coefficients = [int(c) for c in total.numer().coeffs()]
    return notation.over(notation.polynomial(coefficients, "n"), int(total.denom()))


def formulas(terms: Terms) -> Iterator[Rule]:
    """Proposes small expressions in n, perhaps scaled and shifted: 1, 4, 27, 256 is n^n."""
    rules: list[Rule] = []
    for place in range(min(4, len(terms) - MIN_TERMS + 1)):  # of the term that is f(2)
        window = terms[place : place + len(NEAR)]
        if len(set(window)) > 1:
            matches = islice(_matches(window), MAX_MATCHES)
            rules += [_rule(terms, place, *_expressions()[rank], rank) for rank in matches]
    return iter(sorted(rules, key=lambda rule: rule.cost + 3 * rule.fitted))


def _matches(window: Terms) -> Iterator[int]:
    """The ranks of the expressions that begin like the window, but for scale and shift."""
    keyed = len(NEAR) if len(window) == len(NEAR) else MIN_TERMS
    outline = _outline(window)
    for rank in _by_outline(keyed).get(_outline(window[:keyed]), []):
        if _outline(_expressions()[rank][1][: len(window)]) == outline:
            yield rank


def _outline(values: Sequence[int]) -> tuple[int, ...]:
    """What is left of the values when scale and shift are taken out."""
    steps = differences(values)
    unit = gcd(*steps) * (-1 if next(filter(None, steps), 0) < 0 else 1)
    return tuple(step // (unit or 1) for step in steps)


@cache
def _expressions() -> list[Listed]:
    leaves = [Leaf("{}", lambda n: n), *map(constant, (1, 2, 3))]
    leaves += [Leaf(name, function, 2) for name, function in FACTOR_FUNCTIONS.items()]
    for bases, size in [(COMMON_BASES, 3), (OTHER_BASES, MAX_SIZE)]:
        leaves += [Leaf(*item, size) for base in bases for item in digit_functions(base).items()]
    return list_expressions(leaves, ARITHMETIC + FUNCTIONS, [(n,) for n in (*NEAR, *FAR)])


@cache
def _by_outline(length: int) -> dict[tuple[int, ...], list[int]]:
    ranks = defaultdict(list)
    for rank, (_, values) in enumerate(_expressions()):
        ranks[_outline(values[:length])].append(rank)
    return dict(ranks)


def _rule(terms: Terms, place: int, expression: Expression, values: Terms, rank: int) -> Rule:
    moved = next(k for k, value in enumerate(values) if value != values[0])
    scale = Fraction(terms[place + moved] - terms[place], values[moved] - values[0])
    addend = terms[place] - scale * values[0]
    shift = 1 - place
    term = partial(_term, expression, scale, addend, shift)
    irregular = place
    try:
        while irregular and term(irregular) == terms[irregular - 1]:
            irregular -= 1
    except OutOfReachError:
        pass

    def first(count: int) -> list[Exact]:
        require(count <= MAX_TERMS)
        later = map(term, range(irregular + 1, count + 1))
        return take(chain(terms[:irregular], later), count, MAX_TOTAL_BITS)

    formula = expression.text("m" if shift else "n")
    cost = 3 + rank_bits(rank) + 2 * bool(shift)
    if scale != 1 or addend:
        formula = notation.weighted_sum([(scale, notation.grouped(formula)), (addend, "")])
        cost += sum(map(integer_bits, (scale.numerator, scale.denominator - 1, addend.numerator)))
    if shift:
        formula += f" at m = {notation.weighted_sum([(1, 'n'), (shift, '')])}"
    text = f"a(n) = {formula}{notation.initial(terms[:irregular])}"
    return Rule("formula", text, first, irregular + (scale != 1) + (addend != 0), cost)


def _term(expression: Expression, scale: Fraction, addend: Fraction, shift: int, n: int) -> Exact:
    term = scale * expression.at((n + shift,)) + addend
    require(term.denominator == 1)
    return term.numerator


def multiplicative(terms: Terms) -> Iterator[Rule]:
    """Proposes a product or sum over the prime powers in n: the totient multiplies p^e - p^e/p."""
    wanted = tuple(terms[n - 1] for n in PRIME_POWERS if n <= len(terms))
    for family, (word, combine) in KINDS.items():
        combined = (
            combine(terms[p**e - 1] for p, e in factors(n)) for n in range(1, len(terms) + 1)
        )
        if not all(x == y for x, y in zip(combined, terms, strict=True)):
            continue
        for rank, (expression, values) in enumerate(_prime_power_expressions()):
            if values[: len(wanted)] == wanted:
                local = expression.text("p", "e")
                text = f"a(n) = the {word} of {local} over the prime powers p^e that make up n"
                first = partial(_multiplicative_terms, expression, combine)
                yield Rule(family, text, first, fitted=1, cost=4 + rank_bits(rank))
                break


@cache
def _prime_power_expressions() -> list[Listed]:
    leaves = [
        Leaf("{0}", lambda p, e: p),
        Leaf("{1}", lambda p, e: e),
        Leaf("{0}^{1}", pow),
        *map(constant, (1, 2)),
    ]
    return list_expressions(leaves, ARITHMETIC, [factors(n)[0] for n in PRIME_POWERS])


def _multiplicative_terms(expression: Expression, combine: Combine, count: int) -> list[int]:
    require(count <= MAX_TERMS)
    return take((combine(map(expression.at, factors(n))) for n in range(1, count + 1)), count)
