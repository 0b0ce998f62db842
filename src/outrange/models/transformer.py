"""A pre-norm causal Transformer, with a choice of position scheme and mixer."""

from typing import Literal

from torch import nn

from outrange.models.attention_stack import AttentionStack, AttentionStackOptions
from outrange.models.blocks import FeedForward


class TransformerOptions(AttentionStackOptions):
    activation: Literal["gelu", "relu"] = "gelu"
    """gelu or relu, inside the feed-forward layer. Liu et al. have relu."""


class Transformer(AttentionStack[TransformerOptions]):
    options_class = TransformerOptions

    def new_ffn(self) -> nn.Module:
        options = self.options
        activation = nn.GELU() if options.activation == "gelu" else nn.ReLU(inplace=True)
        return FeedForward(options.width, options.ffn_width, activation, options.dropout)
