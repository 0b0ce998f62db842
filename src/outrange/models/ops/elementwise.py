"""Dropout, in a form that is quick on a CPU."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEVELS = 1 << 16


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
