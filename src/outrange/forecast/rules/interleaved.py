"""Several sequences that take turns, quasi-polynomials among them: 1, 10, 2, 20, 3, 30, 4, 40."""

from collections.abc import Iterator
from functools import partial
from math import log2

from outrange.forecast.rules import notation
from outrange.forecast.rules.limits import take
from outrange.forecast.rules.rule import Exact, Family, Rule, Terms, convincing

PART_BITS = 3.0  # the evidence is judged on the whole, so a part needs only a little


def interleaved(inner: Family, most_parts: int) -> Family:
    return partial(_rules, inner, most_parts)


def _rules(inner: Family, most_parts: int, terms: Terms) -> Iterator[Rule]:
    for count in range(2, most_parts + 1):
        parts: list[Rule] = []
        for start in range(count):
            part = next(convincing(terms[start::count], inner, PART_BITS), None)
            if part is None:
                break
            parts.append(part)
        else:
            texts = (notation.renamed(part.text, steps) for steps, part in enumerate(parts, 1))
            turns = ", ".join(f"{name}(1)" for name in "bcdefg"[:count])
            yield Rule(
                f"interleaved ({', '.join(dict.fromkeys(part.family for part in parts))})",
                f"a(1), a(2), ... = {turns}, b(2), c(2), ..., where {'; '.join(texts)}",
                partial(_first, parts),
                fitted=sum(part.fitted for part in parts),
                cost=2 * log2(count) + sum(part.cost for part in parts),
            )


def _first(parts: list[Rule], count: int) -> list[Exact]:
    terms: list[Exact] = [0] * count
    for start, part in enumerate(parts):
        terms[start :: len(parts)] = part.first(len(range(start, count, len(parts))))
    return take(terms, count)
