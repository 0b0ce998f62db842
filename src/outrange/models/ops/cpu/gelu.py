"""GELU, x Φ(x), with its slope from the same pass. torch's takes several times as long."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from outrange.models.ops.cpu.launching import Floats, kernel
from outrange.models.ops.cpu.vectors import LOG2_E, SHORT_LANES, exp2, if_less, load_short, store

DENSITY_AT_ZERO = 1 / math.sqrt(2 * math.pi)


def gelu(x: Tensor) -> Tensor:
    """Apply GELU to x, which is in fp32, and whose size is a multiple of 16."""
    output: Tensor = _Gelu.apply(x.contiguous())  # type: ignore[no-untyped-call]
    return output


class _Gelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y, slope = torch.empty_like(x), torch.empty_like(x)
        _forward(*(part.detach().numpy().reshape(-1, SHORT_LANES) for part in (x, y, slope)))
        ctx.save_for_backward(slope)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_y: Tensor) -> Tensor:
        (slope,) = ctx.saved_tensors
        d_x: Tensor = d_y * slope
        return d_x


@kernel
def _forward(inputs: Floats, outputs: Floats, slopes: Floats) -> None:
    """Φ by Abramowitz and Stegun's 26.2.17, whose error is below 1e-7."""
    for row in range(len(inputs)):
        x = load_short(inputs, (row, 0))
        power = x * x * (-LOG2_E / 2)
        density = if_less(power, -60, 0, exp2(power) * DENSITY_AT_ZERO)
        t = 1 / (1 + 0.2316419 * if_less(x, 0, 0 - x, x))
        series = 1.781477937 + t * (-1.821255978 + t * 1.330274429)
        tail = density * t * (0.319381530 + t * (-0.356563782 + t * series))
        below = if_less(x, 0, tail, 1 - tail)
        store(outputs, (row, 0), x * below)
        store(slopes, (row, 0), below + x * density)
