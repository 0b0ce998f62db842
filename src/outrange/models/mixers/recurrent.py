"""The LSTM and the GRU as mixers: torch's own layer, and a map after it."""

import torch
from pydantic import Field
from torch import Tensor, nn

from outrange.core.options import Count, Options
from outrange.models.context import Context, State
from outrange.models.mixers.base import Mixer
from outrange.models.ops.stages import name_of_forward, suits_fusing, through

# A wider layer's weights do not stay in the nearest caches, and torch's own steps are faster.
MAX_FUSED_WIDTH = 64
_FUSED = "torch.nn.modules.rnn.LSTM.forward", "torch.nn.modules.rnn.GRU.forward"
_WEIGHTS = "weight_ih", "weight_hh", "bias_ih", "bias_hh"


class RecurrentOptions(Options):
    hidden_width: Count | None = Field(None, le=16_384)
    """The width of each layer's state. By default, the model's width."""


class RecurrentMixer(Mixer):
    options_class = RecurrentOptions

    def __init__(self, layer: nn.RNNBase) -> None:
        super().__init__()
        self.layer = layer
        self.output = nn.Linear(layer.hidden_size, layer.input_size)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        return through(recur(self.layer, x, context, context.state(self)), self.output)


class LstmMixer(RecurrentMixer):
    """An LSTM (Hochreiter and Schmidhuber 1997), whose gates read its own last output."""

    def __init__(self, width: int, options: RecurrentOptions) -> None:
        lstm = nn.LSTM(width, options.hidden_width or width, batch_first=True)
        super().__init__(lstm)
        start_lstm(lstm)


class GruMixer(RecurrentMixer):
    """A GRU (Cho et al. 2014): like an LSTM, with two gates and no separate cell."""

    def __init__(self, width: int, options: RecurrentOptions) -> None:
        gru = nn.GRU(width, options.hidden_width or width, batch_first=True)
        super().__init__(gru)
        _start_orthogonal(gru)


def recur(layer: nn.RNNBase, x: Tensor, context: Context, state: State) -> Tensor:
    """Run the layer from tokens × width to tokens × hidden width, going on from `state`."""
    if _suits_kernel(layer, x, context):
        from outrange.models.ops.cpu.cells import run_cells

        weights = [getattr(layer, f"{name}_l0") for name in _WEIGHTS]
        return run_cells(x, weights, context.layout)
    inputs, start = context.layout.restore(x).to(layer.get_parameter("bias_ih_l0").dtype), None
    has_cell = isinstance(layer, nn.LSTM)
    if state:
        parts = state["last"].movedim(0, 2).contiguous().unbind()
        start = parts if has_cell else parts[0]
    # Many CPUs have no such kernel for bf16, and CUDA's autocast would choose fp16.
    with torch.autocast(inputs.device.type, enabled=False):
        y, last = layer(inputs, start)  # examples × time × hidden width
    # examples × (output, and cell) × layers × hidden width
    state["last"] = torch.stack(last if has_cell else [last]).movedim(2, 0)
    return context.layout.flatten(y)


def _suits_kernel(layer: nn.RNNBase, x: Tensor, context: Context) -> bool:
    is_narrow = layer.num_layers == 1 and layer.hidden_size <= MAX_FUSED_WIDTH
    is_whole = context.cache is None and context.backend != "reference"
    return is_narrow and is_whole and suits_fusing(x) and name_of_forward(layer) in _FUSED


def _start_orthogonal(layer: nn.RNNBase) -> None:
    """Make each gate's recurrent weights orthogonal, and the biases zero."""
    for name, parameter in layer.named_parameters():
        if name.startswith("weight_hh"):
            for gate in parameter.detach().split(layer.hidden_size):
                nn.init.orthogonal_(gate)
        elif name.startswith("bias"):
            nn.init.zeros_(parameter)


def start_lstm(lstm: nn.LSTM) -> None:
    """Give an LSTM orthogonal recurrent weights, and forget gates that are open."""
    _start_orthogonal(lstm)
    for name, bias in lstm.named_parameters():
        if name.startswith("bias"):
            _, forget, _, _ = bias.detach().chunk(4)  # input, forget, cell, output
            forget.fill_(0.5)  # a layer adds two biases
