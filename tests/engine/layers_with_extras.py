"""Layers and models with an auxiliary loss, marks for the optimizer, or state of their own."""

import random
from collections import deque

import numpy as np
import torch
from torch import nn

import outrange


class Routed(nn.Module):
    """Three branches on a running sum. The second output should keep their use even."""

    def __init__(self, width, balance=0.01):
        super().__init__()
        self.router = nn.Linear(width, 3)
        self.branches = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.balance = balance

    def forward(self, x):
        past = torch.tanh(x.cumsum(1))
        shares = self.router(x).softmax(-1)
        y = sum(shares[..., i, None] * branch(past) for i, branch in enumerate(self.branches))
        return y, self.balance * shares.mean((0, 1)).square().sum()


class Keeper(nn.Module):
    """Its weight reaches nothing but its loss, whose gradient is thus the mean of x²."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(()))

    def forward(self, x):
        self.aux_loss = self.weight * x.detach().square().mean()
        return self.aux_loss


class Penalized(nn.Module):
    """Hands over the keeper's loss in one of the ways that layers do."""

    def __init__(self, width, way="kept"):
        super().__init__()
        self.out, self.keeper, self.way = nn.Linear(width, width), Keeper(), way

    def forward(self, x):
        y, loss = self.out(x), self.keeper(x)
        return {
            "kept": y,
            "both": (y, y[:, -1], loss),
            "halved": (y, loss / 2),
            "with its parts": (y, loss / 4 + loss / 4, loss),
        }[self.way]


class Plain(nn.Linear):
    """Returns a state, or a loss with an axis, and keeps nothing."""

    def __init__(self, width, loss=False):
        super().__init__(width, width)
        self.loss, self.extra = loss, nn.Parameter(torch.ones(1))

    def forward(self, x):
        means = x.detach().square().mean((1, 2))
        return super().forward(x), self.extra * (means.mean() if self.loss else means)


class Whole(outrange.TokenModel):
    """It uses one keeper twice, and returns a loss of its own."""

    def __init__(self, options, vocabulary):
        super().__init__(options, vocabulary)
        self.table = nn.Embedding(len(vocabulary), len(vocabulary))
        self.keeper, self.own = Keeper(), nn.Parameter(torch.ones(()))

    def forward(self, batch):
        for size in 1.0, 2.0:
            self.keeper(torch.tensor(size))
        return self.table(batch.tokens), 3 * self.own if self.training else None


class Fading(nn.Module):
    """A fading sum. With spare, its rates are marked as not to be decayed."""

    def __init__(self, width, spare=True, optim=None):
        super().__init__()
        self.rates = nn.Parameter(torch.linspace(-2.0, 4.0, width))
        self.out = nn.Linear(width, width)
        self.rates._no_weight_decay, self.rates._optim = spare, optim

    def forward(self, x):
        keep, state, steps = self.rates.sigmoid(), 0, []
        for token in x.unbind(1):
            state = keep * state + (1 - keep) * token
            steps.append(state)
        return self.out(torch.stack(steps, 1))


class Annealed(nn.GRU):
    """Its noise is annealed over the first calls, as with a Gumbel temperature."""

    def __init__(self, width):
        super().__init__(width, width, batch_first=True)
        self.calls = 0

    def forward(self, x):
        y = super().forward(x)[0]
        if self.training:
            self.calls += 1
            y = y + torch.randn_like(y) * max(0, 1 - self.calls / 20)
        return y


class Schedule:
    def __init__(self):
        self.scale, self.phase = np.float32(1), "early"


class Hoarder(nn.Linear):
    """Each kind of state changes in training, and all but the generators count in testing."""

    def __init__(self, width):
        super().__init__(width, width)
        self.unchanged = "opensesame"
        self.register_buffer("mean", torch.zeros(width), persistent=False)
        self.first_half = self.mean[: width // 2]
        self.schedules, self.recent = [Schedule()], deque([0.0], maxlen=3)
        self.counts, self.drop = {"calls": np.zeros(2)}, nn.Dropout(0.5)
        self.noise = torch.Generator().manual_seed(1), np.random.default_rng(1), random.Random(1)

    def forward(self, x):
        (schedule,) = self.schedules
        y = super().forward(self.drop(x)) * float(schedule.scale) + self.mean + sum(self.recent)
        y = y + self.first_half.sum() + getattr(self, "late", 0) + len(schedule.phase)
        y = y * (1 + 0.01 * float(self.counts["calls"][1]))
        if self.training:
            self.mean.lerp_(x.detach().mean((0, 1)), 0.1)
            self.register_buffer("late", self.mean.flip(0), persistent=False)
            schedule.scale, schedule.phase = schedule.scale * np.float32(0.95), "late"
            self.counts["calls"][1] += 1
            self.drop.p *= 0.9
            self.recent.append(self.noise[1].random() * self.noise[2].random())
            y = y + torch.randn(y.shape, generator=self.noise[0])
        return y


class Cached(nn.Linear):
    def __init__(self, width):
        super().__init__(width, width)
        self.ramp = None

    def forward(self, x):
        if self.ramp is None or len(self.ramp) < x.shape[1]:
            self.ramp = torch.arange(x.shape[1])[:, None].sin()
        return super().forward(x) + self.ramp[: x.shape[1]]


class Projected(nn.Linear):
    """Its projection is drawn when it is built, and is no part of its weights."""

    def __init__(self, width):
        super().__init__(width, width)
        self.register_buffer("projection", torch.randn(width, width), persistent=False)
        self.squash = lambda x: x.tanh()

    def forward(self, x):
        return super().forward(self.squash(x @ self.projection))


class Opaque(nn.Linear):
    """It keeps what cannot be stored, which either decides its output or is scratch."""

    def __init__(self, width, matters):
        super().__init__(width, width)
        self.matters, self.shifts = matters, range(1)

    def forward(self, x):
        y = super().forward(x) + torch.arange(x.shape[-1]) * len(self.shifts) * self.matters
        if self.training:
            self.shifts = range(len(self.shifts) + 1)
        return y
