"""Each term comes from the digits of the last: 1, 2, 4, 8, 16, 23, 28 adds their sum."""

from collections.abc import Callable, Iterator
from functools import partial

from outrange.forecast.rules import notation
from outrange.forecast.rules.digits import COMMON_BASES, digit_functions, look_and_say
from outrange.forecast.rules.limits import take
from outrange.forecast.rules.rule import Rule, Terms

MAX_TOTAL_BITS = 1 << 22
FUNCTIONS = {
    **{name: f for base in COMMON_BASES for name, f in digit_functions(base).items()},
    "look_and_say({})": look_and_say,
}


def digit_maps(terms: Terms) -> Iterator[Rule]:
    start = notation.initial(terms[:1])
    for name, function in FUNCTIONS.items():
        for kept, sign in [(0, 1), (1, 1), (1, -1)]:
            formula = notation.weighted_sum([(kept, "a(n-1)"), (sign, name.format("a(n-1)"))])
            first = partial(_first, partial(_step, function, kept, sign), terms[0])
            rule = Rule("map on digits", f"a(n) = {formula}{start}", first, fitted=1, cost=10)
            if rule.gives(terms[:3]):
                yield rule


def _step(function: Callable[[int], int], kept: int, sign: int, term: int) -> int:
    return kept * term + sign * function(term)


def _first(step: Callable[[int], int], start: int, count: int) -> list[int]:
    def run(term: int) -> Iterator[int]:
        while True:
            yield term
            term = step(term)

    return take(run(start), count, MAX_TOTAL_BITS)
