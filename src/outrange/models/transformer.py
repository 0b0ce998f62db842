"""A pre-norm causal Transformer, with a choice of position scheme and mixer."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator
from torch import nn

from outrange.core.errors import InputError
from outrange.core.examples import Vocabulary
from outrange.core.options import AddedLater
from outrange.models.blocks import FeedForward
from outrange.models.frames.attention_stack import (
    INSIDE_ATTENTION,
    AttentionStack,
    AttentionStackOptions,
)
from outrange.models.mixers.attention import Attention
from outrange.models.positions import Learned

DEVIATION = 0.02  # of every weight at the start, in GPT-2 and OPT
_SHARED = {"position": "learned", "tied_head": True, "embedding_scale": DEVIATION}
_STYLE_DEFAULTS = {
    "gpt2": {**_SHARED, "activation": "gelu-tanh"},
    "opt": {**_SHARED, "activation": "relu"},
}
_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "gelu": nn.GELU,
    "gelu-tanh": lambda: nn.GELU("tanh"),
    "relu": lambda: nn.ReLU(inplace=True),
}


class TransformerOptions(AttentionStackOptions):
    activation: Literal["gelu", "gelu-tanh", "relu"] = "gelu"
    """gelu, gelu-tanh or relu, inside the feed-forward layer. Liu et al. have relu."""
    tied_head: Annotated[bool, AddedLater(False)] = False
    """The head shares the embedding's weights, and has no bias."""
    style: Annotated[Literal["plain", "gpt2", "opt"], AddedLater("plain")] = "plain"
    """plain, or gpt2 or opt for that model's starting weights and places of dropout. Those two
    also change the defaults of position, activation, tied_head and embedding_scale to theirs."""

    @model_validator(mode="before")
    @classmethod
    def _style_sets_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {**_STYLE_DEFAULTS.get(str(values.get("style")), {}), **values}

    @model_validator(mode="after")
    def _head_can_learn(self) -> Self:
        if self.tied_head and self.embedding != "learned":
            raise InputError(
                "a head tied to a frozen embedding cannot learn. Set tied_head = false."
            )
        return self

    @property
    def is_plain(self) -> bool:
        """Whether all weights are in linear layers, norms and tables, with plain attention."""
        plain = self.position == "rope" or self.position not in INSIDE_ATTENTION
        extras = self.short_convolution or self.prompt_convolution or self.randomized_positions
        return self.mixer == "attention" and plain and not extras


class Transformer(AttentionStack[TransformerOptions]):
    options_class = TransformerOptions

    def __init__(self, options: TransformerOptions, vocabulary: Vocabulary) -> None:
        super().__init__(options, vocabulary)
        if options.style != "plain":
            self._start_small()
        if options.tied_head:
            self.head = nn.Linear(options.width, len(vocabulary), bias=False)
            self.head.weight = self.embedding.get_parameter("weight")

    @property
    def attention_dropout(self) -> float:
        return 0.0 if self.options.style == "opt" else self.options.dropout

    def new_ffn(self) -> nn.Module:
        options = self.options
        dropout = options.dropout if options.style == "plain" else 0.0
        activation = _ACTIVATIONS[options.activation]()
        return FeedForward(options.width, options.ffn_width, activation, dropout)

    def _start_small(self) -> None:
        # GPT-2 shrinks the layers that add to the residual stream, by the root of their number.
        adding = DEVIATION / (2 * self.options.layers if self.options.style == "gpt2" else 1) ** 0.5
        deviations: dict[nn.Module, float] = {self.head: DEVIATION}
        for part in self.modules():
            if isinstance(part, Attention):
                deviations |= {part.project: DEVIATION, part.output: adding}
            elif isinstance(part, FeedForward):
                deviations |= {part.layers[0]: DEVIATION, part.layers[-1]: adding}
            elif isinstance(part, Learned):
                deviations[part.table] = DEVIATION
        for layer, deviation in deviations.items():
            for name, parameter in layer.named_parameters():
                nn.init.normal_(parameter, std=deviation if name == "weight" else 0.0)
