"""Stick-breaking attention (Tan et al. 2025), which needs no softmax and no positions.

Going back in time, each earlier token takes sigmoid(q · k / √d) of the weight that is left.
"""

import math

from torch import Tensor, nn

from outrange.core.options import Options
from outrange.models.context import Context
from outrange.models.mixers.base import Mixer
from outrange.models.ops.attention import Inputs
from outrange.models.ops.stages import through
from outrange.models.ops.stick_breaking import STICK_BREAKING, kernel_obstacle


class StickBreakingOptions(Options):
    remainder: bool = False
    """Give the weight that no earlier token took to the token's own value."""


class StickBreaking(Mixer):
    options_class = StickBreakingOptions

    def __init__(self, width: int, heads: int, options: StickBreakingOptions) -> None:
        super().__init__()
        head_width = math.ceil(width / heads)
        self.heads, self.remainder = heads, options.remainder
        self.project = nn.Linear(width, 3 * heads * head_width)
        self.output = nn.Linear(heads * head_width, width)
        self.kernel_obstacle = kernel_obstacle(head_width)

    @classmethod
    def only_averages(cls, options: StickBreakingOptions) -> bool:
        return options.remainder

    def forward(self, x: Tensor, context: Context) -> Tensor:
        qkv = through(x, self.project).unflatten(-1, (3, self.heads, -1))
        with_past, maps = context.with_past(self), context.probe("attention")
        inputs = Inputs(qkv, context.layout, with_past=with_past, maps=maps)
        mixed, left = STICK_BREAKING.on(context.backend, self.kernel_obstacle, x)(inputs)
        if self.remainder:
            mixed = mixed + left[..., None] * qkv[:, 2]  # `left` is tokens × heads
        return through(mixed.flatten(1), self.output)
