"""Measures a setup's model for planning, and gives a large one a shallow twin to time."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch

from outrange.core.references import leaves
from outrange.engine.code_paths import is_small
from outrange.models.base import Model, count_parameters
from outrange.models.frames.stack import StackOptions
from outrange.runs.setups import Setup

# Building and timing a model with more parameters takes seconds.
LARGE_MODEL = 5_000_000
# torch's meta device loads its compiler, which takes longer than filling in so many weights.
MAX_FILLED_IN = 1 << 20


def outline(setup: Setup) -> Model[Any]:
    """Build the model to look at, and not to run: its weights may have no values."""
    with torch.device("meta") if _may_be_large_stack(setup) else nullcontext():
        return setup.new_model(0)


class Sizes:
    """Counts each network's parameters once."""

    def __init__(self) -> None:
        self._parameters: dict[tuple[str, int], int] = {}

    def parameters(self, setup: Setup) -> int:
        if (key := (setup.network_name, len(setup.model_task.vocabulary))) not in self._parameters:
            self._parameters[key] = count_parameters(outline(setup))
        return self._parameters[key]

    def is_small(self, setup: Setup, device: str) -> bool:
        """Tell whether its runs leave most of the device to others."""
        if (train := setup.train) is None:
            return False
        if device != "cpu":  # where its threads say nothing of its size
            train = train.model_copy(update={"threads": 0})
        return is_small(self.parameters(setup), setup.task, train)

    def twin(self, setup: Setup, layers: int) -> tuple[Setup, float]:
        """Make a shallow twin of a large setup, and say how many times deeper `setup` is.

        The twin keeps each kind of layer. A small model stands for itself, and so does one with
        the user's code, which may differ from layer to layer.
        """
        options = setup.model_part.options
        if not _is_built_in_stack(setup) or self.parameters(setup) < LARGE_MODEL:
            return setup, 1
        assert isinstance(options, StackOptions)
        layers = min(options.layers, max(layers, len(getattr(options, "pattern", ()))))
        part = replace(setup.model_part, options=options.model_copy(update={"layers": layers}))
        twin = replace(setup, model_part=part)
        vars(twin)["task"] = setup.task  # it may have read a large file
        return twin, options.layers / layers


def _is_built_in_stack(setup: Setup) -> bool:
    return setup.model_part.is_built_in and isinstance(setup.model_part.options, StackOptions)


def _may_be_large_stack(setup: Setup) -> bool:
    """Tell it from the options alone, by taking the greatest of them for a matrix's side."""
    if not _is_built_in_stack(setup):
        return False
    values = setup.model_part.options.model_dump()
    side = max(len(setup.task.vocabulary), *(n for n in leaves(values) if isinstance(n, int)))
    return bool(values["layers"] * values["width"] * side > MAX_FILLED_IN)
