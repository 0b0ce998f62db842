"""Layers that a user derives from `outrange.Mixer`, with public names alone."""

from torch import nn

import outrange


class WindowOptions(outrange.Options):
    window: int = 16


class Window(outrange.Mixer):
    """A copy of the built-in sliding-window."""

    options_class = WindowOptions
    takes_positions = True

    def __init__(self, width, heads, dropout, bias, options):
        super().__init__()
        self.heads, self.dropout, self.bias, self.window = heads, dropout, bias, options.window
        self.project = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(self, x, context):
        qkv = self.project(x).unflatten(-1, (3, self.heads, -1))
        dropout = self.dropout if self.training else 0.0
        mixed = self.attend(x, qkv, context, bias=self.bias, window=self.window, dropout=dropout)
        return self.output(mixed.flatten(1))


class Gru(outrange.Mixer):
    """A copy of the built-in gru."""

    def __init__(self, width):
        super().__init__()
        self.layer = nn.GRU(width, width, batch_first=True)
        self.output = nn.Linear(width, width)
        for gate in self.layer.weight_hh_l0.detach().split(width):
            nn.init.orthogonal_(gate)
        nn.init.zeros_(self.layer.bias_ih_l0)
        nn.init.zeros_(self.layer.bias_hh_l0)

    def forward(self, x, context):
        state = context.state(self)
        y, last = self.layer(context.layout.restore(x), state["last"][None] if state else None)
        state["last"] = last[0]
        return self.output(context.layout.flatten(y))


class Scale(outrange.Mixer):
    def __init__(self, width, bias=True):
        super().__init__()
        self.linear = nn.Linear(width, width, bias)

    def forward(self, x, context):
        return self.linear(x)


class ReturnsLoss(Scale):
    def forward(self, x, context):
        return self.linear(x), self.linear.weight.square().sum()


class KeepsLoss(Scale):
    def forward(self, x, context):
        self.aux_loss = self.linear.weight.square().sum()
        return self.linear(x)


class SumsChannels(Scale):
    def forward(self, x, context):
        return self.linear(x).cumsum(1)


class CrossesExamples(Scale):
    caches = False

    def forward(self, x, context):
        return self.linear(x).cumsum(0)


class Forgets(Scale):
    def forward(self, x, context):
        return context.layout.flatten(context.layout.restore(self.linear(x)).cumsum(1))


class Detached(Scale):
    def forward(self, x, context):
        return self.linear(x).detach()


class Padded(Scale):
    def forward(self, x, context):
        return context.layout.restore(self.linear(x))


class NeedsRank(Scale):
    def __init__(self, width, rank):
        super().__init__(width)


class IgnoresBias(Gru):
    takes_positions = True


class IgnoresOptions(Gru):
    options_class = WindowOptions


def make_gru(width):
    return Gru(width)
