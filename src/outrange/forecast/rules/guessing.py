"""From a list of numbers to the rule that it follows, if there is one."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from flint import fmpz_mat


@dataclass(frozen=True)
class Guess:
    family: str
    text: str
    forecast: tuple[int | Fraction | float, ...]
    spare: int  # terms that it predicts and was not fitted on


def guess_rule(terms: Sequence[int | Decimal], horizon: int) -> Guess | None:
    """The simplest rule that also predicts terms it was not fitted on, or None."""
    if len(terms) > 1000 or any(term != int(term) for term in terms):
        return None
    values = [int(term) for term in terms]
    return _polynomial(values, horizon) or _recurrence(values, horizon)


def _polynomial(values: list[int], horizon: int) -> Guess | None:
    row, edge = values, []
    while len(row) > 2 and len(edge) < 10:
        edge.append(row[-1])
        row = [b - a for a, b in zip(row, row[1:], strict=False)]
        if not any(row):
            forecast = []
            for _ in range(horizon):
                edge = [sum(edge[place:]) for place in range(len(edge))]
                forecast.append(edge[0])
            text = f"a polynomial of degree {len(edge) - 1}"
            return Guess("polynomial", text, tuple(forecast), len(row))
    return None


def _recurrence(values: list[int], horizon: int) -> Guess | None:
    for order in range(1, min(10, len(values) // 2)):
        rows = [values[n - order : n + 1] for n in range(order, len(values))]
        kernel, nullity = fmpz_mat(rows).nullspace()
        if nullity == 1 and kernel[order, 0]:
            weights = [Fraction(-int(kernel[i, 0]), int(kernel[order, 0])) for i in range(order)]
            run = [Fraction(value) for value in values]
            for _ in range(horizon):
                run.append(sum(w * a for w, a in zip(weights, run[-order:], strict=True)))
            forecast = tuple(int(a) if a.denominator == 1 else a for a in run[len(values) :])
            text = " + ".join(f"{w}*a(n-{order - i})" for i, w in enumerate(weights))
            return Guess("linear recurrence", f"a(n) = {text}", forecast, len(values) - 2 * order)
    return None
