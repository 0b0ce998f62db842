"""A block that repeats, from the start or after some other terms: 9, 1, 2, 3, 1, 2, 3."""

from collections.abc import Iterator
from itertools import chain, cycle
from math import log2

from outrange.forecast.rules import notation
from outrange.forecast.rules.limits import take
from outrange.forecast.rules.rule import Rule, Terms

# A short block has few values, which makes its repeats look cheap. Only coin flips really are.
THREE_CYCLES_BITS = 4.0


def periodic(terms: Terms) -> Iterator[Rule]:
    period = _shortest_periods(terms)[-1]
    if 2 * period <= len(terms):
        yield _rule(terms, 0, period)


def eventually_periodic(terms: Terms) -> Iterator[Rule]:
    """The repeats must fill half of the list, since many a list ends in a short echo."""
    periods = _shortest_periods(terms[::-1])
    fitted, lead, period = min(
        (len(terms) - length + period, len(terms) - length, period)
        for length, period in enumerate(periods, 1)
    )
    if lead and 2 * fitted <= len(terms) + 1:
        yield _rule(terms, lead, period)


def _shortest_periods(terms: Terms) -> list[int]:
    """Of each prefix, by the failure function of Knuth, Morris and Pratt."""
    borders = [0]
    for term in terms[1:]:
        border = borders[-1]
        while border and terms[border] != term:
            border = borders[border - 1]
        borders.append(border + (terms[border] == term))
    return [length - border for length, border in enumerate(borders, 1)]


def _rule(terms: Terms, lead: int, period: int) -> Rule:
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
