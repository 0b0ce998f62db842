"""What a network is given. Sizes are plain ints, so that no model has to wait on the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from outrange.core.examples import Example
from outrange.models.layout import Layout, stretch, to_device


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
        multiple: int = 1,
    ) -> tuple[Self, Tensor]:
        """The batch, and apart from it the token that follows each position.

        A packed run is stretched to a `multiple` of tokens, as far as there is padding.
        """
        starts = np.array([len(example.prompt) for example in examples])
        lengths = np.array([example.length - 1 for example in examples])
        rows = np.zeros((len(examples), lengths.max() + 1), np.int64)
        rows[np.arange(rows.shape[1]) <= lengths[:, None]] = np.concatenate(
            [part for example in examples for part in (example.prompt, example.answer)]
        )
        time = np.arange(lengths.max())
        real = time < lengths[:, None]
        weights = real if loss_on_prompt else real & (time >= starts[:, None] - 1)
        spans = stretch(lengths, multiple * -(-lengths.sum() // multiple), len(time))
        batch = cls(
            tokens=to_device(rows[:, :-1] * real, device),
            lengths=to_device(lengths, device),
            answer_starts=to_device(starts, device),
            weights=to_device(weights.astype(np.float32), device),
            longest_prompt=int(starts.max()),
            answer_layout=Layout.packed(lengths + 1 - starts, device),
            layout=Layout.packed(spans, device) if pack else Layout.rectangle(*real.shape),
        )
        return batch, to_device(rows[:, 1:].copy(), device)


@dataclass(frozen=True)
class NumberBatch:
    values: Tensor  # examples × time, padded on the right
    lengths: Tensor  # examples
    horizon: int
    """How many numbers to estimate."""
