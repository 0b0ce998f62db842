"""DeltaNet (Yang et al. 2024): a write first erases what its key held.

S ← (I − β k kᵀ) S + β k vᵀ        o = Sᵀq / √(key width)
"""

import math

import torch
from torch import Tensor, nn

from outrange.models.context import Context
from outrange.models.mixers.linear import (
    NORM_EPSILON,
    LinearMixer,
    LinearOptions,
    ShortConvolution,
    projection,
    unit_length,
)
from outrange.models.ops.chunked import Steps
from outrange.models.ops.stages import through
from outrange.models.precision import widened


class DeltaNetOptions(LinearOptions):
    negative_eigenvalues: bool = False
    """Let β reach 2, so that a step can reflect the state (Grazzi et al. 2025)."""

    @property
    def greatest_beta(self) -> float:
        """A step's eigenvalue along its key is 1 − β."""
        return 2.0 if self.negative_eigenvalues else 1.0


class DeltaNet(LinearMixer):
    options_class = DeltaNetOptions

    def __init__(self, width: int, heads: int, options: DeltaNetOptions) -> None:
        share = math.ceil(width / heads)
        key_width, value_width = options.key_width or share, options.value_width or share
        super().__init__(heads, key_width, value_width, options.negative_eigenvalues)
        keys, values = heads * self.key_width, heads * self.value_width
        self.sizes, self.greatest_beta = (keys, keys, values), options.greatest_beta
        self.project = projection(width, sum(self.sizes))
        self.convolution = ShortConvolution(sum(self.sizes), options.convolution_size)
        self.beta = projection(width, heads)
        self.norm = nn.RMSNorm(self.value_width, NORM_EPSILON)
        self.output = projection(values, width)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        qkv = through(x, self.project, *self.convolution.layers(context))
        q, k, v = qkv.split(self.sizes, dim=-1)
        beta = self.greatest_beta * through(x, self.beta, widened, torch.sigmoid)
        steps = Steps(
            q=unit_length(self.by_head(q), self.key_width**-0.5),  # tokens × heads × key width
            k=unit_length(self.by_head(k, writes=1)),  # tokens × 1 × heads × key width
            v=self.by_head(v, writes=1),  # tokens × 1 × heads × value width
            beta=self.by_head(beta, writes=1),
        )
        read = through(self.recur(steps, context), self.norm)  # tokens × heads × value width
        return through(read.flatten(1), self.output)
