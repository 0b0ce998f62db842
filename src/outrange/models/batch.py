"""What a network is given. Sizes are plain ints, so that no model has to wait on the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outrange.core.examples import Example


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    if device.type == "cuda":  # only a copy from pinned memory leaves the host free
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@dataclass(frozen=True)
class Layout:
    """Turns examples × time into one flat run of tokens, and back.

    Packed, the run leaves out the padding. Examples of equal length then form a group, which is
    a plain examples × time tensor again: a layer that mixes along time cannot leak across them.
    """

    shape: tuple[int, int]
    groups: tuple[tuple[int, int], ...]
    """(examples, length) of each group, in the run's order."""
    index: Tensor | None = None
    """Where each token of the run lies in the flattened batch; None if nothing is left out."""

    @classmethod
    def rectangle(cls, examples: int, time: int) -> Self:
        return cls((examples, time), ((examples, time),))

    @classmethod
    def packed(cls, lengths: NDArray[np.int64], device: torch.device) -> Self:
        time = int(lengths.max())
        groups = tuple((len(list(same)), length) for length, same in groupby(lengths.tolist()))
        index = np.flatnonzero(np.arange(time) < lengths[:, None])
        return cls((len(lengths), time), groups, to_device(index, device))

    def flatten(self, padded: Tensor) -> Tensor:
        flat = padded.flatten(0, 1)
        return flat if self.index is None else flat.index_select(0, self.index)

    def times(self, start: int, device: torch.device) -> Tensor:
        """Each token's time within its example, counted from `start`."""
        time = torch.arange(start, start + self.shape[1], device=device)
        return self.flatten(time.expand(self.shape))

    def restore(self, flat: Tensor) -> Tensor:
        if self.index is not None:
            zeros = flat.new_zeros(self.shape[0] * self.shape[1], *flat.shape[1:])
            flat = zeros.index_copy(0, self.index, flat)
        return flat.view(*self.shape, *flat.shape[1:])

    def split(self, flat: Tensor) -> list[Tensor]:
        """One examples × length view for each group."""
        parts = flat.split([examples * length for examples, length in self.groups])
        return [part.unflatten(0, group) for part, group in zip(parts, self.groups, strict=True)]

    def join(self, groups: Sequence[Tensor]) -> Tensor:
        flat = [group.flatten(0, 1) for group in groups]
        return flat[0] if len(flat) == 1 else torch.cat(flat)


@dataclass(frozen=True)
class TokenBatch:
    """Each prompt and its answer, less the last token (nothing follows it), padded on the right.

    For `12+3=` with the answer `45`: tokens `12+3=4`, length 6, answer start 5, and weight 1 at
    times 4 and 5, whose logits are for `4` and `5`.
    """

    tokens: Tensor  # examples × time
    lengths: Tensor  # examples
    answer_starts: Tensor  # examples
    weights: Tensor  # examples × time
    longest_prompt: int
    layout: Layout
    answer_layout: Layout
    """Packs examples × answer steps, for a model that computes nothing at the prompt's times."""

    @property
    def longest_answer(self) -> int:
        return self.answer_layout.shape[1]

    @classmethod
    def collate(
        cls,
        examples: Sequence[Example],
        device: torch.device,
        *,
        pack: bool = False,
        loss_on_prompt: bool = False,
    ) -> tuple[Self, Tensor]:
        """The batch, and apart from it the token that follows each position."""
        starts = np.array([len(example.prompt) for example in examples])
        lengths = np.array([example.length - 1 for example in examples])
        rows = np.zeros((len(examples), lengths.max() + 1), np.int64)
        rows[np.arange(rows.shape[1]) <= lengths[:, None]] = np.concatenate(
            [part for example in examples for part in (example.prompt, example.answer)]
        )
        time = np.arange(lengths.max())
        real = time < lengths[:, None]
        weights = real if loss_on_prompt else real & (time >= starts[:, None] - 1)
        batch = cls(
            tokens=to_device(rows[:, :-1] * real, device),
            lengths=to_device(lengths, device),
            answer_starts=to_device(starts, device),
            weights=to_device(weights.astype(np.float32), device),
            longest_prompt=int(starts.max()),
            answer_layout=Layout.packed(lengths + 1 - starts, device),
            layout=Layout.packed(lengths, device) if pack else Layout.rectangle(*real.shape),
        )
        return batch, to_device(rows[:, 1:].copy(), device)


@dataclass(frozen=True)
class NumberBatch:
    values: Tensor  # examples × time, padded on the right
    lengths: Tensor  # examples
    horizon: int
    """How many numbers to estimate."""
