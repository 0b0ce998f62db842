"""A stacked LSTM, with orthogonal recurrent weights and forget gates that start open."""

from typing import Self

from pydantic import Field, model_validator
from torch import Tensor, nn

from outrange.core.examples import Vocabulary
from outrange.core.options import Count
from outrange.models.blocks import FlatBlock
from outrange.models.context import Context
from outrange.models.frames.stack import Stack, StackOptions
from outrange.models.mixers.recurrent import LstmMixer, RecurrentOptions, recur, start_lstm


class LstmOptions(RecurrentOptions, StackOptions):
    layers: Count = Field(2, le=256)
    """The number of LSTM layers."""

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        self.check_size(8 * (self.hidden_width or self.width) ** 2 // self.width)
        return self

    def revised_parts(self) -> tuple[type, ...]:
        return (LstmMixer,)


class LstmBlock(FlatBlock):
    """One block for all of the layers, which torch runs in one call."""

    def __init__(self, lstm: nn.LSTM) -> None:
        super().__init__()
        self.lstm = lstm

    def transform(self, x: Tensor, context: Context) -> Tensor:
        return context.only_wanted(recur(self.lstm, x, context, context.state(self)))


class Lstm(Stack[LstmOptions]):
    options_class = LstmOptions
    size_option = "hidden_width"

    def __init__(self, options: LstmOptions, vocabulary: Vocabulary) -> None:
        super().__init__(options, vocabulary)
        hidden = options.hidden_width or options.width
        self.lstm = nn.LSTM(options.width, hidden, options.layers, batch_first=True)
        self.blocks = (LstmBlock(self.lstm),)  # a tuple, so that the weights have one name
        self.norm = nn.Identity()
        self.head = nn.Linear(hidden, len(vocabulary))
        start_lstm(self.lstm)
