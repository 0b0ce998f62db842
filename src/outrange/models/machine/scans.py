"""A learned automaton over the tokens. Noise in training makes its states fall into basins."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from outrange.models.blocks import Matrices
from outrange.models.context import Context
from outrange.models.machine.brackets import Brackets, find_openers
from outrange.models.ops.stack_scan import Scan, stack_scan


class Temper(NamedTuple):
    gain: float
    """Before the tanh. A low one learns arithmetic sooner, and a high one holds a bit better."""
    pace: float
    """How many times faster than other weights its matrices learn."""


MAIN, SMALL = Temper(1.0, 8.0), Temper(1.5, 4.0)


class StateScan(nn.Module):
    def __init__(
        self, symbols: int, width: int, noise: float, temper: Temper, has_stack: bool = False
    ) -> None:
        super().__init__()
        self.noise, self.gain = noise, temper.gain
        self.transitions = Matrices(symbols, width, temper.pace)
        self.products = Matrices(3, width, temper.pace) if has_stack else None
        self.brackets = Brackets(symbols) if has_stack else None
        self.inputs = nn.Embedding(symbols, width)
        nn.init.normal_(self.inputs.weight, std=0.3)

    def forward(self, symbols: Tensor, context: Context, more: Tensor | None = None) -> Tensor:
        """The state after each token: tokens × width. `more` joins each token's input."""
        inputs = self.inputs(symbols) if more is None else self.inputs(symbols) + more
        noise, spread = torch.zeros_like(inputs), 3**0.5 * self.noise
        if self.training:
            noise.uniform_(-spread, spread)
        transitions, openers = self.transitions(), torch.full_like(symbols, -1)
        products = self.products() if self.products else transitions[:0]
        if self.brackets:
            actions = self.brackets.actions()
            openers = find_openers(actions[symbols], context.layout)
            # A bracket's inside starts afresh, so that it is worked out alike at any depth.
            transitions = transitions * (actions <= 0)[:, None, None]
            if self.training:  # only now, or a prompt's end would reach its beginning
                self.brackets.observe(symbols, context.layout)
        scan = Scan(symbols, openers, noise, inputs, transitions, products)
        return stack_scan(scan, self.gain, context.layout, context.backend == "reference")
