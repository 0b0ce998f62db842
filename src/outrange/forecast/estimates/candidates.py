"""What a forecaster is to the back-test."""

from collections.abc import Callable
from dataclasses import dataclass

from outrange.forecast.estimates.scales import Floats

Paths = Callable[[Floats, int, int], Floats]
"""(values, first, horizon) to forecasts, [cuts, horizon].

Row i sees `values[: first + i]` alone, and the last row sees them all. Parameters are fitted once,
on `values[:first]`.
"""


@dataclass(frozen=True)
class Candidate:
    name: str
    needs: int
    """The fewest values that it can be fitted on."""
    paths: Paths
