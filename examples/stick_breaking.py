"""Stick-breaking attention (Tan et al. 2024): a layer to try in the Transformer's place."""

import torch
import torch.nn.functional as F
from torch import nn


class StickBreaking(nn.Module):
    """Going back in time, each token takes a share of the weight that nearer ones have left."""

    def __init__(self, width, heads=4):
        super().__init__()
        self.heads = heads
        self.project = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(self, x):  # batch × time × width
        q, k, v = self.project(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        scores = (q @ k.mT).float() / q.shape[-1] ** 0.5  # batch × heads × time × time
        earlier = torch.ones(scores.shape[-2:], device=x.device).tril(-1)
        log_left = (F.logsigmoid(-scores) * earlier) @ earlier  # by the tokens in between
        weights = (F.logsigmoid(scores) + log_left).exp() * earlier
        return self.output((weights @ v).transpose(1, 2).flatten(2))
