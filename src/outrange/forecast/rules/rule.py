"""What a family of rules proposes, and how much evidence the terms give for a proposal."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from math import gcd, log2

from outrange.forecast.rules.limits import OutOfReachError

CONSTANT_BITS = 3.5  # a constant list says nothing of its range, so take about one decimal digit
NEW_VALUE_BITS = 2.5  # so that uniform random integers get about log2 of their range

Exact = int | Fraction
Terms = Sequence[int]

NEEDED_BITS = 7.0  # a chance of under 1%
SINGLE_SPARE_BITS = 10.0  # one term of a smooth sequence is easier to hit than its size suggests


def differences(terms: Sequence[int]) -> list[int]:
    return [later - earlier for earlier, later in pairwise(terms)]


def _surprise(terms: Sequence[int], known: int) -> float:
    """Measures how hard the terms after the first `known` are to guess without a rule.

    It counts their bits as values and as steps, and takes the smaller count.
    """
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


@dataclass(frozen=True)
class Guess:
    """Holds the rule that `guess_rule` found, and the terms that it says come next.

    Attributes:
        family: The kind of rule, such as "polynomial".
        text: The rule, in words that a person can check.
        forecast: The next terms.
        spare: How many of the given terms it predicts without being fitted on them.
    """

    family: str
    text: str
    forecast: tuple[int | Fraction | float, ...]
    spare: int


@dataclass(frozen=True)
class Rule:
    """A proposal for a(1), a(2), ..., which may yet be wrong or a coincidence."""

    family: str
    text: str
    first: Callable[[int], Sequence[Exact]]  # so many terms from a(1) on, or OutOfReachError
    fitted: int  # the leading terms that its parameters were taken from
    cost: float = 0.0  # in bits: about log2 of the number of rules that are at least as simple

    def integers(self, count: int) -> list[int]:
        terms = self.first(count)
        if any(term.denominator != 1 for term in terms):
            raise OutOfReachError
        return [term.numerator for term in terms]

    def evidence(self, terms: Terms) -> float:
        """The bits that the spare terms carry, less the bits that the search spent."""
        single = len(terms) - self.fitted == 1
        return _surprise(terms, self.fitted) - self.cost - SINGLE_SPARE_BITS * single

    def gives(self, terms: Terms) -> bool:
        try:
            return list(self.first(len(terms))) == list(terms)
        except OutOfReachError:
            return False


Family = Callable[[Terms], Iterable[Rule]]


def convincing(terms: Terms, family: Family, bits: float = NEEDED_BITS) -> Iterator[Rule]:
    """The family's rules that give every term, with that much evidence."""
    if len(terms) < 3:
        return
    for rule in family(terms):
        if rule.fitted < len(terms) and rule.gives(terms) and rule.evidence(terms) >= bits:
            yield rule


def any_of(*families: Family) -> Family:
    return lambda terms: (rule for family in families for rule in family(terms))
