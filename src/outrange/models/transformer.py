"""A pre-norm causal Transformer: embedding, positions, blocks, norm, linear head."""

from collections.abc import Callable
from typing import ClassVar, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from outrange.core.errors import InputError, unknown
from outrange.core.examples import Vocabulary
from outrange.core.options import Count, NameOrReference, Options
from outrange.core.sources import is_reference, load_reference
from outrange.models import positions
from outrange.models.base import TokenModel
from outrange.models.batch import Layout, TokenBatch
from outrange.models.blocks import Attention, Block, Cache, Context, PlainMixer, check_heads
from outrange.models.prompt import PromptConvolution

MAX_PARAMETERS = 2_000_000_000


class TransformerOptions(Options):
    width: Count = Field(64, le=16_384)
    """The width of the residual stream."""
    layers: Count = Field(3, le=256)
    """The number of blocks."""
    heads: Count = 4
    """Attention heads; they must divide the width."""
    ffn_width: Count = Field(256, le=65_536)
    """The hidden width of each feed-forward layer."""
    activation: Literal["gelu", "relu"] = "gelu"
    """gelu or relu, inside the feed-forward layer. Liu et al. have relu."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """On attention weights, inside the feed-forward layer, and on what each adds."""
    position: Literal["none", "learned", "sinusoidal", "rope", "input-rotary"] = "rope"
    """none, learned, sinusoidal, rope (turns queries and keys) or input-rotary (the input)."""
    max_positions: Count = Field(1024, le=1_048_576)
    """The number of learned positions."""
    random_offset: bool = False
    """Start each training example at a random learned position."""
    final_norm: bool = True
    """A LayerNorm before the head. Liu et al. have none."""
    prompt_convolution: bool = False
    """Let each prompt token see both neighbors, through the convolution that orbit has."""
    mixer: NameOrReference = "attention"
    """attention, or my_file.py:Layer, built as Layer(width), from batch × time × width to same."""

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.layers * self.width * (4 * self.width + 2 * self.ffn_width) > MAX_PARAMETERS:
            raise InputError(
                f"its size is past the limit of {MAX_PARAMETERS:,} parameters. "
                "Lower width, ffn_width or layers."
            )
        if self.mixer != "attention" and not is_reference(self.mixer):
            raise InputError(unknown("mixer", self.mixer, ["attention", "my_file.py:Layer"]))
        if self.mixer == "attention":
            check_heads(self.width, self.heads, in_pairs=self.position == "rope")
        elif self.position == "rope":
            raise InputError("rope acts inside attention. Set another position for your mixer.")
        if self.position in ("sinusoidal", "input-rotary") and self.width % 2:
            raise InputError(f"{self.position} pairs up channels. Make width {self.width} even.")
        if self.random_offset and self.position != "learned":
            raise InputError('random_offset shifts learned positions. Set position = "learned".')
        return self


class Transformer(TokenModel[TransformerOptions]):
    options_class = TransformerOptions
    train_defaults: ClassVar = {"steps": 3500, "batch_size": 64, "learning_rate": 2e-3}
    packs = True

    def __init__(self, options: TransformerOptions, vocabulary: Vocabulary) -> None:
        super().__init__(options, vocabulary)
        self.caches = options.mixer == "attention"
        self.embedding = nn.Embedding(len(vocabulary), options.width)
        self.reads_whole_prompt = options.prompt_convolution
        self.convolution = PromptConvolution(options.width) if options.prompt_convolution else None
        self.positions = _positions(options)
        activation = nn.GELU() if options.activation == "gelu" else nn.ReLU(inplace=True)
        self.blocks = nn.ModuleList(
            Block(_mixer(options), options.width, options.ffn_width, activation, options.dropout)
            for _ in range(options.layers)
        )
        self.norm = nn.LayerNorm(options.width) if options.final_norm else nn.Identity()
        self.head = nn.Linear(options.width, len(vocabulary))

    @property
    def built_in(self) -> str:
        told = "It is told where the prompt ends, and each prompt token sees the next one."
        return told if self.convolution else ""

    def forward(self, batch: TokenBatch) -> Tensor:
        x = self.embedding(batch.tokens)  # examples × time × width
        if self.convolution:
            places = batch.longest_prompt
            inside = torch.arange(places, device=x.device) < batch.answer_starts[:, None]
            x = x + F.pad(self.convolution(x[:, :places], inside), (0, 0, 0, x.shape[1] - places))
        return self._logits(x, batch.layout, batch.lengths, None)

    def new_cache(self, length: int) -> Cache:
        return Cache(length)

    def extend(self, tokens: Tensor, cache: Cache) -> Tensor:
        examples, new = tokens.shape
        lengths = torch.full((examples,), new, device=tokens.device)
        x = self.embedding(tokens)
        if self.convolution and not cache.filled:
            x = x + self.convolution(x, torch.ones_like(tokens, dtype=torch.bool))
        logits = self._logits(x, Layout.rectangle(examples, new), lengths, cache)
        cache.filled += new
        return logits[:, -1]

    def _logits(self, x: Tensor, layout: Layout, lengths: Tensor, cache: Cache | None) -> Tensor:
        places = self.positions.place(layout, lengths, cache.filled if cache else 0)
        x = self.positions.encode(layout.flatten(x), places)  # tokens × width
        context = Context(layout, self.positions.rotation(places), cache)
        for block in self.blocks:
            x = block(x, context)
        return layout.restore(self.head(self.norm(x)))

    def check_length(self, length: int) -> None:
        self.positions.check_length(length)


def _mixer(options: TransformerOptions) -> nn.Module:
    if options.mixer == "attention":
        return Attention(options.width, options.heads, options.dropout)
    return PlainMixer(load_reference(options.mixer)(options.width))


def _positions(options: TransformerOptions) -> positions.Positions:
    schemes: dict[str, Callable[[], positions.Positions]] = {
        "none": positions.Positions,
        "sinusoidal": positions.Sinusoidal,
        "input-rotary": positions.InputRotary,
        "rope": lambda: positions.Rope(options.width // options.heads),
        "learned": lambda: positions.Learned(
            options.width, options.max_positions, options.random_offset
        ),
    }
    return schemes[options.position]()
