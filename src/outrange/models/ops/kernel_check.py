"""Holds each CUDA kernel that a model calls to the portable form of the same operation.

A whole model's gradient will not do: the residual path and the skip connections carry so much of
it that a kernel of zeros would pass.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from outrange.models.layout import Layout
from outrange.models.ops.attention import ATTENTION, Inputs
from outrange.models.ops.backends import KernelCall, Operation
from outrange.models.ops.chunked import CHUNKED, Steps
from outrange.models.ops.selective_scan import SELECTIVE_SCAN
from outrange.models.ops.stick_breaking import STICK_BREAKING
from outrange.models.ops.wkv import WKV

# The kernels work on up to 128 tokens at a time. A short example shows a leak from the one before.
LENGTHS = (140, 12, 70)
MAX_WINDOW = 64
# Of a tensor's length within one example. Rounding to bf16 gives about 1%.
TOLERANCE = 0.05
# A state outlasts a chunk at this log of its decay, so a kernel that drops it is seen.
SLOW_DECAY = -0.03


@dataclass(frozen=True)
class _Draws:
    """Random tensors with a row for each token of LENGTHS, and otherwise of a given one's shape."""

    generator: torch.Generator

    def normal(self, like: Tensor) -> Tensor:
        drawn = torch.randn(sum(LENGTHS), *like.shape[1:], generator=self.generator)
        return drawn.to(like.device)

    def unit(self, like: Tensor) -> Tensor:
        return F.normalize(self.normal(like), dim=-1)

    def share(self, like: Tensor) -> Tensor:
        return self.normal(like).sigmoid()


class _Case(NamedTuple):
    inputs: dict[str, Tensor]
    arguments: Callable[[Layout], tuple[Any, ...]]
    """The operation's, made from the inputs."""
    setting: object = None
    """What tells it from another case with inputs of the same shapes."""


def _attention(draw: _Draws, given: Inputs, lean: float = 0.0) -> _Case:
    q, k, v = (draw.normal(part) for part in given.qkv.unbind(1))
    parts, window = {"q": q + lean, "k": k - lean, "v": v}, given.window
    window = window and min(window, MAX_WINDOW)
    return _Case(
        parts,
        lambda layout: (Inputs(torch.stack([*parts.values()], 1), layout, window=window),),
        window,
    )


def _stick_breaking(draw: _Draws, given: Inputs) -> _Case:
    """Make inputs whose scores are near −4, so that some weight is left for far tokens."""
    return _attention(draw, given, lean=2 * given.qkv.shape[-1] ** -0.25)


def _chunked(draw: _Draws, steps: Steps, *_: object) -> _Case:
    parts = {"q": draw.unit(steps.q), "k": draw.unit(steps.k), "v": draw.normal(steps.v)}
    if steps.log_decay is not None:
        parts["log_decay"] = SLOW_DECAY * draw.share(steps.log_decay)
    if steps.beta is not None:
        parts["beta"] = draw.share(steps.beta)
    return _Case(parts, lambda layout: (Steps(**parts), layout, None))


def _wkv(draw: _Draws, given: Sequence[Tensor], *_: object) -> _Case:
    like = given[0]
    parts = {"r": draw.normal(like), "log_w": SLOW_DECAY * draw.share(like), "k": draw.unit(like)}
    parts |= {"v": draw.normal(like), "kappa": draw.unit(like), "a": draw.share(like)}
    return _Case(parts, lambda layout: ([*parts.values()], layout, None))


def _scan(
    draw: _Draws,
    steps: Tensor,
    _: Tensor,
    write: Tensor,
    read: Tensor,
    rates: Tensor,
    *rest: object,
) -> _Case:
    parts = {"steps": draw.share(steps), "inputs": draw.normal(steps)}
    parts |= {"write": draw.normal(write), "read": draw.normal(read)}
    parts["rates"] = SLOW_DECAY * torch.rand(rates.shape, generator=draw.generator).to(rates.device)
    return _Case(parts, lambda layout: (*parts.values(), layout, None))


_CASES: dict[Operation[..., Any], tuple[str, Callable[..., _Case]]] = {
    ATTENTION: ("attention", _attention),
    STICK_BREAKING: ("stick-breaking", _stick_breaking),
    CHUNKED: ("the linear recurrence", _chunked),
    WKV: ("RWKV's recurrence", _wkv),
    SELECTIVE_SCAN: ("Mamba's scan", _scan),
}


@torch.enable_grad()
def wrong_kernels(calls: Iterable[KernelCall], device: torch.device) -> Iterator[str]:
    """Says what is wrong with the kernels of these calls, on random inputs of the same widths."""
    layout, seen = Layout.packed(np.array(LENGTHS), device).with_offsets(device), set()
    for operation, arguments in calls:
        name, make = _CASES[operation]
        case = make(_Draws(torch.Generator().manual_seed(0)), *arguments)
        shapes = tuple((part, x.shape) for part, x in case.inputs.items())
        if (key := (name, shapes, case.setting)) in seen:
            continue
        seen.add(key)
        with torch.autocast(device.type, torch.bfloat16):
            found = _results(operation.cuda, case, layout)
        for what, expected in _results(operation.portable, case, layout).items():
            gap = _gap(found[what], expected)
            if not gap <= TOLERANCE:
                amount = f"{gap:.0%} off" if np.isfinite(gap) else "not finite"
                yield f"for {name}, {what} is {amount}"


def _results(form: Callable[..., Any], case: _Case, layout: Layout) -> dict[str, Tensor]:
    """The outputs and the gradients, by the words for each."""
    inputs = [x.requires_grad_() for x in case.inputs.values()]
    returned = form(*case.arguments(layout))
    first, second = (returned, None) if isinstance(returned, Tensor) else returned
    results = {"the output": first.float()}
    if second is not None and len(second) == len(first):  # and so no state for decoding
        results["the second output"] = second.float()
    draw = _Draws(torch.Generator().manual_seed(1))
    total = torch.stack([(x * draw.normal(x)).sum() for x in results.values()]).sum()
    with torch.autocast(first.device.type, enabled=False):  # as in training
        gradients = torch.autograd.grad(total, inputs, materialize_grads=True)
    return results | {
        f"the gradient of {n}": x for n, x in zip(case.inputs, gradients, strict=True)
    }


def _gap(found: Tensor, expected: Tensor) -> float:
    """The error in the worst example, as a share of the expected length."""
    sizes = list(LENGTHS) if len(expected) == sum(LENGTHS) else [len(expected)]
    pairs = zip(found.detach().split(sizes), expected.detach().split(sizes), strict=True)
    return torch.stack([(a - b).norm() / b.norm() for a, b in pairs]).max().item()
