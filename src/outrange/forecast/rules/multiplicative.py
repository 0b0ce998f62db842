"""A product or a sum over the prime powers in n: Euler's totient multiplies p^e - p^e/p."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from math import prod

from outrange.forecast.rules.arithmetic import factors
from outrange.forecast.rules.expressions import (
    ARITHMETIC,
    Expression,
    Leaf,
    Listed,
    constant,
    list_expressions,
    rank_bits,
)
from outrange.forecast.rules.limits import SEARCH_TERMS, require, take
from outrange.forecast.rules.rule import Rule, Terms

MAX_TERMS = 50_000
PRIME_POWERS = [n for n in range(2, SEARCH_TERMS + 1) if len(factors(n)) == 1]

Combine = Callable[[Iterable[int]], int]
KINDS: dict[str, tuple[str, Combine]] = {
    "multiplicative function": ("product", prod),
    "additive function": ("sum", sum),
}


def multiplicative(terms: Terms) -> Iterator[Rule]:
    wanted = tuple(terms[n - 1] for n in PRIME_POWERS if n <= len(terms))
    for family, (word, combine) in KINDS.items():
        combined = (
            combine(terms[p**e - 1] for p, e in factors(n)) for n in range(1, len(terms) + 1)
        )
        if not all(x == y for x, y in zip(combined, terms, strict=True)):
            continue
        for rank, (expression, values) in enumerate(_expressions()):
            if values[: len(wanted)] == wanted:
                local = expression.text("p", "e")
                text = f"a(n) = the {word} of {local} over the prime powers p^e that make up n"
                first = partial(_first, expression, combine)
                yield Rule(family, text, first, fitted=1, cost=4 + rank_bits(rank))
                break


@cache
def _expressions() -> list[Listed]:
    leaves = [
        Leaf("{0}", lambda p, e: p),
        Leaf("{1}", lambda p, e: e),
        Leaf("{0}^{1}", pow),
        *map(constant, (1, 2)),
    ]
    return list_expressions(leaves, ARITHMETIC, [factors(n)[0] for n in PRIME_POWERS])


def _first(expression: Expression, combine: Combine, count: int) -> list[int]:
    require(count <= MAX_TERMS)
    return take((combine(map(expression.at, factors(n))) for n in range(1, count + 1)), count)
