"""Dropout and GELU, in forms that are quick on a CPU."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from outrange.models.ops.backends import fits_cpu_kernels

LEVELS = 1 << 16
# For fewer values, calling the kernel costs more than it saves.
MIN_VALUES = 8192


def drop(x: Tensor, share: float) -> Tensor:
    """Apply dropout with cheap random numbers: on a CPU, torch's own can take a fifth of a step.

    There each value takes 16 random bits, from a generator that torch's own one seeds.
    """
    if not x.is_cpu or torch.compiler.is_compiling():
        return F.dropout(x, share)
    dropped = min(round(share * LEVELS), LEVELS - 1)
    bits = np.random.SFC64(int(torch.randint(1 << 62, ()))).random_raw(-(-x.numel() // 4))
    noise = torch.from_numpy(bits.view(np.int16)[: x.numel()]).view(x.shape)
    return x * noise.ge_(dropped - LEVELS // 2).to(x.dtype).mul_(LEVELS / (LEVELS - dropped))


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return drop(input, self.p) if self.training and self.p else input


class Gelu(nn.GELU):
    def forward(self, input: Tensor) -> Tensor:
        size = input.numel()
        is_fp32_on_cpu = input.is_cpu and input.dtype == torch.float32
        suits = is_fp32_on_cpu and size >= MIN_VALUES and size % 16 == 0
        if not (suits and fits_cpu_kernels(input)):  # asked last, since it imports numba
            return super().forward(input)
        from outrange.models.ops.cpu.gelu import gelu

        return gelu(input)
