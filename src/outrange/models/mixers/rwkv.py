"""RWKV-7's time mix (Peng et al. 2025): a matrix for each head, with decay and a delta rule.

S ← S (diag(w) − κ (κ ⊙ a)ᵀ) + v kᵀ        y = S r
"""

import math
from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn

from outrange.core.errors import InputError
from outrange.core.options import Options
from outrange.models.blocks import convolve
from outrange.models.context import Context
from outrange.models.mixers.base import Mixer
from outrange.models.ops.backends import fla_obstacle
from outrange.models.ops.stages import through, times, to_length, with_bias
from outrange.models.ops.wkv import WKV


class TimeMixOptions(Options):
    head_width: int = Field(64, ge=2, le=256, strict=True)
    """The side of each head's state. It must divide the width; a narrower model has one head."""

    def heads_at(self, width: int) -> int:
        if width > self.head_width and width % self.head_width:
            raise InputError(
                f"head_width = {self.head_width} does not divide width = {width}. Change one."
            )
        return max(1, width // self.head_width)


class TimeMix(Mixer):
    options_class = TimeMixOptions

    def __init__(
        self, width: int, layer_index: int, layers: int, is_first: bool, options: TimeMixOptions
    ) -> None:
        super().__init__()
        self.heads = options.heads_at(width)
        head_width, channel = width // self.heads, torch.arange(width)
        depth, ramp = layer_index / max(layers - 1, 1), channel / max(width - 1, 1)
        across_head = 2 * (channel % head_width) / max(head_width - 1, 1) - 1
        zigzag, slope = across_head * across_head.abs(), ramp - 0.5
        powers = torch.tensor([0.2, 0.9, 0.7, 0.7, 0.9, 0.2]) * (1 - layer_index / layers)
        self.shift = nn.Parameter(1 - (channel / width) ** powers[:, None])  # r, w, k, v, a, g

        self.receptance = orthogonal(width, width, 1)
        self.key = orthogonal(width, width, 0.1)
        self.value = orthogonal(width, width, 1)
        self.output = orthogonal(width, width, 0)
        self.decay = _low_rank(width, 2.5, nn.Tanh())
        self.decay_bias = nn.Parameter(-5.5 + 6 * ramp ** (1 + depth**0.3) + 2.5 * zigzag)
        self.rate = _low_rank(width, 2.5, nn.Identity())
        self.rate_bias = nn.Parameter(-0.19 + 0.3 * zigzag + 0.4 * slope)
        self.gate = _low_rank(width, 5, nn.Sigmoid())
        # Later layers blend their values with those of the model's first RWKV layer.
        self.first_value = None if is_first else _low_rank(width, 1.7, nn.Identity())
        if not is_first:
            self.first_value_bias = nn.Parameter(0.73 - 0.4 * slope)
        self.erase_scale = nn.Parameter(0.71 - 0.1 * slope)
        self.rate_in_key = nn.Parameter(torch.full((width,), 1.02))
        self.bonus = nn.Parameter(torch.full((self.heads, head_width), -0.04))
        self.norm = nn.GroupNorm(self.heads, width, eps=64e-5)
        nn.init.constant_(self.norm.weight, ((layer_index + 1) / layers) ** 0.7)
        self.kernel_obstacle = fla_obstacle()

    def forward(self, x: Tensor, context: Context) -> Tensor:
        xr, xw, xk, xv, xa, xg = token_shifts(self, x, self.shift, context)  # tokens × width
        r, k = through(xr, self.receptance).float(), through(xk, self.key).float()
        v = through(xv, self.value).float()
        log_w = -math.exp(-0.5) * _share(xw, self.decay, self.decay_bias)
        a = _share(xa, self.rate, self.rate_bias)
        first = context.shared.setdefault("first value", v)
        if self.first_value:
            v = v.lerp(first, _share(xv, self.first_value, self.first_value_bias))
        kappa, k = k * self.erase_scale, k * (1 + (a - 1) * self.rate_in_key)

        r, log_w, k, v, kappa, a = (
            part.unflatten(-1, (self.heads, -1)) for part in (r, log_w, k, v, kappa, a)
        )  # tokens × heads × head width
        wkv, state = WKV.on(context.backend, self.kernel_obstacle, x), context.state(self)
        parts = r, log_w, k, v, through(kappa, to_length(epsilon=1e-24)), a
        y, state["wkv"] = wkv(parts, context.layout, state.get("wkv"))
        direct = (r * k * self.bonus).sum(-1, keepdim=True) * v
        read = through(y.flatten(1), self.norm) + direct.flatten(1)
        return through(xg, *self.gate, times(read), self.output)


def _share(x: Tensor, low_rank: nn.Sequential, bias: Tensor) -> Tensor:
    down, between, up = low_rank
    return through(x, down, between, with_bias(up, bias), torch.sigmoid)


def token_shifts(layer: nn.Module, x: Tensor, shares: Tensor, context: Context) -> Sequence[Tensor]:
    """Give x once for each row of `shares`, with that share taken from the token before."""
    return convolve(layer, x, torch.stack([1 - shares, shares], dim=1), context).unbind()


def orthogonal(inputs: int, outputs: int, gain: float) -> nn.Linear:
    """Make a linear layer that starts orthogonal with this gain, or at zero if that is 0."""
    linear = nn.Linear(inputs, outputs, bias=False)
    if gain:
        nn.init.orthogonal_(linear.weight, gain)
    else:
        nn.init.zeros_(linear.weight)
    return linear


def _low_rank(width: int, factor: float, between: nn.Module) -> nn.Sequential:
    rank = max(32, 32 * round(factor * width**0.5 / 32))
    return nn.Sequential(orthogonal(width, rank, 0), between, orthogonal(rank, width, 0.1))
