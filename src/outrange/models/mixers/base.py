"""What a built-in mixer provides. A user's plain module becomes one through `PlainMixer`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor, nn

from outrange.core.options import Options
from outrange.models.context import Context


class Mixer(nn.Module, ABC):
    """Its constructor names what it needs: `options`, any field of `building.Slot`, and `is_first`,
    which says that no earlier layer has this mixer."""

    options_class: ClassVar[type[Options]] = Options
    """Its keys in `mixer_options`."""
    revision: ClassVar[int] = 1
    """Raise it when the same options give other weights: old runs are then not reused."""
    train_defaults: ClassVar[Mapping[str, Any]] = {}
    """Values for [train] that suit it, where its name is used as a model's."""
    takes_positions: ClassVar[bool] = False
    """It applies the schemes that act inside attention: `context.rotation`, and its `bias`."""
    caches = True
    """All that it carries from one decoding step to the next is in `context.state(self)`."""

    @classmethod
    def only_averages(cls, options: Any) -> bool:
        """Whether it gives a weighted mean, and so one output all along a run of equal tokens."""
        return False

    @abstractmethod
    def forward(self, x: Tensor, context: Context) -> Tensor:
        """From tokens × width to the same. `context.layout` says where each example lies."""
