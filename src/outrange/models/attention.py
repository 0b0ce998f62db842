"""Causal softmax attention over a flat run of tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from outrange.core.errors import InputError
from outrange.models.context import Context
from outrange.models.score_biases import ScoreBias


class Attention(nn.Module):
    def __init__(
        self, width: int, heads: int, dropout: float, bias: ScoreBias | None = None
    ) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = dropout
        self.bias = bias
        self.project = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        qkv = self.project(x).unflatten(-1, (3, self.heads, -1))  # tokens × 3 × heads × head width
        q, k, v = qkv.unbind(1)
        if context.rotation is not None:
            q, k = _turn(q, context.rotation), _turn(k, context.rotation)
        parts = [q, k, v, *([self.bias.marks(x, context)] if self.bias else [])]
        groups = zip(*map(context.layout.split, parts), strict=True)
        mixed = context.layout.join([self._attend(context, *group) for group in groups])
        output: Tensor = self.output(mixed.flatten(1))
        return output

    def _attend(
        self, context: Context, q: Tensor, k: Tensor, v: Tensor, marks: Tensor | None = None
    ) -> Tensor:
        q, k, v = (part.transpose(1, 2) for part in (q, k, v))  # examples × heads × time × width
        if (cache := context.cache) is not None:
            k, v = cache.append(self, "keys", k), cache.append(self, "values", v)
        queries, mask = q.shape[2], None
        if self.bias and marks is not None:
            marks = marks if cache is None else cache.append(self, "marks", marks)
            later = torch.full((queries, k.shape[2]), -torch.inf, device=q.device)
            mask = (self.bias(marks, queries) + later.triu(1 + k.shape[2] - queries)).to(q.dtype)
        if context.maps is not None:
            context.maps.append(_weights(q, k, mask))
        dropout = self.dropout if self.training else 0.0
        causal = mask is None and queries > 1  # a lone query is the newest token: it sees all
        return F.scaled_dot_product_attention(q, k, v, mask, dropout, causal).transpose(1, 2)


def _weights(q: Tensor, k: Tensor, mask: Tensor | None) -> Tensor:
    """What the fused kernel uses and does not give back."""
    scores = q @ k.mT / q.shape[-1] ** 0.5
    if mask is None:
        mask = scores.new_full(scores.shape[-2:], -torch.inf).triu(1)
    weights: Tensor = (scores + mask).softmax(-1)
    return weights


def _turn(x: Tensor, rotation: Tensor) -> Tensor:
    pairs = torch.view_as_complex(x.to(rotation.real.dtype).unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * rotation[:, None]).flatten(-2).to(x.dtype)


def check_heads(width: int, heads: int, in_pairs: bool) -> None:
    unit = 2 * heads if in_pairs else heads
    if width % unit:
        cause = "do not divide" if width % heads else "cannot each take pairs (for rope) from"
        raise InputError(
            f"heads = {heads} {cause} width = {width}. "
            f"Make width a multiple of {unit}, such as {-(-width // unit) * unit}, or change heads."
        )
