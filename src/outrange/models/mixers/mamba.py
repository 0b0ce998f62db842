"""Mamba-1 (Gu and Dao 2023): each channel has a few decaying sums, whose rates the input sets.

h ← exp(Δ A) ⊙ h + Δ B u        y = C · h + D u
"""

import math
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from outrange.core.options import AddedLater, Count, Options
from outrange.models.blocks import CausalConvolution
from outrange.models.context import Context
from outrange.models.mixers.base import Mixer
from outrange.models.ops.selective_scan import SELECTIVE_SCAN, kernel_obstacle
from outrange.models.ops.stages import through, times
from outrange.models.precision import widened


class MambaMixerOptions(Options):
    inner_width: Count | None = Field(None, le=65_536)
    """The channels of each mixer. By default, twice the width."""
    state_size: Count = Field(16, le=256)
    """How many numbers each channel remembers."""
    convolution_size: Count = Field(4, le=64)
    """The size of the causal convolution before the scan."""
    negative_eigenvalues: Annotated[bool, AddedLater(False)] = False
    """Multiply the state by 2 exp(Δ A) − 1, so that it can flip (Grazzi et al. 2025)."""


class MambaMixer(Mixer):
    options_class = MambaMixerOptions

    def __init__(self, width: int, layers: int, options: MambaMixerOptions) -> None:
        super().__init__()
        channels, states = options.inner_width or 2 * width, options.state_size
        self.sizes = (math.ceil(width / 16), states, states)  # of Δ's low-rank form, B and C
        self.lowest_eigenvalue = -1.0 if options.negative_eigenvalues else 0.0
        self.project = nn.Linear(width, 2 * channels, bias=False)
        self.convolution = CausalConvolution(channels, options.convolution_size)
        bound = options.convolution_size**-0.5
        self.convolution_bias = nn.Parameter(torch.empty(channels).uniform_(-bound, bound))
        self.select = nn.Linear(channels, sum(self.sizes), bias=False)
        self.step = nn.Linear(self.sizes[0], channels)
        self.log_rates = nn.Parameter(
            torch.arange(1.0, states + 1).log()[:, None].repeat(1, channels)
        )
        self.skip = nn.Parameter(torch.ones(channels))
        self.output = nn.Linear(channels, width, bias=False)
        self.kernel_obstacle = kernel_obstacle(self.lowest_eigenvalue)
        with torch.no_grad():
            # Steps start between 0.001 and 0.1, so that memories last from 1 to 1,000 tokens.
            steps = torch.empty(channels).uniform_(math.log(0.001), math.log(0.1)).exp()
            self.step.bias.copy_(steps.expm1().log())
            self.output.weight /= layers**0.5

    def forward(self, x: Tensor, context: Context) -> Tensor:
        u, gate = through(x, self.project).chunk(2, dim=-1)  # tokens × channels
        u = through(u, self.convolution.within(context, self.convolution_bias), F.silu)
        low_rank, write, read = through(u, self.select).split(self.sizes, dim=-1)  # B and C
        steps = through(low_rank, self.step, widened, F.softplus)  # Δ: tokens × channels
        parts = steps, steps * u, write, read, -self.log_rates.exp()
        scan, state = (
            SELECTIVE_SCAN.on(context.backend, self.kernel_obstacle, x),
            context.state(self),
        )
        y, state["scan"] = scan(*parts, context.layout, state.get("scan"), self.lowest_eigenvalue)
        return through(gate, F.silu, times(y.addcmul(self.skip, u)), self.output)
