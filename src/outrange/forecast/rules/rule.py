"""What a family of rules proposes, and what a caller gets."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from outrange.forecast.rules.evidence import surprise
from outrange.forecast.rules.limits import OutOfReachError

Exact = int | Fraction
Terms = Sequence[int]

NEEDED_BITS = 7.0  # a chance of under 1%
SINGLE_SPARE_BITS = 10.0  # one term of a smooth sequence is easier to hit than its size suggests


@dataclass(frozen=True)
class Guess:
    """A rule, in words that a person can check, and the terms that it says come next."""

    family: str
    text: str
    forecast: tuple[int | Fraction | float, ...]
    spare: int  # terms that it predicts and was not fitted on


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
        return surprise(terms, self.fitted) - self.cost - SINGLE_SPARE_BITS * single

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
