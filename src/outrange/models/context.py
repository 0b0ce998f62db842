"""What a layer is told about the flat run of tokens that it is given, and what decoding keeps."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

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


@dataclass(frozen=True)
class Context:
    """Tells a `Mixer` about the tokens that it is given, and keeps its state in decoding.

    The model makes one for each pass. To try a mixer by itself, make one from a layout, as in
    `Context(Layout.rectangle(examples, time))`.
    """

    layout: Layout
    """Where each example lies in the flat run of tokens."""
    rotation: Tensor | None = None
    """Under `rope`, what turns each pair of neighboring channels of the queries and keys: tokens ×
    head width / 2 × (cosine, sine)."""
    cache: Cache | None = None
    """None except in decoding. Then `cache.filled` is the number of earlier tokens."""
    positions: Tensor | None = None
    """Each token's position: its time, unless the task or the position scheme gives another."""
    backend: Backend = "portable"
    """Which form of each heavy operation runs: "reference", "portable" or "cuda"."""
    shared: dict[str, Tensor] = field(default_factory=dict)
    """What one layer leaves for later layers of the same pass."""
    counted: Tensor | None = None
    """If given, it marks the tokens whose outputs are used. A looped model throws others away."""
    wanted: Tensor | None = None
    """The only tokens whose outputs the last block must give. A mixer still answers for all."""
    probes: dict[str, list[Tensor]] | None = None
    """The pictures that layers have added through `probe`, if any are asked for."""
    position_ids: Tensor | None = None
    """The task's position ids, examples × time, if it has any."""
    temperature: float = 1.0
    """What attention divides the product of a query and a key by. `Mixer.attend` applies it."""

    def probe(self, name: str) -> list[Tensor] | None:
        """Give the list that a layer appends its picture to, or None if nobody is looking.

        Args:
            name: The kind of picture. The report draws "attention": examples × heads × time × time.
        """
        return None if self.probes is None else self.probes.setdefault(name, [])

    def only_wanted(self, x: Tensor) -> Tensor:
        """Keep the rows of x whose outputs are wanted. It is for blocks, and not for mixers."""
        return x if self.wanted is None else x.index_select(0, self.wanted)

    def state(self, layer: nn.Module) -> State:
        """Give the dict that a layer kept at the last decoding step, to read and to write.

        It is empty at the first step, and always outside decoding. Its tensors must have the
        examples first, since the rows of finished examples are cut off. Each request gets a dict of
        its own, so ask equally often and in the same order at every step.

        Args:
            layer: The layer that asks, usually `self`.
        """
        return self.cache.next_state(layer) if self.cache else {}

    def with_past(
        self, layer: nn.Module, window: int | None = None
    ) -> Callable[[str, Tensor], Tensor] | None:
        """Give a function that keeps earlier tokens' tensors in decoding, or None outside it.

        The function takes a name and the new tokens' tensor, examples × … × time × width. It gives
        that tensor back with the earlier tokens in front.

        Args:
            layer: The layer that asks, usually `self`.
            window: How many tokens each one sees, itself included. By default all are kept.
        """
        if self.cache is None:
            return None
        append = self.cache.append if window is None else partial(_append_recent, window - 1)
        return partial(append, self.state(layer))

    def earlier(self, layer: nn.Module, x: Tensor, count: int) -> list[Tensor]:
        """Give x as it was 1 to `count` steps ago, in packed training and in decoding alike.

        Args:
            layer: The layer that asks, usually `self`.
            x: Tokens × width. It counts as zero before an example starts.
            count: How many steps to look back.
        """
        lags = range(1, count + 1)
        if self.cache is None:
            padded, times = F.pad(x, (0, 0, count, 0)), self.layout.times(0, x.device)[:, None]
            return [padded[count - lag : -lag].where(times >= lag, 0) for lag in lags]
        rows, state = self.layout.restore(x), self.state(layer)
        rows = torch.cat([state["recent"], rows], 1) if state else F.pad(rows, (0, 0, count, 0))
        state["recent"] = rows[:, rows.shape[1] - count :]
        return [rows[:, count - lag : -lag].flatten(0, 1) for lag in lags]
