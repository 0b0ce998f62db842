"""What a mixer provides, whether it is built in or a user's."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from outrange.core.options import Options
from outrange.models.context import Context
from outrange.models.ops.attention import ATTENTION, Inputs
from outrange.models.positions import ScoreBias


class Mixer(nn.Module, ABC):
    """The base of a layer that mixes along time, in the place of a Transformer's attention.

    It works on one flat run of tokens, in which the examples lie end to end. A subclass defines
    `forward`, and a constructor that names whichever of these arguments it needs.

    Args:
        width: The number of channels of its input and its output.
        heads: The model's `heads`.
        layer_index: The number of its block, from 0.
        layers: The number of blocks.
        is_first: Whether no earlier block has this mixer.
        dropout: The model's rate of dropout on attention weights.
        bias: The position scheme's term for the attention scores, or None. It is given only with
            `takes_positions`, and is passed on to `attend`.
        options: The model's `mixer_options`, as an instance of `options_class`.
    """

    options_class: ClassVar[type[Options]] = Options
    """The class whose fields are its keys in `mixer_options`."""
    revision: ClassVar[int] = 1
    """A built-in mixer raises it to rename its runs. Yours are renamed by any edit to its code."""
    train_defaults: ClassVar[Mapping[str, Any]] = {}
    """Values for [train] that apply where a built-in mixer's name is used as a model's."""
    takes_positions: ClassVar[bool] = False
    """Whether it applies the schemes that act inside attention: `context.rotation`, and its `bias`.
    It applies `context.temperature` too. The model's default position is then `rope`."""
    caches: bool = True
    """Whether it keeps all that it needs of earlier tokens through the context. If not, the model
    reads the whole sequence again for each token that it generates."""

    @classmethod
    def only_averages(cls, options: Any) -> bool:
        """Say whether it gives a weighted mean, and so one output all along a run of equal tokens.

        Only built-in mixers are asked. Yours is tried on equal tokens.
        """
        return False

    @abstractmethod
    def forward(self, x: Tensor, context: Context) -> Tensor:
        """Mix each token with the earlier ones of its example, and give tokens × width.

        An auxiliary loss may follow the output in a tuple.

        Args:
            x: Tokens × width. In decoding, it holds only the new tokens.
            context: Where each example lies, the positions, and the state in decoding.
        """

    def attend(
        self,
        x: Tensor,
        qkv: Tensor,
        context: Context,
        *,
        bias: ScoreBias | None = None,
        window: int | None = None,
        dropout: float = 0.0,
    ) -> Tensor:
        """Apply causal softmax attention within each example, and give tokens × heads × head width.

        It keeps the keys and values in decoding, and shows its weights in the report. With
        `takes_positions`, it applies `rope` and the model's `attention_temperature`.

        Args:
            x: The layer's input, which the scheme `forgetting` reads.
            qkv: The queries, keys and values: tokens × 3 × heads × head width.
            context: What `forward` was given.
            bias: What the constructor was given.
            window: How many tokens each one sees, itself included. By default it sees all.
            dropout: The share of the weights to drop. Pass 0 outside training.
        """
        if self.takes_positions and context.temperature != 1:  # before any backend, for them all
            qkv = torch.cat([qkv[:, :1] / context.temperature, qkv[:, 1:]], dim=1)
        inputs = Inputs(
            qkv,
            context.layout,
            context.rotation if self.takes_positions else None,
            dropout=dropout,
            bias=bias,
            marks=bias.marks(x, context) if bias else None,
            window=window,
            with_past=context.with_past(self, window),
            maps=context.probe("attention"),
        )
        # A CUDA kernel is checked before training only for the layers that say they can take it.
        obstacle = getattr(self, "kernel_obstacle", "it names no kernel")
        return ATTENTION.on(context.backend, obstacle, x)(inputs)
