"""Finds the runs that release 0.2.0 trained or stored wrongly, by not following a user's layer.

A run's name cannot tell: only running the layer shows whether it has a loss, marks or state.
"""

import math
from contextlib import suppress
from typing import Any

import torch

from outrange.engine.checkpoints import load_weights
from outrange.engine.data import validation_examples
from outrange.engine.hardware import available_devices, running_on
from outrange.engine.layer_state import LayerState
from outrange.engine.objectives.base import make_objective
from outrange.engine.optimizers import has_marks
from outrange.engine.steps import accumulate_gradients
from outrange.models.base import Model
from outrange.runs.setups import Setup
from outrange.runs.testing import TorchModelUnderTest
from outrange.store.folders import RunFolder
from outrange.store.records import CodePath

LOST_STATE = "it was stored without the state that its layer keeps"
_CPU = CodePath(device="cpu", precision="fp32", threads=1)


def older_fault(setup: Setup, seed: int, folder: RunFolder, is_resumed: bool) -> str | None:
    """Why what the folder holds cannot be used, if an older release stored it.

    `is_resumed` says that the run has gone on from a checkpoint, or would now.
    """
    if setup.train is None or setup.model_part.is_built_in:
        return None
    environment = folder.environment()
    if environment and environment.follows_layers:
        return None
    is_here = environment and environment.code_path.device in available_devices()
    path = environment.code_path if environment and is_here else _CPU
    # A model that cannot run here cannot be trained again here either.
    with suppress(Exception), running_on(path), torch.random.fork_rng([]), torch.enable_grad():
        model = setup.new_model(seed).to(path.device)
        has_loss, has_state = _try_two_steps(setup, model, path)
        if has_state and (is_resumed or _lacks_state(setup, seed, folder, path)):
            return LOST_STATE
        if has_loss:
            return "it was trained without its auxiliary loss"
        if has_marks(model, setup.train):
            return "it was trained without its parameters' marks"
    return None


def _try_two_steps(setup: Setup, model: Model[Any], path: CodePath) -> tuple[bool, bool]:
    """Whether it has an auxiliary loss, and state. A cache is filled by the first of the steps."""
    assert setup.train is not None
    objective = make_objective(model.train(), setup.task, setup.train, path)
    examples = setup.task.example_source.trial_examples(2)
    for _ in range(2):
        state = LayerState(model)
        objective.seed_noise(0)
        accumulate_gradients(objective, examples)
    return objective.has_auxiliary_loss, bool(state.changes().by_module)


def _lacks_state(setup: Setup, seed: int, folder: RunFolder, path: CodePath) -> bool:
    """Whether the state counts in testing too, so that the weights alone answer otherwise."""
    return folder.weights.exists() and not loss_repeats(setup, seed, folder, path)


def loss_repeats(setup: Setup, seed: int, folder: RunFolder, path: CodePath = _CPU) -> bool:
    """Whether the stored weights give the validation loss that was stored with them."""
    model, environment, fit = setup.new_model(seed), folder.environment(), folder.fit()
    load_weights(folder.weights, model.to(path.device))
    examples = validation_examples(setup.task, seed)
    loss = TorchModelUnderTest(setup, model, path).loss(examples)
    trained = environment.code_path if environment else _CPU
    tolerance = 1e-5 if (trained.device, trained.precision) == ("cpu", "fp32") else 1e-2
    return math.isclose(loss or 0, (fit and fit.val_loss) or -1, rel_tol=tolerance, abs_tol=1e-6)
