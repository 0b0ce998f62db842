"""The integers whose digits or factors pass a test, in order: 4, 6, 9, 10, 14 have two primes."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, pairwise

from outrange.forecast.rules import notation
from outrange.forecast.rules.arithmetic import FACTOR_FUNCTIONS
from outrange.forecast.rules.digits import COMMON_BASES, OTHER_BASES, digit_functions
from outrange.forecast.rules.limits import take
from outrange.forecast.rules.rule import Rule, Terms

MAX_SPAN = 5_000  # of the given terms
MAX_TRIED = 200_000
MAX_START = 10**9
Function = Callable[[int], int]


def _parity(function: Function, number: int) -> int:
    return function(number) % 2


_PLAIN = FACTOR_FUNCTIONS | {
    name: function
    for base in (*COMMON_BASES, *OTHER_BASES)
    for name, function in digit_functions(base).items()
}
FUNCTIONS = _PLAIN | {f"{name} mod 2": partial(_parity, f) for name, f in _PLAIN.items()}


def selections(terms: Terms) -> Iterator[Rule]:
    """A function has one value on all the terms, or on all the integers between them."""
    ascending = all(earlier < later for earlier, later in pairwise(terms))
    if not ascending or not 0 <= terms[0] <= MAX_START or terms[-1] - terms[0] > MAX_SPAN:
        return
    members = terms[1:]
    others = sorted(set(range(terms[0], terms[-1])) - set(terms))
    if len(others) < 3:
        return
    for name, function in FUNCTIONS.items():
        for equal, alike, unlike in [(True, members, others), (False, others, members)]:
            value = function(alike[0])
            if all(function(k) == value for k in alike) and value not in map(function, unlike):
                test = f"{name.format('k')} {'=' if equal else '!='} {notation.number(value)}"
                yield Rule(
                    "integers with a property",
                    f"a(n) = the least k > a(n-1) with {test}{notation.initial(terms[:1])}",
                    partial(_first, function, value, equal, terms[0]),
                    fitted=2,
                    cost=6 if name in FACTOR_FUNCTIONS else 11,
                )


def _first(function: Function, value: int, equal: bool, start: int, count: int) -> list[int]:
    passing = (k for k in range(start + 1, start + MAX_TRIED) if (function(k) == value) == equal)
    return take([start, *islice(passing, count - 1)], count)
