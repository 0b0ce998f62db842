"""A small expression in n, perhaps scaled and shifted: 1, 4, 27, 256, 3125 is n^n."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cache, partial
from itertools import chain, islice
from math import gcd

from outrange.forecast.rules import notation
from outrange.forecast.rules.arithmetic import FACTOR_FUNCTIONS
from outrange.forecast.rules.digits import COMMON_BASES, OTHER_BASES, digit_functions
from outrange.forecast.rules.evidence import differences, integer_bits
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
from outrange.forecast.rules.limits import OutOfReachError, require, take
from outrange.forecast.rules.rule import Exact, Rule, Terms

NEAR = range(2, 14)  # many a formula is undefined at 0 or 1
FAR = (16, 20, 27, 32, 41)  # tells apart formulas that agree on small numbers
MIN_TERMS = 4
MAX_MATCHES = 8
MAX_TERMS = 50_000
MAX_TOTAL_BITS = 1 << 25


def formulas(terms: Terms) -> Iterator[Rule]:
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
