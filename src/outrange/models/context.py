"""What a layer is told about the flat run of tokens that it is given, and what decoding keeps."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from outrange.models.layout import Layout
from outrange.models.ops.backends import Backend

State = dict[str, Any]
"""What one call of a layer keeps between decoding steps. Its tensors have the examples first."""


@dataclass
class Cache:
    """The state of each call of each layer. A shared or looped layer is called more than once."""

    capacity: int
    filled: int = 0
    _states: dict[tuple[nn.Module, int], State] = field(default_factory=dict)
    _calls: Counter[nn.Module] = field(default_factory=Counter)

    def next_state(self, layer: nn.Module) -> State:
        self._calls[layer] += 1
        return self._states.setdefault((layer, self._calls[layer]), {})

    def end_step(self, new_tokens: int) -> None:
        self.filled += new_tokens
        self._calls.clear()

    def append(self, state: State, name: str, new: Tensor) -> Tensor:
        """Add … × time × width to what the state holds under this name, and give all of it."""
        if name not in state:
            state[name] = new.new_empty(*new.shape[:-2], self.capacity, new.shape[-1])
        kept: Tensor = state[name][..., : self.filled + new.shape[-2], :]
        kept[..., self.filled :, :] = new
        return kept

    def keep_first(self, examples: int) -> None:
        """Let go of the later examples."""
        for state in self._states.values():
            state |= {name: x[:examples] for name, x in state.items() if isinstance(x, Tensor)}


def _append_recent(count: int, state: State, name: str, new: Tensor) -> Tensor:
    both = torch.cat([state[name], new], dim=-2) if name in state else new
    state[name] = both[..., max(0, both.shape[-2] - count) :, :]
    return both


class Distinct(NamedTuple):
    """Tokens with equal inputs have equal projections, which the first layer computes once."""

    first: Tensor
    """One token of each distinct input."""
    which: Tensor
    """Which of those each token has."""


@dataclass(frozen=True)
class Context:
    layout: Layout
    rotation: Tensor | None = None
    cache: Cache | None = None
    positions: Tensor | None = None
    backend: Backend = "portable"
    shared: dict[str, Tensor] = field(default_factory=dict)
    """What one layer leaves for later layers of the same pass."""
    counted: Tensor | None = None
    """Which tokens' outputs are used, where some are computed only to be thrown away."""
    wanted: Tensor | None = None
    """For the last block: the only tokens whose outputs are needed."""
    distinct: Distinct | None = None
    """For the first block."""
    probes: dict[str, list[Tensor]] | None = None
    """If given, layers add what they show of their inside."""
    position_ids: Tensor | None = None
    """The task's, examples × time, if it has any."""

    def probe(self, name: str) -> list[Tensor] | None:
        """Where a layer puts its picture of this kind; None if nobody is looking."""
        return None if self.probes is None else self.probes.setdefault(name, [])

    def only_wanted(self, x: Tensor) -> Tensor:
        return x if self.wanted is None else x.index_select(0, self.wanted)

    def state(self, layer: nn.Module) -> State:
        """What this call of the layer kept at the last decoding step, to read and to write."""
        return self.cache.next_state(layer) if self.cache else {}

    def with_past(
        self, layer: nn.Module, window: int | None = None
    ) -> Callable[[str, Tensor], Tensor] | None:
        """In decoding, `Cache.append` for this call of the layer. It keeps what a window needs."""
        if self.cache is None:
            return None
        append = self.cache.append if window is None else partial(_append_recent, window - 1)
        return partial(append, self.state(layer))

    def earlier(self, layer: nn.Module, x: Tensor, count: int) -> list[Tensor]:
        """x (tokens × width) as it was 1 to `count` steps ago; zero before an example starts."""
        lags = range(1, count + 1)
        if self.cache is None:
            padded, times = F.pad(x, (0, 0, count, 0)), self.layout.times(0, x.device)[:, None]
            return [padded[count - lag : -lag].where(times >= lag, 0) for lag in lags]
        rows, state = self.layout.restore(x), self.state(layer)
        rows = torch.cat([state["recent"], rows], 1) if state else F.pad(rows, (0, 0, count, 0))
        state["recent"] = rows[:, rows.shape[1] - count :]
        return [rows[:, count - lag : -lag].flatten(0, 1) for lag in lags]
