"""DeltaProduct (Siems et al. 2025): several DeltaNet writes for each token, then one read.

S ← (I − β k kᵀ) S + β k vᵀ for each k, v and β of the token        o = Sᵀq / √(key width)

Two reflections make a rotation, which one DeltaNet step cannot.
"""

import math

import torch
from pydantic import Field
from torch import Tensor, nn

from outrange.core.options import Count
from outrange.models.context import Context
from outrange.models.mixers.deltanet import DeltaNetOptions
from outrange.models.mixers.linear import (
    NORM_EPSILON,
    Decay,
    LinearMixer,
    ShortConvolution,
    projection,
    unit_length,
)
from outrange.models.ops.chunked import Steps
from outrange.models.ops.stages import through
from outrange.models.precision import widened


class DeltaProductOptions(DeltaNetOptions):
    negative_eigenvalues: bool = True
    """Let β reach 2, so that a write can reflect the state."""
    reflections: Count = Field(2, le=32)
    """The writes of each token."""
    decay: bool = False
    """Decay the state before each token's writes, as gated-deltanet does."""


class DeltaProduct(LinearMixer):
    options_class = DeltaProductOptions

    def __init__(self, width: int, heads: int, options: DeltaProductOptions) -> None:
        share = math.ceil(width / heads)
        key_width, value_width = options.key_width or share, options.value_width or share
        super().__init__(heads, key_width, value_width, options.negative_eigenvalues)
        keys, values = heads * self.key_width, heads * self.value_width
        self.writes, self.greatest_beta = options.reflections, options.greatest_beta
        self.sizes = (keys, self.writes * keys, self.writes * values)
        self.project = projection(width, sum(self.sizes))
        self.convolution = ShortConvolution(sum(self.sizes), options.convolution_size)
        self.decay = Decay(width, heads) if options.decay else None
        self.beta = projection(width, self.writes * heads)
        self.norm = nn.RMSNorm(self.value_width, NORM_EPSILON)
        self.output = projection(values, width)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        qkv = through(x, self.project, *self.convolution.layers(context))
        q, k, v = qkv.split(self.sizes, dim=-1)
        beta = self.greatest_beta * through(x, self.beta, widened, torch.sigmoid)
        steps = Steps(
            q=unit_length(self.by_head(q), self.key_width**-0.5),  # tokens × heads × key width
            k=unit_length(self.by_head(k, self.writes)),  # tokens × writes × heads × key width
            v=self.by_head(v, self.writes),  # tokens × writes × heads × value width
            log_decay=self.decay(x)[1] if self.decay else None,  # tokens × heads × 1
            beta=self.by_head(beta, self.writes),
        )
        read = through(self.recur(steps, context), self.norm)  # tokens × heads × value width
        return through(read.flatten(1), self.output)
