"""Finds sequences that list the integers with some property, such as the primes."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, pairwise

from outrange.forecast.rules import notation
from outrange.forecast.rules.arithmetic import (
    COMMON_BASES,
    FACTOR_FUNCTIONS,
    MAX_SMALL_PRIME,
    OTHER_BASES,
    digit_functions,
    is_prime,
    primes_from,
)
from outrange.forecast.rules.limits import SEARCH_BITS, require, take
from outrange.forecast.rules.rule import Rule, Terms

PRIMALITY_BITS = 2.0  # small gaps repeat and so look cheap, but each must also land on a prime
MAX_EFFORT = 1 << 36  # primes × bits³, since the gaps widen as the tests slow down

MAX_SPAN = 5_000  # of the given terms
MAX_TRIED = 200_000
MAX_START = 10**9
Function = Callable[[int], int]

_PLAIN = FACTOR_FUNCTIONS | {
    name: function
    for base in (*COMMON_BASES, *OTHER_BASES)
    for name, function in digit_functions(base).items()
}


def prime_runs(terms: Terms) -> Iterator[Rule]:
    """Proposes consecutive primes, starting anywhere: 101, 103, 107, 109, 113."""
    if len(terms) > 3 and all(1 < term < 1 << SEARCH_BITS and is_prime(term) for term in terms[:3]):
        text = f"a(n) = the next prime after a(n-1){notation.initial(terms[:1])}"
        yield Rule("primes", text, partial(_prime_terms, terms[0]), fitted=1, cost=-PRIMALITY_BITS)


def _prime_terms(start: int, count: int) -> list[int]:
    end = start + count * (start + 30 * count).bit_length()  # primes lie about ln(end) apart
    require(end <= MAX_SMALL_PRIME or count * max(start.bit_length(), 128) ** 3 <= MAX_EFFORT)
    return take(primes_from(start), count)


def _parity(function: Function, number: int) -> int:
    return function(number) % 2


FUNCTIONS = _PLAIN | {f"{name} mod 2": partial(_parity, f) for name, f in _PLAIN.items()}


def selections(terms: Terms) -> Iterator[Rule]:
    """Proposes the integers whose digits or factors pass a test: 4, 6, 9, 10 have two primes.

    A function must have one value on all the terms, or on all the integers between them.
    """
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
                    partial(_selected_terms, function, value, equal, terms[0]),
                    fitted=2,
                    cost=6 if name in FACTOR_FUNCTIONS else 11,
                )


def _selected_terms(
    function: Function, value: int, equal: bool, start: int, count: int
) -> list[int]:
    passing = (k for k in range(start + 1, start + MAX_TRIED) if (function(k) == value) == equal)
    return take([start, *islice(passing, count - 1)], count)
