"""What a layer is told about the flat run of tokens that it is given, and what decoding keeps."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from outrange.models.layout import Layout


@dataclass
class Cache:
    """What each layer keeps of the tokens decoded so far."""

    capacity: int
    filled: int = 0
    stored: dict[tuple[nn.Module, str], Tensor] = field(default_factory=dict)

    def append(self, layer: nn.Module, name: str, new: Tensor) -> Tensor:
        """Add … × time × width to what the layer keeps under this name, and give all of it."""
        if (layer, name) not in self.stored:
            self.stored[layer, name] = new.new_empty(*new.shape[:-2], self.capacity, new.shape[-1])
        kept = self.stored[layer, name][..., : self.filled + new.shape[-2], :]
        kept[..., self.filled :, :] = new
        return kept

    def keep_first(self, examples: int) -> None:
        """Let go of the later examples. Everything stored has the examples first."""
        self.stored = {key: kept[:examples] for key, kept in self.stored.items()}


@dataclass(frozen=True)
class Context:
    layout: Layout
    rotation: Tensor | None = None
    cache: Cache | None = None
    positions: Tensor | None = None
    shared: dict[str, Tensor] = field(default_factory=dict)
    """What one layer leaves for later layers of the same pass."""
    wanted: Tensor | None = None
    """The only tokens whose logits are needed, for a model that `skips_unwanted`."""
    repeats: tuple[Tensor, Tensor] | None = None
    """For the first layer: one token of each distinct input, and which of those each token has."""
    maps: list[Tensor] | None = None
    """If given, each attention layer adds its weights to it: examples × heads × time × time."""

    def state(self, layer: nn.Module, name: str = "state") -> Tensor | None:
        """What the layer kept at the last decoding step, if there was one."""
        return self.cache.stored.get((layer, name)) if self.cache else None

    def keep(self, layer: nn.Module, state: Tensor, name: str = "state") -> None:
        if self.cache:
            self.cache.stored[layer, name] = state

    def earlier(self, layer: nn.Module, x: Tensor, count: int) -> list[Tensor]:
        """x (tokens × width) as it was 1 to `count` steps ago; zero before an example starts."""
        lags = range(1, count + 1)
        if self.cache is None:
            padded, times = F.pad(x, (0, 0, count, 0)), self.layout.times(0, x.device)[:, None]
            return [padded[count - lag : -lag] * (times >= lag) for lag in lags]
        rows, past = self.layout.restore(x), self.state(layer, "recent")
        rows = F.pad(rows, (0, 0, count, 0)) if past is None else torch.cat([past, rows], dim=1)
        self.keep(layer, rows[:, rows.shape[1] - count :], "recent")
        return [rows[:, count - lag : -lag].flatten(0, 1) for lag in lags]
