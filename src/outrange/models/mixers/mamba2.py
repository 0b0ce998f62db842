"""Mamba-2 (Dao and Gu 2024): one decay for each head, and keys and queries that all heads share.

S ← a S + Δ B uᵀ        y = SᵀC + D u
"""

import math

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from outrange.core.options import Count, Options
from outrange.models.blocks import CausalConvolution
from outrange.models.context import Context
from outrange.models.mixers.linear import (
    MAX_HEAD_WIDTH,
    NORM_EPSILON,
    Decay,
    LinearMixer,
    projection,
)
from outrange.models.ops.chunked import Steps
from outrange.models.ops.stages import through, times


class Mamba2Options(Options):
    state_size: Count = Field(128, le=MAX_HEAD_WIDTH)
    """How many numbers each channel remembers: the width of B and C."""
    head_width: Count = Field(64, le=MAX_HEAD_WIDTH)
    """The most channels that share a decay. The heads follow from it, not from the model's."""
    expansion: Count = Field(2, le=16)
    """Its channels for each of the width."""
    convolution_size: Count = Field(4, le=64)
    """The size of the causal convolution on u, B and C."""
    negative_eigenvalues: bool = False
    """Multiply the state by 2a − 1 in place of a, so that it can flip (Grazzi et al. 2025)."""


class Mamba2(LinearMixer):
    options_class = Mamba2Options

    def __init__(self, width: int, options: Mamba2Options) -> None:
        heads = math.ceil(options.expansion * width / options.head_width)
        head_width = math.ceil(options.expansion * width / heads)
        super().__init__(heads, options.state_size, head_width, options.negative_eigenvalues)
        channels, size = heads * self.value_width, options.convolution_size
        self.sizes = (channels, options.state_size, options.state_size)  # of u, B and C
        self.negative_eigenvalues = options.negative_eigenvalues
        self.project = projection(width, sum(self.sizes))
        self.convolution = CausalConvolution(sum(self.sizes), size)
        self.convolution_bias = nn.Parameter(
            torch.empty(sum(self.sizes)).uniform_(-1, 1) / size**0.5
        )
        self.decay = Decay(width, heads, lowest_rate=1)
        self.skip = nn.Parameter(torch.ones(heads))
        self.gate = projection(width, channels)
        self.norm = nn.RMSNorm(channels, NORM_EPSILON)
        self.output = projection(channels, width)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        convolution = self.convolution.within(context, self.convolution_bias)
        u, write, read = through(x, self.project, convolution, F.silu).split(self.sizes, dim=-1)
        u = self.by_head(u)  # tokens × heads × head width
        step, log_decay = self.decay(x)  # tokens × heads × 1
        if self.negative_eigenvalues:
            # The recurrence gets the size of 2a − 1. The signs go on what is written and read.
            factor = 2 * log_decay.exp() - 1
            log_decay, sign = factor.abs().clamp(min=1e-7).log(), self._signs(factor, context)
            step = step * sign
        steps = Steps(read[:, None], write[:, None, None], (step * u)[:, None], log_decay)
        y = self.recur(steps, context)  # tokens × heads × head width
        y = (y * sign if self.negative_eigenvalues else y) + self.skip[:, None] * u
        return through(x, self.gate, F.silu, times(y.flatten(1)), self.norm, self.output)

    def _signs(self, factor: Tensor, context: Context) -> Tensor:
        """The sign of the product of each example's factors so far."""
        state = context.state(self)
        signs = context.layout.restore(torch.where(factor < 0, -1.0, 1.0)).cumprod(1)
        signs = signs * state.get("sign", 1.0)  # examples × time × heads × 1
        state["sign"] = signs[:, -1:]
        return context.layout.flatten(signs)
