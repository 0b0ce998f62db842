"""Finds sequences that are laid out in a pattern: in cycles, by turns, or in runs."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, cycle, groupby, repeat
from math import log2

from outrange.forecast.rules import notation
from outrange.forecast.rules.limits import require, take
from outrange.forecast.rules.rule import Exact, Family, Rule, Terms, convincing

# A short block has few values, which makes its repeats look cheap. Only coin flips really are.
THREE_CYCLES_BITS = 4.0

PART_BITS = 3.0  # the evidence is judged on the whole, so a part needs only a little


def periodic(terms: Terms) -> Iterator[Rule]:
    """Proposes a block that repeats from the start: 1, 2, 3, 1, 2, 3."""
    period = _shortest_periods(terms)[-1]
    if 2 * period <= len(terms):
        yield _periodic_rule(terms, 0, period)


def eventually_periodic(terms: Terms) -> Iterator[Rule]:
    """Proposes a block that repeats after some other terms: 9, 1, 2, 3, 1, 2, 3.

    The repeats must fill half of the list, since many a list ends in a short echo.
    """
    periods = _shortest_periods(terms[::-1])
    fitted, lead, period = min(
        (len(terms) - length + period, len(terms) - length, period)
        for length, period in enumerate(periods, 1)
    )
    if lead and 2 * fitted <= len(terms) + 1:
        yield _periodic_rule(terms, lead, period)


def _shortest_periods(terms: Terms) -> list[int]:
    """Of each prefix, by the failure function of Knuth, Morris and Pratt."""
    borders = [0]
    for term in terms[1:]:
        border = borders[-1]
        while border and terms[border] != term:
            border = borders[border - 1]
        borders.append(border + (terms[border] == term))
    return [length - border for length, border in enumerate(borders, 1)]


def _periodic_rule(terms: Terms, lead: int, period: int) -> Rule:
    start = terms[: lead + period]
    cost = 1.5 * log2(period)
    if lead:
        cost += 4 + log2(lead)
    elif 3 * period <= len(terms) and max(start) - min(start) > 1:
        cost -= THREE_CYCLES_BITS
    return Rule(
        "eventually periodic" if lead else "periodic",
        f"a(n) = a(n-{period}){notation.initial(start)}",
        lambda count: take(chain(start, cycle(start[lead:])), count),
        fitted=len(start),
        cost=cost,
    )


def interleaved(inner: Family, most_parts: int) -> Family:
    """Makes the family of sequences from `inner` that take turns: 1, 10, 2, 20, 3, 30."""
    return partial(_interleaved_rules, inner, most_parts)


def _interleaved_rules(inner: Family, most_parts: int, terms: Terms) -> Iterator[Rule]:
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
                partial(_interleaved_terms, parts),
                fitted=sum(part.fitted for part in parts),
                cost=2 * log2(count) + sum(part.cost for part in parts),
            )


def _interleaved_terms(parts: list[Rule], count: int) -> list[Exact]:
    terms: list[Exact] = [0] * count
    for start, part in enumerate(parts):
        terms[start :: len(parts)] = part.first(len(range(start, count, len(parts))))
    return take(terms, count)


def runs(inner: Family) -> Family:
    """Makes the family of runs whose values and lengths are from `inner`: 1, 2, 2, 3, 3, 3."""
    return partial(_run_rules, inner)


def _run_rules(inner: Family, terms: Terms) -> Iterator[Rule]:
    values = [value for value, _ in groupby(terms)]
    lengths = [len(list(run)) for _, run in groupby(terms)][:-1]  # the last may be cut short
    if 3 * len(values) > 2 * len(terms):
        return
    length_rule = next(convincing(lengths, inner), None)
    if length_rule and (value_rule := next(convincing(values, inner, bits=3), None)):
        yield Rule(
            "runs",
            "a(1), a(2), ... = b(1) written c(1) times, b(2) written c(2) times, ..., where "
            f"{notation.renamed(value_rule.text)}; {notation.renamed(length_rule.text, 2)}",
            partial(_run_terms, value_rule, length_rule),
            fitted=sum(lengths[: max(value_rule.fitted, length_rule.fitted)]),
            cost=3 + value_rule.cost + length_rule.cost,
        )


def _run_terms(values: Rule, lengths: Rule, count: int) -> list[int]:
    needed = 4
    while sum(sizes := lengths.integers(needed)) < count and min(sizes) > 0:
        needed *= 2
    require(min(sizes) > 0)
    repeats = map(repeat, values.integers(needed), (min(size, count) for size in sizes))
    return take(chain.from_iterable(repeats), count)
