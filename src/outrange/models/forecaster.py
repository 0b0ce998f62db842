"""A model that estimates a sequence's next value from a normalized window."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal, TypeVar

from pydantic import Field
from torch import Tensor

from outrange.core.options import Options
from outrange.models.auxiliary import output_of
from outrange.models.base import Model


@dataclass(frozen=True)
class WindowBatch:
    """Holds the windows of numbers that a `Forecaster` is given."""

    values: Tensor
    """The normalized numbers, examples × window."""
    levels: Tensor
    """The last raw value in deviations, examples × 1. Centering hides how far from zero it is."""
    families: Tensor  # examples
    """0 for unknown, and otherwise 1 + the family's place in the vocabulary."""


class ForecasterOptions(Options):
    """How numbers are normalized, outside the network."""

    normalize_by: Literal["window", "sequence"] = "window"
    """window, or sequence: its mean and deviation leak the future, as in the hybrid report."""
    deviation_floor: float = Field(1e-12, ge=0, le=1)
    """The least deviation, as a share of the largest value. With 0, rounding is blown up."""
    arithmetic: Literal["float64", "float32"] = "float64"
    """float64, or float32, which is wrong from the 37th Fibonacci number."""


OptionsT = TypeVar("OptionsT", bound=ForecasterOptions)


class Forecaster(Model[OptionsT]):
    """The base of a model that estimates a sequence's next value from a normalized window.

    It is trained on one step, and forecasts farther by being fed its own estimates.

    Args:
        options: An instance of `options_class`, which must derive from `Forecaster.options_class`.
        vocabulary: The names of the task's families.
    """

    options_class = ForecasterOptions
    objective = "forecast"

    @property
    def built_in(self) -> str:
        leak = "the future, through the whole sequence's mean and deviation."
        return leak if self.options.normalize_by == "sequence" else ""

    @abstractmethod
    def forward(self, batch: WindowBatch) -> Tensor:
        """Estimate the next value in the window's units, examples × 1."""

    def loss(self, batch: WindowBatch, targets: Tensor) -> Tensor:
        """Give the loss that it is trained on, examples × 1. By default it is the squared error."""
        estimates: Tensor = output_of(self(batch))
        return (estimates.float() - targets).square()

    def gate_weights(self, batch: WindowBatch) -> dict[str, Tensor]:
        """Give the report, by name, the weight that each example puts on a part of the model."""
        return {}
