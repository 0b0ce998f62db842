"""A layer as a user would write it, which against.py puts into the atlas's frame."""

import torch
from torch import nn


class GatedMean(nn.Module):
    """Each token gets the mean of the gated values so far."""

    def __init__(self, width):
        super().__init__()
        self.project, self.output = nn.Linear(width, 2 * width), nn.Linear(width, width)

    def forward(self, x):
        values, gates = self.project(x).chunk(2, dim=-1)
        counts = torch.arange(1, x.shape[1] + 1, device=x.device)[:, None]
        return self.output((values * gates.sigmoid()).cumsum(1) / counts)
