"""Turns exact numbers of any size into floats that keep their differences, and back."""

import decimal
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_WIDE = decimal.Context(prec=12, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
_FEWEST_FOR_LOGS = 8


@dataclass(frozen=True)
class Linear:
    center: Fraction
    unit: Fraction

    def to_floats(self, values: Sequence[Fraction | None]) -> Floats:
        return np.array(
            [math.nan if v is None else float((v - self.center) / self.unit) for v in values]
        )

    def to_exact(self, value: float) -> Fraction:
        # Later digits are the arithmetic's noise.
        return self.center + self.unit * Fraction(f"{value:.12g}")


@dataclass(frozen=True)
class Logarithmic:
    def to_floats(self, values: Sequence[Fraction | None]) -> Floats:
        """The values after the last one that has no logarithm."""
        start = max((i + 1 for i, v in enumerate(values) if v is not None and v <= 0), default=0)
        return np.array(
            [
                math.nan if v is None else math.log(v.numerator) - math.log(v.denominator)
                for v in values[start:]
            ]
        )

    def to_exact(self, value: float) -> Fraction:
        return Fraction(_WIDE.exp(decimal.Decimal(value)))


Scale = Linear | Logarithmic


def linear_scale(values: Sequence[Fraction | None]) -> Linear:
    """Values that floats hold well stay as they are, since the hybrid model reads their ratios."""
    known = [value for value in values if value is not None]
    size, spread = max(map(abs, known)), max(known) - min(known)
    center = known[-1] if spread * 10_000 < size else Fraction(0)
    return Linear(center, Fraction(1) if spread == 0 or 1e-12 < spread < 1e12 else spread)


def best_scale(values: Sequence[Fraction | None]) -> Scale:
    """Logarithms where changes grow with the level: Box and Cox's test, on differences."""
    linear = linear_scale(values)
    logs = Logarithmic().to_floats(values)
    logs = logs[~np.isnan(logs)]
    known = sum(value is not None for value in values)
    if len(logs) < max(_FEWEST_FOR_LOGS, 0.75 * known) or np.ptp(logs) < 0.1:
        return linear
    # A growing count may begin with zeros; anything else that was not positive may be so again.
    grows = (np.diff(logs) >= 0).all() or logs[-3:].min() - logs[:3].max() > math.log(1000)
    if len(logs) < known and not grows:
        return linear
    logs -= logs.max()
    # Both are then in units of the geometric mean, which makes their likelihoods comparable.
    plain = min(_roughness(np.exp(logs), order) - logs[order:].mean() for order in (1, 2))
    return Logarithmic() if min(_roughness(logs, order) for order in (1, 2)) < plain else linear


def _roughness(values: Floats, order: int) -> float:
    return math.log(max(float(np.diff(values, order).std()), 1e-14))
