"""How many numbers a model carries from one decoding step to the next. Recall is judged by it."""

from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from outrange.models.base import Model, TokenModel


class StateSize(NamedTuple):
    size: int | None = None
    """For one example, in all layers. None for a model that does not decode from a cache."""
    length: int | None = None
    """After how many tokens it was counted, if it grows with them."""


@torch.no_grad()
def measure_state(model: Model[Any], length: int) -> StateSize:
    """Count what the cache holds after a prompt of this length, in a user's layer too."""
    if not (isinstance(model, TokenModel) and model.caches):
        return StateSize()
    length, was_training = max(length, 2), model.training
    model.eval()
    try:
        before, size = (_count_after(model, tokens) for tokens in (length - 1, length))
    except Exception:  # a user's `extend` may need a prompt that its task could give
        return StateSize()
    finally:
        model.train(was_training)
    return StateSize(size or None, None if size == before else length)


def _count_after(model: TokenModel[Any], length: int) -> int:
    cache, device = model.new_cache(length), next(model.parameters()).device
    model.extend(torch.zeros(1, length, dtype=torch.long, device=device), cache)
    return _count(cache, {id(weight) for weight in (*model.parameters(), *model.buffers())})


def _count(held: object, seen: set[int]) -> int:
    if id(held) in seen or isinstance(held, nn.Module | type):
        return 0
    seen.add(id(held))
    if isinstance(held, Tensor):
        return held.numel() * (2 if held.is_complex() else 1)
    if not isinstance(held, Mapping | list | tuple | deque):
        held = getattr(held, "__dict__", {})
    parts = held.values() if isinstance(held, Mapping) else held
    return sum(_count(part, seen) for part in parts)
