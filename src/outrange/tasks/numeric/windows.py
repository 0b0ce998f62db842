"""A window of a number sequence, and the units that it is measured in."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from outrange.core.examples import Example

Floats = NDArray[np.floating[Any]]


@dataclass(frozen=True, slots=True)
class Window(Example):
    """`prompt` is the window, and `answer` the terms that follow it."""

    family: int
    """0 for unknown, and otherwise 1 + its place in the task's vocabulary."""
    sequence: NDArray[Any] = field(repr=False, compare=False)
    """Every term, the future too."""
    unit: float
    """What errors are measured in: the window's deviation."""
    whole_unit: float
    """The whole sequence's deviation, which the hybrid report measures errors in."""


class Frame(NamedTuple):
    """Each row's mean and deviation, as columns."""

    center: Floats
    scale: Floats

    @classmethod
    def of(cls, rows: Floats, floor: float) -> Self:
        """Measure rows, with a scale of at least `floor` times each row's largest size.

        Without that, rounding would be blown up: the deviation of thirty 0.1s is 3e-17, not 0.
        """
        size = np.abs(rows).max(axis=-1, keepdims=True)
        # A power of two rounds nothing, and keeps the squares of huge or tiny values in range.
        unit = np.ldexp(np.ones_like(size), np.frexp(size)[1] - 1)
        small = rows / unit
        deviation = small.std(axis=-1, keepdims=True) * unit
        return cls(small.mean(axis=-1, keepdims=True) * unit, np.maximum(deviation, floor * size))

    def normalize(self, values: Floats) -> Floats:
        return np.asarray((values - self.center) / np.where(self.scale > 0, self.scale, 1))

    def restore(self, normalized: Floats) -> Floats:
        return np.asarray(self.center + self.scale * normalized)


# Errors on a flat window are in millionths of its value, so float32's rounding stays under 1.
ERROR_FLOOR = 1e-6
# No answer costs more, so that a mean stays finite. One that is not a number costs as much.
MAX_ERROR = 1e12


def error_units(rows: NDArray[Any]) -> list[float]:
    """Give each row's deviation, or 1 for a row of zeros."""
    scales = Frame.of(rows.astype(float), ERROR_FLOOR).scale[:, 0]
    return [scale or 1.0 for scale in scales.tolist()]


def squared_errors(forecast: Sequence[float], truth: Sequence[float], unit: float) -> list[float]:
    misses = [(given - right) / unit for given, right in zip(forecast, truth, strict=True)]
    return [miss * miss if miss * miss < MAX_ERROR else MAX_ERROR for miss in misses]
