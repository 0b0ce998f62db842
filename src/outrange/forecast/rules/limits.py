"""Bounds the search for a rule by counts and sizes, never by a clock, so that results repeat."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import islice
from typing import TypeVar

SEARCH_TERMS = 64  # rules are sought in so many leading terms, and then checked on all
SEARCH_BITS = 1 << 11  # larger terms get only the cheapest families
TERM_BITS = 1 << 20
TOTAL_BITS = 1 << 28
FRACTION_WEIGHT = 32  # each step on a fraction takes a gcd

Number = TypeVar("Number", bound=int | Fraction)


class OutOfReachError(Exception):
    """A rule's terms are undefined from some point on, or too costly to compute."""


def require(within_reach: bool) -> None:
    if not within_reach:
        raise OutOfReachError


def largest_bits(terms: Iterable[int]) -> int:
    return max(map(int.bit_length, terms))


def take(terms: Iterable[Number], count: int, total_bits: int = TOTAL_BITS) -> list[Number]:
    """The first `count` terms, unless they run out or grow too large."""
    taken = []
    for term in islice(terms, count):
        bits = term.numerator.bit_length()
        if term.denominator != 1:
            bits = FRACTION_WEIGHT * max(bits, term.denominator.bit_length())
        total_bits -= bits
        if bits > TERM_BITS or total_bits < 0:
            raise OutOfReachError
        taken.append(term)
    require(len(taken) == count)
    return taken


def exact_quotient(dividend: int, divisor: int) -> int:
    require(divisor != 0 and dividend % divisor == 0)
    return dividend // divisor
