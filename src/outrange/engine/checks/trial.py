"""Runs a model for a check, and leaves it as it was."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from outrange.core.errors import InputError
from outrange.core.examples import Example
from outrange.engine.checks.cost import Cost, Meter
from outrange.engine.checks.rounding import Pair, differing
from outrange.engine.checks.samples import Sample, size
from outrange.engine.layer_state import LayerState
from outrange.engine.objectives.base import Objective
from outrange.models.auxiliary import output_of
from outrange.models.base import count_parameters
from outrange.usercode import describe_fault

# Tensors of other shapes are summed in another order. Equal shapes give equal bits, as a rule.
ROUNDING = {"fp32": 1e-4, "bf16": 3e-2}
# A layer that is seldom random needs several seeds to show it.
SEEDS = 32


class Trial:
    """A model in training or testing mode. Each pass starts from the same state and seed."""

    def __init__(self, objective: Objective, training: bool) -> None:
        self.objective, self.model, self.training = objective, objective.model, training
        self.when = " in training" if training else ""
        self.rounding = ROUNDING[objective.path.precision]
        self._layers = LayerState(self.model)
        self._restore = _remember(self.model, self._layers)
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
def needed_by(sample: Sample) -> Iterator[None]:
    """Says at which length, and for which split, the model raised an error."""
    try:
        yield
    except Exception as error:
        fault = str(error) if isinstance(error, InputError) else describe_fault(error)
        where = f"{size(sample.example):,} tokens, which the split {sample.split} needs"
        raise InputError(f"it cannot run at {where}. {fault}") from error


def _remember(model: nn.Module, layers: LayerState) -> Callable[[], None]:
    """Gives what puts back its mode, its buffers, and whatever its layers keep in attributes."""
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
