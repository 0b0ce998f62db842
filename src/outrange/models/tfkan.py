"""A causal token model after TFKAN: attention, then spline (KAN) layers in place of the FFN.

The published TFKAN is a forecaster that sees its whole window, and the causal version that Liu
et al. ran was never released. Both constructions here are ours:

    A  Two KAN layers on each token: a KAN-Transformer, which is likely what they ran.
    B  TFKAN's frequency and time branches, on the window of states that ends at each token.
"""

from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from outrange.core.errors import InputError
from outrange.core.options import Count
from outrange.models.context import Context
from outrange.models.frames.attention_stack import AttentionStack, AttentionStackOptions

SHRINKAGE = 0.001
_OF_B_ALONE = {"window": 4, "time_width": 2}


def spline_basis(x: Tensor, intervals: int, degree: int) -> Tensor:
    """Give each B-spline of degree 1 or 3 at x, in a new first dimension of intervals + degree."""
    centers = torch.arange(intervals + degree, device=x.device) - (intervals + degree - 1) / 2
    distance = (x * (intervals / 2) - centers.view(-1, *[1] * x.ndim)).abs()  # in grid steps
    if degree == 1:
        return (1 - distance).relu_()
    cubic: Tensor = (2 - distance).relu_() ** 3 - 4 * (1 - distance).relu_() ** 3
    return cubic / 6


class KanLayer(nn.Module):
    """A Kolmogorov–Arnold layer: every edge has its own B-spline, on a fixed grid over [−1, 1].

    The grid never moves: refitting it to a batch would mix later tokens into earlier outputs.
    Features come first, as features × anything, since a short last dimension would not vectorize.
    """

    def __init__(self, inputs: int, outputs: int, intervals: int, degree: int) -> None:
        super().__init__()
        self.intervals, self.degree = intervals, degree
        self.base = nn.Parameter(torch.empty(outputs, inputs).uniform_(-1, 1) / inputs**0.5)
        self.scale = nn.Parameter(torch.empty(outputs, 1, inputs).uniform_(-1, 1) / inputs**0.5)
        # Each spline starts as the least-squares fit to a little noise at the knots.
        at_knots = spline_basis(torch.linspace(-1, 1, intervals + 1), intervals, degree)
        noise = torch.empty(outputs, intervals + 1, inputs).uniform_(-0.05, 0.05) / intervals
        self.coefficients = nn.Parameter((torch.linalg.pinv(at_knots.T) @ noise).contiguous())

    def forward(self, x: Tensor) -> Tensor:
        flat = x.flatten(1).contiguous()
        basis = spline_basis(flat, self.intervals, self.degree).flatten(0, 1)
        splines = (self.scale * self.coefficients).flatten(1) @ basis
        return torch.addmm(splines, self.base, F.silu(flat)).view(-1, *x.shape[1:])


class TfkanOptions(AttentionStackOptions):
    ffn_width: Count = Field(32, le=65_536)
    """The hidden width of the KAN that mixes channels."""
    construction: Literal["A", "B"] = "B"
    """B has TFKAN's two branches over a window. A has two KAN layers on each token."""
    window: int = Field(_OF_B_ALONE["window"], ge=2, le=64, strict=True)
    """In B, how many states a window holds. The frequency KAN runs once for each."""
    time_width: Count = Field(_OF_B_ALONE["time_width"], le=256)
    """In B, the hidden width of the KAN along the window, which all channels share."""
    intervals: Count = Field(2, le=64)
    """The steps of the splines' grid. In A, the default is 5."""
    degree: Literal[1, 3] = 1
    """The splines' degree, 1 or 3. In A, the default is 3."""

    @property
    def may_miss_repeats(self) -> bool:
        return self.construction == "A" and super().may_miss_repeats  # B's windows start empty

    @model_validator(mode="before")
    @classmethod
    def _splines_of_a(cls, values: dict[str, Any]) -> dict[str, Any]:
        is_a = values.get("construction") == "A"
        return {"intervals": 5, "degree": 3, **values} if is_a else values

    @model_validator(mode="after")
    def _parts_are_used(self) -> Self:
        self.check_size(2 * self.ffn_width * (self.intervals + self.degree + 2))
        for key, default in _OF_B_ALONE.items():
            if self.construction == "A" and getattr(self, key) != default:
                raise InputError(f"construction A has no window. Leave {key} out.")
        return self


def _kan(inputs: int, hidden: int, outputs: int, options: TfkanOptions) -> nn.Sequential:
    splines = options.intervals, options.degree
    return nn.Sequential(KanLayer(inputs, hidden, *splines), KanLayer(hidden, outputs, *splines))


class TokenKan(nn.Module):
    def __init__(self, options: TfkanOptions) -> None:
        super().__init__()
        self.kan = _kan(options.width, options.ffn_width, options.width, options)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        output: Tensor = self.kan(x.T).T
        return output


class WindowKan(nn.Module):
    to_spectrum: Tensor
    to_last_sample: Tensor

    def __init__(self, options: TfkanOptions) -> None:
        super().__init__()
        size = options.window
        self.frequency = _kan(options.width, options.ffn_width, options.width, options)
        self.time = _kan(size, options.time_width, 1, options)
        # Both transforms as real matrices. The first and the middle bin have no imaginary part.
        spectrum, imaginary = torch.fft.rfft(torch.eye(size), norm="ortho"), slice(1, -(-size // 2))
        forward = torch.cat([spectrum.real, spectrum.imag[:, imaginary]], dim=1).T
        self.register_buffer("to_spectrum", forward.contiguous(), persistent=False)
        self.register_buffer("to_last_sample", forward.inverse()[-1], persistent=False)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        earlier = context.earlier(self, x, len(self.to_spectrum) - 1)
        windows = torch.stack([*reversed(earlier), x])  # window × tokens × width, oldest first
        spectrum = torch.tensordot(self.to_spectrum, windows, dims=1).permute(2, 0, 1)
        filtered = F.softshrink(self.frequency(spectrum), SHRINKAGE)  # width × window × tokens
        along_time: Tensor = self.time(windows)[0]
        return along_time + (self.to_last_sample[:, None] * filtered).sum(1).T


class Tfkan(AttentionStack[TfkanOptions]):
    options_class = TfkanOptions

    def new_ffn(self) -> nn.Module:
        return {"A": TokenKan, "B": WindowKan}[self.options.construction](self.options)
