"""The residual block, and the mixers that move information along time inside it."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from outrange.core.errors import InputError
from outrange.models.batch import Layout


@dataclass
class Cache:
    """Each attention layer's keys and values for the tokens decoded so far."""

    capacity: int
    filled: int = 0
    stored: dict[nn.Module, Tensor] = field(default_factory=dict)

    def append(self, layer: nn.Module, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        examples, heads, new, head_width = keys.shape
        if layer not in self.stored:
            self.stored[layer] = keys.new_empty(2, examples, heads, self.capacity, head_width)
        all_keys, all_values = self.stored[layer][:, :, :, : self.filled + new]
        all_keys[:, :, self.filled :] = keys
        all_values[:, :, self.filled :] = values
        return all_keys, all_values


@dataclass(frozen=True)
class Context:
    """What a mixer needs to know about the flat run of tokens that it is given."""

    layout: Layout
    rotation: Tensor | None = None
    cache: Cache | None = None


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = dropout
        self.project = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        qkv = self.project(x).unflatten(-1, (3, self.heads, -1))  # tokens × 3 × heads × head width
        q, k, v = qkv.unbind(1)
        if context.rotation is not None:
            q, k = _turn(q, context.rotation), _turn(k, context.rotation)
        split = context.layout.split
        groups = zip(split(q), split(k), split(v), strict=True)
        mixed = context.layout.join([self._attend(*group, context.cache) for group in groups])
        output: Tensor = self.output(mixed.flatten(1))
        return output

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, cache: Cache | None) -> Tensor:
        q, k, v = (part.transpose(1, 2) for part in (q, k, v))  # examples × heads × time × width
        if cache is not None:
            k, v = cache.append(self, k, v)
        dropout = self.dropout if self.training else 0.0
        # A lone query is the newest token, which sees everything.
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=q.shape[2] > 1)
        return mixed.transpose(1, 2)


def _turn(x: Tensor, rotation: Tensor) -> Tensor:
    pairs = torch.view_as_complex(x.to(rotation.real.dtype).unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * rotation[:, None]).flatten(-2).to(x.dtype)


class PlainMixer(nn.Module):
    """Lets any module from examples × time × width to the same serve as a mixer."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor, context: Context) -> Tensor:
        return context.layout.join([self.layer(group) for group in context.layout.split(x)])


class Block(nn.Module):
    def __init__(
        self, mixer: nn.Module, width: int, ffn_width: int, activation: nn.Module, dropout: float
    ) -> None:
        super().__init__()
        self.mixer_norm = nn.LayerNorm(width)
        self.mixer = mixer
        self.ffn_norm = nn.LayerNorm(width)
        self.ffn = nn.Sequential(
            nn.Linear(width, ffn_width),
            activation,
            nn.Dropout(dropout),
            nn.Linear(ffn_width, width),
        )
        self.drop = nn.Dropout(dropout)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        x = x + self.drop(self.mixer(self.mixer_norm(x), context))  # tokens × width
        output: Tensor = x + self.drop(self.ffn(self.ffn_norm(x)))
        return output


def check_heads(width: int, heads: int, in_pairs: bool) -> None:
    unit = 2 * heads if in_pairs else heads
    if width % unit:
        cause = "do not divide" if width % heads else "cannot each take pairs (for rope) from"
        raise InputError(
            f"heads = {heads} {cause} width = {width}. "
            f"Make width a multiple of {unit}, such as {-(-width // unit) * unit}, or change heads."
        )
