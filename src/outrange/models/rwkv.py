"""RWKV-7 (Peng et al. 2025): a recurrent model whose state is a matrix for each head.

It starts from the weights that its authors give it. Liu et al. left out the orthogonal ones.
"""

from typing import Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from outrange.core.examples import Vocabulary
from outrange.core.options import Count
from outrange.models.blocks import Block
from outrange.models.context import Context
from outrange.models.frames.stack import Stack, StackOptions
from outrange.models.mixers.rwkv import TimeMix, TimeMixOptions, orthogonal, token_shifts
from outrange.models.ops.stages import through


class RwkvOptions(TimeMixOptions, StackOptions):
    ffn_width: Count | None = Field(None, le=65_536)
    """The hidden width of each channel mix. By default, four times the width."""

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        self.check_size(4 * self.width + 2 * (self.ffn_width or 4 * self.width))
        self.heads_at(self.width)
        return self

    def revised_parts(self) -> tuple[type, ...]:
        return (TimeMix,)


class ChannelMix(nn.Module):
    def __init__(self, options: RwkvOptions, layer: int) -> None:
        super().__init__()
        width, hidden = options.width, options.ffn_width or 4 * options.width
        power = (1 - layer / options.layers) ** 4
        self.shift = nn.Parameter(1 - (torch.arange(width) / width) ** power)
        self.up = orthogonal(width, hidden, 1)
        self.down = orthogonal(hidden, width, 0)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        (mixed,) = token_shifts(self, x, self.shift[None], context)
        return through(mixed, self.up, torch.relu, torch.square, self.down)


class Rwkv(Stack[RwkvOptions]):
    options_class = RwkvOptions
    size_option = "ffn_width"

    def __init__(self, options: RwkvOptions, vocabulary: Vocabulary) -> None:
        super().__init__(options, vocabulary)
        width, layers = options.width, options.layers
        self.input_norm = nn.LayerNorm(width)
        self.blocks = nn.ModuleList(
            Block(TimeMix(width, n, layers, n == 0, options), ChannelMix(options, n), width, 0.0)
            for n in range(layers)
        )
        self.norm = nn.LayerNorm(width)
        self.head = orthogonal(width, len(vocabulary), 0.5)

    def before_blocks(self, x: Tensor, context: Context, lengths: Tensor) -> tuple[Tensor, Context]:
        return self.input_norm(x), context
