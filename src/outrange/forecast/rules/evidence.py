"""How hard terms are to guess without a rule."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from math import gcd, log2

CONSTANT_BITS = 3.5  # a constant list says nothing of its range, so take about one decimal digit
NEW_VALUE_BITS = 2.5  # so that uniform random integers get about log2 of their range


def differences(terms: Sequence[int]) -> list[int]:
    return [later - earlier for earlier, later in pairwise(terms)]


def surprise(terms: Sequence[int], known: int) -> float:
    """Bits in the terms after the first `known`, as values or as steps, whichever is less."""
    known, unit = max(known, 1), gcd(*terms) or 1
    terms = [term // unit for term in terms]
    return min(_bits(terms, known), _bits(differences(terms), known - 1))


def integer_bits(value: int) -> float:
    """The length of a code for signed integers that favors small ones."""
    return 1 + 2 * log2(abs(value) + 1)


def _bits(values: Sequence[int], known: int) -> float:
    """A value that recurs is as likely as it is common; a new one as it is near 0 or the last."""
    counts = Counter(values)
    if len(counts) == 1:
        return CONSTANT_BITS * (len(values) - known)
    bits = 0.0
    for last, value in list(pairwise([0, *values]))[known:]:
        if counts[value] > 1:
            bits += log2((len(values) - 1) / (counts[value] - 1))
        else:
            bits += NEW_VALUE_BITS + log2(1 + min(abs(value), abs(value - last)))
    return bits
