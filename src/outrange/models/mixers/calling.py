"""Finds how a plain layer's `forward` is called: with which axes, keys, values and mask."""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from inspect import Parameter
from itertools import product
from typing import Any, Literal

import torch
from torch import Tensor, nn

from outrange.core.errors import InputError

Axes = Literal["batch-time-width", "batch-width-time", "time-batch-width"]
USUAL_AXES: Axes = "batch-time-width"
_SWAPPED = {"batch-width-time": (1, 2), "time-batch-width": (0, 1)}

KEYS_AND_VALUES = ("key", "value", "keys", "values", "k", "v")
MASKS = ("attn_mask", "attention_mask", "causal_mask", "mask", "src_mask", "tgt_mask")
# Libraries disagree on what a mask holds. Each of these makes one from where a token may look.
_MASK_FORMS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "true where it may not look": lambda seen, x: ~seen,
    "true where it may look": lambda seen, x: seen,
    "−inf where it may not look": lambda seen, x: seen.to(x.dtype).log(),
    "1.0 where it may look": lambda seen, x: seen.to(x.dtype),
}
# The trial's sizes are odd and unequal, so that a mask of another shape cannot fit by chance.
_EXAMPLES, _TIME, _CUT = 3, 11, 5
_ROUNDING = 1e-4


@dataclass(frozen=True)
class Mask:
    """A causal mask of time × time, in the form that one argument wants."""

    argument: str
    form: str
    leading_axes: int

    def for_input(self, x: Tensor) -> Tensor:
        seen = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).tril()
        return _MASK_FORMS[self.form](seen, x)[(None,) * self.leading_axes]


@dataclass(frozen=True)
class Call:
    """What a layer's `forward` is given."""

    axes: Axes = USUAL_AXES
    copies: tuple[str, ...] = ()
    """The further arguments that get the input."""
    mask: Mask | None = None
    flags: dict[str, bool] = field(default_factory=dict)

    def swap(self, x: Any) -> Any:
        """Turn batch × time × width into the layer's axes, or back."""
        if self.axes == USUAL_AXES or not (isinstance(x, Tensor) and x.ndim == 3):
            return x
        return x.transpose(*_SWAPPED[self.axes]).contiguous()

    def run(self, layer: nn.Module, x: Tensor) -> tuple[Any, Any]:
        """Give the layer's output as batch × time × width, and all that it returned."""
        given = self.swap(x)
        masks = {self.mask.argument: self.mask.for_input(x)} if self.mask else {}
        returned = layer(given, **dict.fromkeys(self.copies, given), **masks, **self.flags)
        return self.swap(returned[0] if isinstance(returned, tuple | list) else returned), returned

    def __str__(self) -> str:
        """It is empty where the layer gets its input and nothing else."""
        parts = [f"its input as {' and '.join(self.copies)} too"] if self.copies else []
        if self.mask:
            parts.append(f"a causal mask as {self.mask.argument} ({self.mask.form})")
        return ", and ".join(parts)


def find_call(layer: nn.Module, width: int, axes: Axes) -> Call:
    """Find what `forward` needs besides its input. A layer that is causal as it is gets no mask."""
    bare, further = Call(axes), _further_parameters(layer)
    required = [name for name, one in further.items() if one.default is Parameter.empty]
    masks = [name for name in MASKS if name in required][:1] or [n for n in MASKS if n in further]
    if not (required or masks):
        return bare
    with torch.random.fork_rng([]), torch.no_grad():
        trial = _CausalTrial(layer, width)
        if trial.output(bare) is not None:
            return bare
        call = Call(axes, tuple(name for name in required if name in KEYS_AND_VALUES))
        if call.copies and "need_weights" in further:  # torch would compute them for nothing
            call = replace(call, flags={"need_weights": False})
        lacking = [name for name in required if name not in call.copies]
        if unknown := [name for name in lacking if name not in masks]:
            raise _needs_wrapper(layer, call, unknown, "and only you know what to give there")
        if not lacking and trial.output(call) is not None:
            return call
        fitting = list(trial.fitting(call, masks))
    if fitting and all(_is_close(output, fitting[0][1]) for _, output in fitting):
        return fitting[0][0]
    if fitting:
        raise _needs_wrapper(layer, call, masks[:1], "and masks of different meanings fit it")
    if lacking:
        raise _needs_wrapper(layer, call, lacking, "and no usual causal mask makes it causal")
    return call  # the checks will name what is wrong with it


def _further_parameters(layer: nn.Module) -> dict[str, Parameter]:
    try:
        parameters = list(inspect.signature(layer.forward).parameters.values())[1:]
    except ValueError:  # a scripted module has no signature
        return {}
    return {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


class _CausalTrial:
    """Tries calls on a copy of a layer, whose weights are shaken since zeros would hide a leak."""

    def __init__(self, layer: nn.Module, width: int) -> None:
        torch.default_generator.manual_seed(0)
        self.x = torch.randn(_EXAMPLES, _TIME, width)
        self.changed = torch.cat([self.x[:, :_CUT], torch.randn_like(self.x[:, _CUT:])], dim=1)
        self.layer = nn.Module()  # on which every call fails
        with suppress(Exception):
            self.layer = copy.deepcopy(layer).eval()
            for weight in self.layer.parameters():
                if weight.requires_grad:
                    weight.add_(torch.randn_like(weight), alpha=0.05)

    def output(self, call: Call) -> Tensor | None:
        """Give the output, or None if the call fails or sees the future."""
        with suppress(Exception):  # a mask in the wrong form fails in many ways
            one, other = (call.run(self.layer, x)[0] for x in (self.x, self.changed))
            is_sound = one.shape == self.x.shape and one.isfinite().all()
            if is_sound and _is_close(one[:, :_CUT], other[:, :_CUT]):
                return torch.as_tensor(one)
        return None

    def fitting(self, call: Call, arguments: list[str]) -> Iterator[tuple[Call, Tensor]]:
        """Give each call with a mask under which the layer is causal, and its output."""
        for mask in product(arguments, _MASK_FORMS, range(3)):
            masked = replace(call, mask=Mask(*mask))
            if (output := self.output(masked)) is not None:
                yield masked, output


def _is_close(one: Tensor, other: Tensor) -> bool:
    return bool((one - other).abs().max() <= _ROUNDING * one.abs().max())


def _needs_wrapper(layer: nn.Module, call: Call, names: list[str], reason: str) -> InputError:
    kind = type(layer).__name__
    given = ["x", *(f"{name}=x" for name in call.copies), *(f"{name}=..." for name in names)]
    return InputError(
        f"the mixer's forward needs {' and '.join(names)}, {reason}. Name a wrapper as the mixer:\n"
        f"    class Wrapped({kind}):\n"
        "        def forward(self, x):\n"
        f"            return super().forward({', '.join(given)})"
    )
