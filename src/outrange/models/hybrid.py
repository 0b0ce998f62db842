"""The hybrid forecaster: a Transformer encoder, three estimates of the next value, and a gate.

From a window's last position, heads estimate the next difference, the next ratio and the next
value, and a softmax gate blends the three values that they imply. The defaults avoid the traps of
the report that it comes from, and each trap is an option.
"""

from typing import Annotated, Literal, Self, get_args

import torch
import torch.nn.functional as F
from pydantic import Field, StrictBool, model_validator
from torch import Tensor, nn

from outrange.core.errors import InputError
from outrange.core.examples import Vocabulary
from outrange.core.options import Count, NotInRunName, Share
from outrange.models.forecaster import Forecaster, ForecasterOptions, WindowBatch

Estimate = Literal["difference", "ratio", "value"]

WINDOW = 30
# The robust loss is quadratic within this many deviations, and linear beyond.
ROBUST_WIDTH = 0.01
# A last value nearer to zero than this many deviations has no ratio worth learning.
MIN_LEVEL = 0.01
# Farther from zero than this, a ratio's distance from 1 is magnified, or no network could hit it.
MAX_LEVEL = 8.0
CENTERED_EPSILON = 1e-8


class HybridOptions(ForecasterOptions):
    width: Count = 256
    """The width that each value is lifted to."""
    layers: Count = 6
    """Encoder layers."""
    heads: Count = 8
    """Attention heads; they divide the width."""
    ffn_width: Count = 256
    """The width of the feed-forward layers."""
    dropout: Share = Field(0.1, lt=1)
    """On attention weights, feed-forward units and residual branches."""
    estimates: tuple[Estimate, ...] = Field(get_args(Estimate), min_length=1)
    """The output heads: any of difference, ratio and value."""
    gate: StrictBool = True
    """false blends the estimates evenly."""
    family_embedding: StrictBool = True
    """false never tells it the family."""
    unknown_share: Share = 0.25
    """The share of training examples whose family is given as "unknown". The report's is 0."""
    hide_family: Annotated[StrictBool, NotInRunName] = False
    """Test it with every family given as "unknown"."""
    blend_loss: StrictBool = True
    """A loss on the blend. Without it, as in the report, the gate never learns."""
    ratios: Literal["raw", "centered"] = "raw"
    """raw, which also tells it how far from zero the window ends, or centered, as in the report."""
    loss: Literal["robust", "squared"] = "robust"
    """robust (Huber), or squared, as in the report."""

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"{self.heads} heads do not divide the width {self.width}. Mend one.")
        if len(set(self.estimates)) < len(self.estimates):
            raise ValueError("estimates names a head twice. Remove the repeat.")
        return self


class EncoderLayer(nn.Module):
    """A pre-norm Transformer layer in which every position sees the whole window."""

    def __init__(self, options: HybridOptions) -> None:
        super().__init__()
        width, self.heads = options.width, options.heads
        self.attention_norm, self.ffn_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)
        self.up, self.down = (
            nn.Linear(width, options.ffn_width),
            nn.Linear(options.ffn_width, width),
        )
        self.dropout = options.dropout

    def forward(self, x: Tensor, kept: slice) -> Tensor:
        """Compute the `kept` positions alone: examples × kept × width."""
        normed = self.attention_norm(x)
        query, key, value = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(normed[:, kept]), *self.key_value(normed).chunk(2, -1))
        )
        dropout = self.dropout * self.training
        read = F.scaled_dot_product_attention(query, key, value, dropout_p=dropout)
        x = x[:, kept] + F.dropout(self.out(read.transpose(1, 2).flatten(2)), dropout)
        change = self.down(F.dropout(F.relu(self.up(self.ffn_norm(x))), dropout))
        return x + F.dropout(change, dropout)


class Hybrid(Forecaster[HybridOptions]):
    options_class = HybridOptions
    size_option = "ffn_width"
    # bf16 has three digits, and a straight line is already right to three on smooth families.
    train_defaults = {"steps": 7000, "batch_size": 256, "precision": "fp32"}

    def __init__(self, options: HybridOptions, vocabulary: Vocabulary) -> None:
        super().__init__(options, vocabulary)
        width, count = options.width, len(options.estimates)
        self.lift = nn.Linear(1, width)
        self.level = nn.Linear(1, width, bias=False) if options.ratios == "raw" else None
        self.positions = nn.Embedding(WINDOW, width)
        self.families = (
            nn.Embedding(1 + len(vocabulary), width) if options.family_embedding else None
        )
        self.layers = nn.ModuleList(EncoderLayer(options) for _ in range(options.layers))
        self.estimates = nn.Linear(width, count)
        self.gate = nn.Linear(width, count) if options.gate else None
        for table in filter(None, (self.positions, self.families)):
            nn.init.normal_(table.weight, std=0.3)
        nn.init.zeros_(self.estimates.weight)
        nn.init.zeros_(self.estimates.bias)

    def forward(self, batch: WindowBatch) -> Tensor:
        outputs, weights = self._read(batch)
        return self._blend(batch, outputs, weights)

    def gate_weights(self, batch: WindowBatch) -> dict[str, Tensor]:
        return dict(zip(self.options.estimates, self._read(batch)[1].unbind(1), strict=True))

    def loss(self, batch: WindowBatch, targets: Tensor) -> Tensor:
        outputs, weights = self._read(batch)
        bases, units = self._meanings(batch)
        if self.options.ratios == "raw":
            defined = units.abs() >= MIN_LEVEL
            misses = defined * (outputs - (targets - bases) / torch.where(defined, units, 1))
        else:
            misses = outputs - (targets - bases) / (units + CENTERED_EPSILON)
        if self.options.blend_loss:
            misses = torch.cat([misses, self._blend(batch, outputs, weights) - targets], 1)
        if self.options.loss == "squared":
            return misses.square().sum(1, keepdim=True)
        losses = F.smooth_l1_loss(misses, 0 * misses.detach(), reduction="none", beta=ROBUST_WIDTH)
        return losses.sum(1, keepdim=True)

    def _read(self, batch: WindowBatch) -> tuple[Tensor, Tensor]:
        """The heads' outputs and the gate's weights, each examples × estimates."""
        if batch.values.shape[1] != WINDOW:
            raise InputError(f"it reads windows of {WINDOW} values, not {batch.values.shape[1]}.")
        x = self.lift(batch.values[..., None]) + self.positions.weight
        if self.level is not None:
            x = x + self.level(self._level(batch) / MAX_LEVEL)[:, None]
        if self.families is not None:
            x = x + self.families(self._told(batch.families))[:, None]
        for layer in self.layers:  # nothing reads the last layer but at its last position
            x = layer(x, slice(-1, None) if layer is self.layers[-1] else slice(None))
        outputs = self.estimates(x[:, 0]).float()
        scores = torch.zeros_like(outputs) if self.gate is None else self.gate(x[:, 0]).float()
        return outputs, scores.softmax(1)

    def _told(self, families: Tensor) -> Tensor:
        if not self.training:
            return families * (not self.options.hide_family)
        draws = torch.rand(families.shape, device=families.device)
        return families * (draws >= self.options.unknown_share)

    def _level(self, batch: WindowBatch) -> Tensor:
        return batch.levels.clamp(-MAX_LEVEL, MAX_LEVEL)

    def _meanings(self, batch: WindowBatch) -> tuple[Tensor, Tensor]:
        """Give the base and the unit by which each head implies the value base + unit × output."""
        last = batch.values[:, -1:]
        zero, one = torch.zeros_like(last), torch.ones_like(last)
        # The raw head gives the ratio less 1: last × ratio = last + last × (ratio − 1).
        ratio = (last, self._level(batch)) if self.options.ratios == "raw" else (zero, last)
        meanings = {"difference": (last, one), "ratio": ratio, "value": (zero, one)}
        bases, units = zip(*(meanings[name] for name in self.options.estimates), strict=True)
        return torch.cat(bases, 1), torch.cat(units, 1)

    def _blend(self, batch: WindowBatch, outputs: Tensor, weights: Tensor) -> Tensor:
        bases, units = self._meanings(batch)
        return (weights * (bases + units * outputs)).sum(1, keepdim=True)
