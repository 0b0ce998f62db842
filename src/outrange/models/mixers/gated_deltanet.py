"""Gated DeltaNet (Yang et al. 2025): Mamba-2's decay, DeltaNet's write, and a gate on the output.

S ← a (I − β k kᵀ) S + β k vᵀ        o = Sᵀq / √(key width)
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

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
from outrange.models.ops.stages import through, times
from outrange.models.precision import widened


class GatedDeltaNet(LinearMixer):
    options_class = DeltaNetOptions

    def __init__(self, width: int, heads: int, options: DeltaNetOptions) -> None:
        share = math.ceil(width / heads)
        key_width, value_width = options.key_width or share, options.value_width or 2 * share
        super().__init__(heads, key_width, value_width, options.negative_eigenvalues)
        keys, values = heads * self.key_width, heads * self.value_width
        self.sizes, self.greatest_beta = (keys, keys, values), options.greatest_beta
        self.project = projection(width, sum(self.sizes))
        self.convolution = ShortConvolution(sum(self.sizes), options.convolution_size)
        self.decay = Decay(width, heads)
        self.beta = projection(width, heads)
        self.norm = nn.RMSNorm(self.value_width, NORM_EPSILON)
        self.gate = projection(width, values)
        self.output = projection(values, width)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        qkv = through(x, self.project, *self.convolution.layers(context))
        q, k, v = qkv.split(self.sizes, dim=-1)
        beta = self.greatest_beta * through(x, self.beta, widened, torch.sigmoid)
        steps = Steps(
            q=unit_length(self.by_head(q), self.key_width**-0.5),  # tokens × heads × key width
            k=unit_length(self.by_head(k, writes=1)),  # tokens × 1 × heads × key width
            v=self.by_head(v, writes=1),  # tokens × 1 × heads × value width
            log_decay=self.decay(x)[1],  # tokens × heads × 1
            beta=self.by_head(beta, writes=1),
        )
        read = through(self.recur(steps, context), self.norm)  # tokens × heads × value width
        return through(x, self.gate, F.silu, times(read.flatten(1)), self.output)
