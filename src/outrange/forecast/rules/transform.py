"""Turns a sequence a into a sequence b that may have a simpler rule, and the rule back."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from outrange.forecast.rules import notation
from outrange.forecast.rules.limits import TOTAL_BITS, OutOfReachError, require, take
from outrange.forecast.rules.rule import Family, Rule, Terms, convincing

COST = 5.0


@dataclass(frozen=True)
class Transform:
    name: str
    text: str  # a in terms of b
    forward: Callable[[Terms], list[int]]  # a to b, or OutOfReachError
    backward: Callable[[Terms, Terms], Iterable[int]]  # the kept terms and b, to a
    kept: int = 0  # leading terms of a that b does not tell; b is shorter by so many
    max_terms: int = 1_000_000
    max_total_bits: int = TOTAL_BITS

    def of(self, inner: Family) -> Family:
        return partial(self._rules, inner)

    def _rules(self, inner: Family, terms: Terms) -> Iterator[Rule]:
        try:
            transformed = self.forward(terms)
        except OutOfReachError:
            return
        kept = terms[: self.kept]
        for rule in convincing(transformed, inner):
            yield Rule(
                f"{self.name} ({rule.family})",
                f"{self.text}{notation.initial(kept)}, where {notation.renamed(rule.text)}",
                partial(self._first, kept, rule),
                rule.fitted + self.kept,
                rule.cost + COST,
            )
            return

    def _first(self, kept: Terms, rule: Rule, count: int) -> list[int]:
        require(count <= self.max_terms)
        terms = self.backward(kept, rule.integers(count - self.kept))
        return take(terms, count, self.max_total_bits)
