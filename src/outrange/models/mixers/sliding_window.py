"""Softmax attention over the last few tokens. Time and memory grow linearly with the length."""

from pydantic import Field

from outrange.core.options import Count, Options
from outrange.models.mixers.attention import Attention
from outrange.models.positions import ScoreBias


class SlidingWindowOptions(Options):
    window: Count = Field(16, le=65_536)
    """How many tokens each one sees, itself included. Each layer reaches window − 1 further."""


class SlidingWindow(Attention):
    options_class = SlidingWindowOptions

    def __init__(
        self,
        width: int,
        heads: int,
        dropout: float,
        bias: ScoreBias | None,
        options: SlidingWindowOptions,
    ) -> None:
        super().__init__(width, heads, dropout, bias)
        self.window = options.window
