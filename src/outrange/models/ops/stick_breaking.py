"""Stick-breaking attention within each example of a flat run of tokens.

p[i, j] = sigmoid(q[i] · k[j] / √d)
The weight of j < i is p[i, j] ∏ (1 − p[i, l]) over j < l < i.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from outrange.models.ops.attention import Inputs
from outrange.models.ops.backends import Operation, fla_obstacle

BAND = 64
# Over more keys, the backward pass computes a band's weights again, so that memory stays linear.
MAX_KEYS_KEPT = 512
# Smaller weights are zero, since denormal numbers are very slow on some CPUs.
LEAST_LOG_WEIGHT = -60.0

Result = tuple[Tensor, Tensor]
"""The mixed values, and for each head the weight that is left."""


def kernel_obstacle(head_width: int) -> str | None:
    if head_width > 256:
        return f"fla-core has no heads of width {head_width}, so stick-breaking is padded"
    return fla_obstacle()


def _fla(given: Inputs) -> Result:
    assert given.layout.offsets is not None
    kernel = import_module("fla.ops.stickbreaking_attn").parallel_stickbreaking_attn
    parts = (part[None].bfloat16() for part in given.parts())
    mixed, left = kernel(*parts, cu_seqlens=given.layout.offsets.long())
    return mixed[0], left[0]


def _in_blocks(attend: Callable[[Tensor, Tensor, Tensor], Result], given: Inputs) -> Result:
    def one(*parts: Tensor) -> Result:
        exact = torch.promote_types(parts[0].dtype, torch.float32)
        q, k, v = (x.transpose(1, 2).to(exact) for x in parts)  # examples × heads × time × width
        if with_past := given.with_past:
            k, v = with_past("keys", k), with_past("values", v)
        q = q * q.shape[-1] ** -0.5
        if given.maps is not None:
            given.maps.append(_weights(q, k)[0])
        mixed, left = attend(q, k, v)
        return mixed.transpose(1, 2), left.transpose(1, 2)

    q, k, v = given.parts()
    blocks = given.layout.blocks(v.flatten(1))
    with torch.autocast(q.device.type, enabled=False):
        split = zip(*map(blocks.split, (q, k, v)), strict=True)
        mixed, left = zip(*(one(*block) for block in split), strict=True)
    return blocks.join(mixed), blocks.join(left)


def _by_keys(q: Tensor, k: Tensor, v: Tensor) -> Result:
    """The queries are the last keys."""
    times = torch.arange(k.shape[2] - q.shape[2], k.shape[2], device=q.device)
    mixed, left = torch.zeros_like(q), torch.ones_like(q[..., 0])
    for j in reversed(range(k.shape[2])):
        share = (q * k[:, :, j, None]).sum(-1).sigmoid() * (j < times)
        mixed, left = mixed + (left * share)[..., None] * v[:, :, j, None], left * (1 - share)
    return mixed, left


def _in_bands(q: Tensor, k: Tensor, v: Tensor) -> Result:
    """A band of queries at a time, so that most scores of later keys are never computed."""
    results, end = [], k.shape[2] - q.shape[2]
    for queries in q.split(BAND, dim=2):
        end += queries.shape[2]
        given = queries, k[:, :, :end], v[:, :, :end]
        again = end > MAX_KEYS_KEPT and q.requires_grad
        results.append(checkpoint(_band, *given, use_reentrant=False) if again else _band(*given))
    mixed, left = zip(*results, strict=True)
    return torch.cat(mixed, dim=2), torch.cat(left, dim=2)


def _band(q: Tensor, k: Tensor, v: Tensor) -> Result:
    weights, left = _weights(q, k)
    return weights @ v, left


def _weights(q: Tensor, k: Tensor) -> Result:
    queries, keys = q.shape[2], k.shape[2]
    unseen = torch.full((queries, keys), -torch.inf, device=q.device).triu_(keys - queries)
    scores = (q @ k.mT).add_(unseen)  # examples × heads × queries × keys
    # The log of what is left after each key took its share; p / (1 − p) is exp(score).
    log_left = -F.softplus(scores).flip(-1).cumsum(-1).flip(-1)
    weights = F.threshold(scores + log_left, LEAST_LOG_WEIGHT, -torch.inf).exp()
    return weights, log_left[..., 0].exp()


def on_cpu(given: Inputs) -> Result:
    if given.with_past or given.maps is not None or given.rotation is not None:
        return _in_blocks(_in_bands, given)
    from outrange.models.ops.cpu.attention import break_sticks

    return break_sticks(given.qkv, given.layout)


STICK_BREAKING: Operation[[Inputs], Result] = Operation(
    reference=partial(_in_blocks, _by_keys),
    portable=partial(_in_blocks, _in_bands),
    cuda=_fla,
    cpu=f"{__name__}:on_cpu",
)
