"""Runs a model for a check and leaves it as it was, and tells true differences from rounding."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from outrange.core.errors import InputError
from outrange.core.examples import Example
from outrange.engine.checks.samples import CheckSample, size
from outrange.engine.layer_state import LayerState
from outrange.engine.objectives.base import Objective
from outrange.models.auxiliary import output_of
from outrange.models.base import count_parameters
from outrange.models.mixers.plain import WrongAxesError
from outrange.usercode import describe_fault

# Tensors of other shapes are summed in another order. Equal shapes give equal bits, as a rule.
ROUNDING = {"fp32": 1e-4, "bf16": 3e-2}
# A layer that is seldom random needs several seeds to show it.
SEEDS = 32

# Rough seconds on one CPU core. A fused attention hides its pairs of tokens, so all are assumed.
CALL, VALUE, PRODUCT, PAIR_OF_TOKENS = 4e-6, 5e-10, 3e-11, 1e-8
_MATRIX_PRODUCTS = ("matmul", "mm", "bmm", "addmm", "baddbmm")

# Below this, float64 cannot be told from its own rounding.
FLOAT64_ROUNDING = 1e-9
# A chaotic network blows up any rounding. Nudging its weights by this share shows by how much.
NUDGE, CHAOS_MARGIN = 1e-14, 1e3

_WIDER = {
    **dict.fromkeys([torch.float16, torch.bfloat16, torch.float32], torch.float64),
    torch.complex64: torch.complex128,
}
_NARROWING = {Tensor.half, Tensor.bfloat16, Tensor.float}

Pair = Callable[[], tuple[Tensor, Tensor]]
"""Computes two outputs that should be equal, each examples × time × values."""


@dataclass(frozen=True)
class Cost:
    """What a forward pass costs, counted and not timed, so that a check is the same everywhere."""

    per_pass: float
    per_example: float
    largest: int
    """The number of values in its largest tensor."""

    def of(self, examples: int) -> float:
        return self.per_pass + examples * self.per_example


class Meter(TorchFunctionMode):
    """Counts the calls to torch that are made inside it, their values and their products."""

    calls = values = products = largest = 0

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self.calls += 1
            self.values += result.numel()
            self.largest = max(self.largest, result.numel())
            if getattr(func, "__name__", "") in _MATRIX_PRODUCTS and len(args) > 1:
                self.values += args[-2].numel() + args[-1].numel()
                self.products += result.numel() * args[-2].shape[-1]
        return result

    def cost(self, tokens: int, parameters: int) -> Cost:
        """Of what it saw, which was one example."""
        unseen = tokens * (parameters * PRODUCT + tokens * PAIR_OF_TOKENS)
        seen = self.values * VALUE + self.products * PRODUCT
        return Cost(self.calls * CALL, seen + unseen, self.largest)


class Trial:
    """A model in training or testing mode. Each pass starts from the same state and seed."""

    def __init__(self, objective: Objective, training: bool) -> None:
        self.objective, self.model, self.training = objective, objective.model, training
        self.when = " in training" if training else ""
        self.rounding = ROUNDING[objective.path.precision]
        self._layers = LayerState(self.model)
        self._restore = _restorer(self.model, self._layers)
        self._generator = torch.default_generator
        if objective.device.type == "cuda":
            index = torch.empty(0, device=objective.device).device.index
            self._generator = torch.cuda.default_generators[index]

    @contextmanager
    def running(self, seed: int = 0) -> Iterator[None]:
        torch.default_generator.manual_seed(seed)
        self._generator.manual_seed(seed)
        self.model.train(self.training)
        try:
            with torch.no_grad(), self.objective.precision():
                yield
        finally:
            self._restore()

    def outputs(self, examples: Sequence[Example], seed: int = 0) -> Tensor:
        """examples × time × values"""
        with self.running(seed):
            return self._forward(examples)

    def _forward(self, examples: Sequence[Example]) -> Tensor:
        outputs: Tensor = output_of(self.model(self.objective.collate(examples).batch)).float()
        return outputs if outputs.ndim == 3 else outputs[..., None]

    def measure(self, example: Example) -> tuple[Tensor, Cost]:
        """The outputs for one example, and what they cost."""
        with self.running(), Meter() as meter:
            outputs = self._forward([example])
        return outputs, meter.cost(example.length, count_parameters(self.model))

    def differing(self, pair: Pair, same_shapes: bool = False) -> list[bool]:
        """For each example, whether two outputs differ by more than rounding."""
        return differing(pair, 0 if same_shapes else self.rounding, 10 * self.rounding).tolist()

    def repeats(self, example: Example) -> bool:
        """Whether a second call with the same seed gives what the first gave."""

        def twice() -> tuple[Tensor, Tensor]:
            with self.running():
                first = self._forward([example])
                if self.training:  # in which a layer may count steps or keep running means
                    self._restore()
                with self.running():
                    return first, self._forward([example])

        # Random numbers from elsewhere would pass for chaos.
        return not differing(twice, 0, self.rounding, chaos=0).any()

    def is_random(self, example: Example) -> bool:
        with self.running():
            before = self._random_state()
            self._forward([example])
            if self._random_state() == before and not self._layers.has_drawn():
                return False

        def differs(seed: int) -> bool:
            return any(
                self.differing(lambda: (self.outputs([example]), self.outputs([example], seed)))
            )

        return self.training or any(map(differs, range(1, SEEDS)))

    def _random_state(self) -> list[Any]:
        return [one.get_state().tolist() for one in (torch.default_generator, self._generator)]


@contextmanager
def needed_by(sample: CheckSample) -> Iterator[None]:
    """Says at which length, and for which split, the model raised an error."""
    try:
        yield
    except WrongAxesError:
        raise
    except Exception as error:
        fault = str(error) if isinstance(error, InputError) else describe_fault(error)
        where = f"{size(sample.example):,} tokens, which the split {sample.split} needs"
        raise InputError(f"it cannot run at {where}. {fault}") from error


def _restorer(model: nn.Module, layers: LayerState) -> Callable[[], None]:
    """Give a function that puts back its mode, its buffers, and its layers' attributes."""
    attributes = [vars(module) for module in model.modules()]
    held = [value for own in attributes for name, value in own.items() if "_hooks" not in name]
    dicts = [(own, dict(own)) for own in [*attributes, *held] if isinstance(own, dict)]
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]

    def restore() -> None:
        for own, before in dicts:
            own.clear()
            own.update(before)
        layers.restore()
        for buffer, values in buffers:
            buffer.data = values.clone()

    return restore


def _gaps(one: Tensor, other: Tensor) -> Tensor:
    """examples × time. An output that is not finite is for the report to name, and has no gap."""
    return ((one - other).abs() / (1 + one.abs())).nan_to_num(0, 0).amax(-1)


def differing(pair: Pair, ignored: float, rounding: float, chaos: float = CHAOS_MARGIN) -> Tensor:
    """Whether the outputs truly differ, for each example.

    A gap up to `ignored` is not looked into. `rounding` is allowed where float64 cannot be had.
    """
    found = _gaps(*pair())
    if not (found > ignored).any():
        return (found > ignored).any(1)
    try:
        with Float64():
            one, other = pair()
        exact = _gaps(one, other).where(found > ignored, 0)
        allowed = torch.tensor(max(FLOAT64_ROUNDING, ignored / 10))
        if chaos and (exact > allowed).any():
            with Float64(1 + NUDGE):
                allowed = allowed + chaos * _gaps(one, pair()[0]).cummax(1).values
    except Exception:  # a custom kernel may take no float64, and fails in a way of its own
        return (found > rounding).any(1)
    return (exact > allowed).any(1)


class Float64(TorchFunctionMode):
    """Inside it torch computes in float64, even where a layer asks for less."""

    def __init__(self, factor: float = 1.0) -> None:
        super().__init__()
        self.factor = factor
        # Kept, so that what a layer writes into one of its tensors is there when it reads it.
        self.copies: dict[int, tuple[Tensor, Tensor]] = {}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func in _NARROWING:
            return self._widen(args[0] if args[0].is_floating_point() else func(args[0]))
        keywords = {name: self._widen(value) for name, value in (kwargs or {}).items()}
        return func(*map(self._widen, args), **keywords)

    def _widen(self, value: Any) -> Any:
        if isinstance(value, Tensor) and value.dtype in _WIDER:
            if id(value) not in self.copies:
                wide = value.to(_WIDER[value.dtype])
                if isinstance(value, torch.nn.Parameter):
                    wide = (self.factor * wide).detach().requires_grad_(value.requires_grad)
                self.copies[id(value)] = value, wide
            return self.copies[id(value)][1]
        if type(value) in (list, tuple):
            return type(value)(map(self._widen, value))
        return _WIDER.get(value, value) if isinstance(value, torch.dtype) else value
