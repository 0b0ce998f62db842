"""Mamba-1 (Gu and Dao 2023): a stack of selective state-space mixers, with no positions."""

from typing import Self

from pydantic import model_validator
from torch import Tensor, nn

from outrange.core.examples import Vocabulary
from outrange.models.blocks import FlatBlock
from outrange.models.context import Context
from outrange.models.frames.stack import Stack, StackOptions
from outrange.models.mixers.mamba import MambaMixer, MambaMixerOptions
from outrange.models.ops.stages import through

NORM_EPSILON = 1e-5


class MambaOptions(MambaMixerOptions, StackOptions):
    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        self.check_size(3 * (self.inner_width or 2 * self.width))
        return self

    def revised_parts(self) -> tuple[type, ...]:
        return (MambaMixer,)


class MambaBlock(FlatBlock):
    def __init__(self, norm: nn.Module, mixer: nn.Module) -> None:
        super().__init__()
        self.norm, self.mixer = norm, mixer

    def transform(self, x: Tensor, context: Context) -> Tensor:
        return context.only_wanted(x + self.mixer(through(x, self.norm), context))


class Mamba(Stack[MambaOptions]):
    options_class = MambaOptions
    size_option = "inner_width"

    def __init__(self, options: MambaOptions, vocabulary: Vocabulary) -> None:
        super().__init__(options, vocabulary)
        width, layers = options.width, range(options.layers)
        self.norms = nn.ModuleList(nn.RMSNorm(width, NORM_EPSILON) for _ in layers)
        self.mixers = nn.ModuleList(MambaMixer(width, options.layers, options) for _ in layers)
        # A tuple, so that the weights have one name.
        self.blocks = tuple(map(MambaBlock, self.norms, self.mixers))
        self.norm = nn.RMSNorm(width, NORM_EPSILON)
        self.head = nn.Linear(width, len(vocabulary), bias=False)
