"""Sequences whose differences, ratios or partial sums have a rule: 2, 6, 30, 210, 2310."""

from itertools import accumulate, chain, pairwise
from operator import mul

from outrange.forecast.rules.evidence import differences
from outrange.forecast.rules.limits import exact_quotient
from outrange.forecast.rules.transform import Transform

DIFFERENCES = Transform(
    "differences",
    "a(n+1) = a(n) + b(n)",
    differences,
    lambda kept, steps: accumulate(steps, initial=kept[0]),
    kept=1,
)
RATIOS = Transform(
    "ratios",
    "a(n+1) = a(n)*b(n)",
    lambda terms: [exact_quotient(later, earlier) for earlier, later in pairwise(terms)],
    lambda kept, ratios: accumulate(ratios, mul, initial=kept[0]),
    kept=1,
)
PARTIAL_SUMS = Transform(
    "partial sums",
    "a(1) + ... + a(n) = b(n)",
    lambda terms: list(accumulate(terms)),
    lambda _, sums: differences([0, *sums]),
)
LATER_TERMS = Transform(
    "later terms", "a(n+1) = b(n)", lambda terms: list(terms[1:]), chain, kept=1
)
