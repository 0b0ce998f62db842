"""The residual block, and the other layers that several models are made of."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from outrange.models.context import Context
from outrange.models.ops.convolution import weighted_sum
from outrange.models.ops.elementwise import Dropout


# MERGED: The residual block and its parts. Each takes tokens × width and a context, and gives the s
def run_blocks(blocks: Iterable[nn.Module], x: Tensor, context: Context) -> Tensor:
    """From tokens × width to the wanted ones. Unpacked, hooks see examples × time × width."""
    *earlier, last = blocks
    if context.layout.index is None and context.wanted is None:
        x = x.view(*context.layout.shape, -1)
    whole = context if context.wanted is None else replace(context, wanted=None)
    for block in earlier:
        x = block(x, whole)
        if context.distinct is not None:
            whole, context = replace(whole, distinct=None), replace(context, distinct=None)
    output: Tensor = last(x, context).flatten(0, -2)
    return output


class FlatBlock(nn.Module, ABC):
    """Computes on the flat run of tokens, and answers in the shape that it was called with."""

    def forward(self, x: Tensor, context: Context) -> Tensor:
        output = self.transform(x.flatten(0, -2), context)
        return output.view(*x.shape[:2], -1) if x.ndim == 3 else output

    @abstractmethod
    def transform(self, x: Tensor, context: Context) -> Tensor:
        """From tokens × width to the wanted tokens' outputs."""


class Block(FlatBlock):
    def __init__(
        self, mixer: nn.Module, ffn: nn.Module, width: int, dropout: float, convolution: int = 0
    ) -> None:
        super().__init__()
        self.mixer_norm = nn.LayerNorm(width)
        self.mixer = _after_convolution(mixer, width, convolution)
        self.ffn_norm = nn.LayerNorm(width)
        self.ffn = _after_convolution(ffn, width, convolution)
        self.drop = Dropout(dropout)

    def transform(self, x: Tensor, context: Context) -> Tensor:
        distinct = x if context.distinct is None else x.index_select(0, context.distinct.first)
        x = x + self.drop(self.mixer(self.mixer_norm(distinct), context))
        per_token = type(self.ffn) is FeedForward  # any other may read the tokens before
        x = context.only_wanted(x) if per_token else x
        x = x + self.drop(self.ffn(self.ffn_norm(x), context))
        return x if per_token else context.only_wanted(x)


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int, activation: nn.Module, dropout: float) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(width, hidden), activation, Dropout(dropout), nn.Linear(hidden, width)
        )

    def forward(self, x: Tensor, context: Context) -> Tensor:
        output: Tensor = self.layers(x)
        return output


class CausalConvolution(nn.Module):
    """Each channel's own weighted sum of its last `size` values."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(size, width).uniform_(-1, 1) / size**0.5)  # by lag

    def forward(self, x: Tensor, context: Context) -> Tensor:
        return weighted_sum(self.weight, [x, *context.earlier(self, x, len(self.weight) - 1)])


class Convolved(nn.Module):
    """A layer whose input first has a short causal convolution of itself added: a canon layer."""

    def __init__(self, layer: nn.Module, width: int, size: int) -> None:
        super().__init__()
        self.convolution = CausalConvolution(width, size)
        self.layer = layer

    def forward(self, x: Tensor, context: Context) -> Tensor:
        output: Tensor = self.layer(x + self.convolution(x, context), context)
        return output


def _after_convolution(layer: nn.Module, width: int, size: int) -> nn.Module:
    return Convolved(layer, width, size) if size else layer


# MERGED: A short convolution that lets each prompt token see both of its neighbors.
class PromptConvolution(nn.Module):
    """GELU of a full convolution of width 3, with zeros outside the prompt."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # As one matrix product it is several times faster on a CPU than Conv1d at these sizes.
        self.window = nn.Linear(3 * width, width)

    def forward(self, x: Tensor, inside: Tensor) -> Tensor:
        """x is examples × time × width; `inside` (examples × time) marks the prompt."""
        padded = F.pad(x * inside[..., None], (0, 0, 1, 1))
        windows = torch.cat([padded[:, :-2], padded[:, 1:-1], padded[:, 2:]], dim=-1)
        return F.gelu(self.window(windows)) * inside[..., None]


# MERGED: Square matrices that start orthogonal, and that Muon trains one by one.
class Matrices(nn.Module):
    """They are stored `pace` times smaller than they are used, and so learn that much faster."""

    def __init__(self, count: int, width: int, pace: float) -> None:
        super().__init__()
        self.pace = pace
        orthogonal = torch.linalg.qr(torch.randn(count, width, width)).Q.contiguous()
        self.weight = nn.Parameter(orthogonal / pace)

    def forward(self) -> Tensor:
        return self.pace * self.weight
