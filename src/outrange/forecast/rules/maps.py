"""Finds maps that give each term from the digits or the remainder of the last one."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from outrange.forecast.rules import notation
from outrange.forecast.rules.arithmetic import COMMON_BASES, digit_functions, look_and_say
from outrange.forecast.rules.limits import TOTAL_BITS, exact_quotient, take
from outrange.forecast.rules.rule import Rule, Terms, integer_bits

MAX_DIGIT_MAP_BITS = 1 << 22
_DIGIT_FUNCTIONS = {
    **{name: f for base in COMMON_BASES for name, f in digit_functions(base).items()},
    "look_and_say({})": look_and_say,
}

MODULI = range(2, 7)
FACTORS = range(-12, 13)


def digit_maps(terms: Terms) -> Iterator[Rule]:
    """Proposes maps on the last term's digits: 1, 2, 4, 8, 16, 23, 28 adds their sum."""
    start = notation.initial(terms[:1])
    for name, function in _DIGIT_FUNCTIONS.items():
        for kept, sign in [(0, 1), (1, 1), (1, -1)]:
            formula = notation.weighted_sum([(kept, "a(n-1)"), (sign, name.format("a(n-1)"))])
            step = partial(_digit_step, function, kept, sign)
            first = partial(_iterate, step, terms[0], MAX_DIGIT_MAP_BITS)
            rule = Rule("map on digits", f"a(n) = {formula}{start}", first, fitted=1, cost=10)
            if rule.gives(terms[:3]):
                yield rule


def _digit_step(function: Callable[[int], int], kept: int, sign: int, term: int) -> int:
    return kept * term + sign * function(term)


def _iterate(step: Callable[[int], int], start: int, total_bits: int, count: int) -> list[int]:
    def run(term: int) -> Iterator[int]:
        while True:
            yield term
            term = step(term)

    return take(run(start), count, total_bits)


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
    """Proposes a linear map for each remainder of the last term, as in Collatz's 6, 3, 10, 5."""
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
                partial(_iterate, partial(_residue_step, branches), terms[0], TOTAL_BITS),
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


def _residue_step(branches: list[Branch], term: int) -> int:
    factor, addend, divisor = branches[term % len(branches)]
    return exact_quotient(factor * term + addend, divisor)
