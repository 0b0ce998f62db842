"""The last term's remainder picks a linear map for the next, as in Collatz's 6, 3, 10, 5, 16."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from outrange.forecast.rules import notation
from outrange.forecast.rules.evidence import integer_bits
from outrange.forecast.rules.limits import exact_quotient, take
from outrange.forecast.rules.rule import Rule, Terms

MODULI = range(2, 7)
FACTORS = range(-12, 13)


class Branch(NamedTuple):
    factor: int
    addend: int
    divisor: int

    def bits(self) -> float:
        return integer_bits(self.factor) + integer_bits(self.addend)

    def takes(self, steps: list[tuple[int, int]]) -> bool:
        return all(self.factor * x + self.addend == self.divisor * y for x, y in steps)

    def __str__(self) -> str:
        line = notation.weighted_sum([(self.factor, "a(n-1)"), (self.addend, "")])
        return notation.over(line, self.divisor)


def residue_maps(terms: Terms) -> Iterator[Rule]:
    steps = list(dict.fromkeys(pairwise(terms)))
    for modulus in MODULI:
        branches = []
        for residue in range(modulus):
            branch = _simplest_branch([s for s in steps if s[0] % modulus == residue], modulus)
            if branch is None:
                break
            branches.append(branch)
        else:
            if any(branch.takes(steps) for branch in branches):
                return  # one map does for all remainders: a linear recurrence
            cases = (f"{b} if a(n-1) mod {modulus} = {r}" for r, b in enumerate(branches))
            yield Rule(
                "map on residues",
                f"a(n) = {', or '.join(cases)}{notation.initial(terms[:1])}",
                partial(_first, branches, terms[0]),
                fitted=1 + modulus,
                cost=sum(branch.bits() - 2 for branch in branches),
            )


def _simplest_branch(steps: list[tuple[int, int]], modulus: int) -> Branch | None:
    """Small numbers are preferred, so that a branch can be told from a single step."""
    if not steps:
        return None
    before, after = steps[0]
    branches = (
        Branch(factor, divisor * after - factor * before, divisor)
        for divisor in (1, modulus)
        for factor in FACTORS
    )
    return min((b for b in branches if b.takes(steps)), key=Branch.bits, default=None)


def _first(branches: list[Branch], start: int, count: int) -> list[int]:
    def run(term: int) -> Iterator[int]:
        while True:
            yield term
            factor, addend, divisor = branches[term % len(branches)]
            term = exact_quotient(factor * term + addend, divisor)

    return take(run(start), count)
