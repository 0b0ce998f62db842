"""Runs of equal terms whose values and lengths each have a rule: 1, 2, 2, 3, 3, 3, 4, 4, 4, 4."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, groupby, repeat

from outrange.forecast.rules import notation
from outrange.forecast.rules.limits import require, take
from outrange.forecast.rules.rule import Family, Rule, Terms, convincing


def runs(inner: Family) -> Family:
    return partial(_rules, inner)


def _rules(inner: Family, terms: Terms) -> Iterator[Rule]:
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
            partial(_first, value_rule, length_rule),
            fitted=sum(lengths[: max(value_rule.fitted, length_rule.fitted)]),
            cost=3 + value_rule.cost + length_rule.cost,
        )


def _first(values: Rule, lengths: Rule, count: int) -> list[int]:
    needed = 4
    while sum(sizes := lengths.integers(needed)) < count and min(sizes) > 0:
        needed *= 2
    require(min(sizes) > 0)
    repeats = map(repeat, values.integers(needed), (min(size, count) for size in sizes))
    return take(chain.from_iterable(repeats), count)
