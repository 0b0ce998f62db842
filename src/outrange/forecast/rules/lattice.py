"""Linear recurrences too long to solve for, which are found because their weights are small."""

from collections.abc import Iterator

from outrange.forecast.rules import holonomic
from outrange.forecast.rules.limits import OutOfReachError
from outrange.forecast.rules.recurrence import Recurrence, linear_shape
from outrange.forecast.rules.relations import small_relation, worth_reducing
from outrange.forecast.rules.rule import Rule, Terms

MAX_WEIGHTS = 24
WHOLE_TERMS = 10  # a chance relation soon divides with a remainder
SIZES = sorted(
    ((order, degree) for order in range(1, 17) for degree in range(6)),
    key=lambda size: (size[0] + 1) * (size[1] + 1),
)


def small_recurrences(terms: Terms) -> Iterator[Rule]:
    for order, degree in SIZES:
        shape = linear_shape(order, degree)
        if len(shape) > MAX_WEIGHTS or not worth_reducing(terms, len(terms) - order, len(shape)):
            continue
        weights = small_relation([monomial.column(terms, order) for monomial in shape])
        if weights and (recurrence := Recurrence.solved(shape, weights, terms[:order])):
            family = holonomic.FAMILY if degree else "linear recurrence"
            rule = recurrence.rule(family, fitted=len(terms) - 1, cost=2)
            try:
                rule.integers(len(terms) + WHOLE_TERMS)
            except OutOfReachError:
                continue
            yield rule
