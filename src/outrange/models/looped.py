"""A looped Transformer (Fan et al. 2024): the same blocks run again and again on their own output.

h ← LayerNorm(blocks(h + embedded input)), starting from h = 0
"""

from dataclasses import replace
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from outrange.core.examples import Vocabulary
from outrange.core.options import Count
from outrange.models.batch import TokenBatch
from outrange.models.blocks import run_blocks
from outrange.models.context import Context
from outrange.models.frames.attention_stack import Position
from outrange.models.transformer import Transformer, TransformerOptions

BY_PROMPT = "It is told how long the prompt is, and loops once for each of its tokens."


class LoopedOptions(TransformerOptions):
    layers: Count = Field(1, le=256)
    """The number of blocks, which all loops share."""
    loops: Annotated[Count, Field(le=1024)] | Literal["prompt"] = 4
    """How often the blocks run: a number, or "prompt" for once for each token of the prompt."""
    input_injection: bool = True
    """Add the embedded input before every loop, and not only before the first."""
    position: Position = "none"
    """As in the Transformer. Fan et al. have none."""


class Looped(Transformer):
    options_class = LoopedOptions
    options: LoopedOptions

    def __init__(self, options: LoopedOptions, vocabulary: Vocabulary) -> None:
        super().__init__(options, vocabulary)
        self.sees_length |= options.loops == "prompt"

    @property
    def built_in(self) -> str:
        notes = [super().built_in, BY_PROMPT if self.options.loops == "prompt" else ""]
        return " ".join(filter(None, notes))

    def _run(self, batch: TokenBatch, context: Context) -> Tensor:
        return super()._run(batch, replace(context, shared={"prompt ends": batch.answer_starts}))

    def logits(self, x: Tensor, context: Context, lengths: Tensor) -> Tensor:
        x, context = self.before_blocks(x, context, lengths)  # tokens × width
        loops = self._loops(context, lengths)[:, None].expand(context.layout.shape)
        fewest, most = int(loops.min()), int(loops.max())
        loops = context.layout.flatten(loops)[:, None]  # tokens × 1
        # The report has no place for a map from each loop.
        inner, h = replace(context, wanted=None, probes=None), torch.zeros_like(x)
        for loop in range(most):
            given = h + x if self.options.input_injection or loop == 0 else h
            if loop >= fewest:  # an example whose loops are over adds no auxiliary loss
                inner = replace(inner, counted=(loop < loops)[:, 0])
            new = self.norm(run_blocks(self.blocks, given, inner))
            h = new if loop < fewest else torch.where(loop < loops, new, h)
        logits: Tensor = self.head(context.only_wanted(h))
        return logits

    def _loops(self, context: Context, lengths: Tensor) -> Tensor:
        """Give each example's number of loops."""
        if self.options.loops != "prompt":
            return torch.full_like(lengths, self.options.loops)
        if context.cache is None:
            return context.shared["prompt ends"]
        # Decoding starts with the whole prompt.
        prompt = context.state(self).setdefault("loops", context.layout.shape[1])
        return torch.full_like(lengths, prompt)
