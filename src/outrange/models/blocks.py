"""The residual block and its parts. Each takes tokens × width and a context, and gives the same."""

import torch
from torch import Tensor, nn

from outrange.core.errors import InputError
from outrange.models.context import Context
from outrange.models.dropout import Dropout


class Block(nn.Module):
    def __init__(
        self, mixer: nn.Module, ffn: nn.Module, width: int, dropout: float, convolution: int = 0
    ) -> None:
        super().__init__()
        self.mixer_norm = nn.LayerNorm(width)
        self.mixer = _after_convolution(mixer, width, convolution)
        self.ffn_norm = nn.LayerNorm(width)
        self.ffn = _after_convolution(ffn, width, convolution)
        self.drop = Dropout(dropout)

    def forward(self, x: Tensor, context: Context, wanted: Tensor | None = None) -> Tensor:
        """With `wanted`, the feed-forward layer gets those tokens alone, and so does the output."""
        distinct = x if context.repeats is None else x.index_select(0, context.repeats[0])
        x = x + self.drop(self.mixer(self.mixer_norm(distinct), context))
        x = x if wanted is None else x.index_select(0, wanted)
        output: Tensor = x + self.drop(self.ffn(self.ffn_norm(x), context))
        return output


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
        now, *before = self.weight.unbind()
        output = now * x
        for weight, earlier in zip(before, context.earlier(self, x, len(before)), strict=True):
            output = output.addcmul(weight, earlier)
        return output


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


class PlainMixer(nn.Module):
    """Lets any module from examples × time × width to the same serve as a mixer."""

    def __init__(self, layer: object) -> None:
        super().__init__()
        if not isinstance(layer, nn.Module):
            raise InputError("the mixer is not a torch module. Derive it from torch.nn.Module.")
        self.layer = layer

    def forward(self, x: Tensor, context: Context) -> Tensor:
        blocks = context.layout.blocks(x)
        return blocks.join([self._mix(block) for block in blocks.split(x)])

    def _mix(self, x: Tensor) -> Tensor:
        mixed = self.layer(x)
        if isinstance(mixed, Tensor) and mixed.shape == x.shape:
            return mixed
        given = tuple(mixed.shape) if isinstance(mixed, Tensor) else f"a {type(mixed).__name__}"
        raise InputError(
            f"the mixer was given a tensor of shape {tuple(x.shape)} and returned {given}. "
            "Return one tensor of the same shape: batch × time × width."
        )
