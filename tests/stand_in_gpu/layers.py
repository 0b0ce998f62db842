"""Users' layers that meet a GPU's quirks."""

import torch
from torch import nn


class Watched(nn.Linear):
    """It notes how each call computes, and its backward pass too."""

    def __init__(self, width):
        super().__init__(width, width)

    def forward(self, x):
        y = super().forward(x)
        _note("forward", y)
        if y.requires_grad:
            y.register_hook(lambda gradient: _note("backward", gradient))
        return y


def _note(direction, x):
    if x.is_cuda:
        parts = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn
        torch.cuda.noted.add((direction, x.dtype, *(part.fp32_precision for part in parts)))


class NeedsBf16(nn.Linear):
    def __init__(self, width):
        super().__init__(width, width)

    def forward(self, x):
        y = super().forward(x)
        if y.is_cuda and y.dtype == torch.float32:
            raise RuntimeError("this kernel only supports fp16 and bf16")
        return y


class Asserting(nn.Linear):
    """It indexes out of range at its second training step, which no check reaches."""

    def __init__(self, width):
        super().__init__(width, width)
        self.steps = 0

    def forward(self, x):
        self.steps += self.training and torch.is_grad_enabled() and len(x) > 1
        if self.steps > 1:
            x = x[torch.tensor([len(x)], device=x.device)]
        return super().forward(x)
