"""Decides whether a run of the user's code that an earlier release stored can be kept.

Release 0.1.0 named a run by one file of the user's, without its neighbors and data. Release 0.2.0
named it without the variables and packages that the code uses, and with its credentials. Such a run
keeps its name where the rest can be shown to be what it was trained with. Neither release followed
a layer's auxiliary loss, marks or state, which only running the layer shows.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from outrange.core.errors import InputError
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
from outrange.store.records import CodePath, FitRecord
from outrange.usercode.conditions import PACKAGE
from outrange.usercode.storing import CodeConfig, NamedCode

LOST_STATE = "it was stored without the state that its layer keeps"
_CPU = CodePath(device="cpu", precision="fp32", threads=1)
_RELEASED_DIGESTS: list[Callable[[NamedCode], str]] = [
    lambda named: named.plain_digest,  # 0.2.0
    lambda named: named.code.released_digest(),  # 0.1.0
]


def as_earlier_releases_named(setup: Setup) -> Iterator[Setup]:
    """The same setup under each other name that a release gave it, the latest first."""
    for digest in _RELEASED_DIGESTS:
        task, model = (part.as_released(digest) for part in (setup.task_part, setup.model_part))
        released = replace(setup, task_part=task, model_part=model)
        if released.identity != setup.identity:
            yield released


def stored_code_of(run: RunFolder) -> list[CodeConfig]:
    """The records of the user's code in a run's config.json."""
    return list(code_by_reference(run).values())


def code_by_reference(run: RunFolder) -> dict[str, CodeConfig]:
    with suppress(InputError):  # damage is dealt with where the run is used
        return config.code if (config := run.config()) else {}
    return {}


def change_of_conditions(setup: Setup, stored: list[CodeConfig]) -> str | None:
    """Why the folder's runs of the same code are not this one's, if its conditions are why."""
    for named in setup.code.values():
        changes = [named.changes_since(config) for config in stored if named.is_stored_as(config)]
        if fewest := min(changes, key=len, default=None):
            return " and ".join(fewest)
    return None


def unrecorded_conditions(setup: Setup, run: RunFolder) -> str:
    """The variables and packages that its code meets, if the run is too old to record them."""
    if any(code.conditions is not None for code in stored_code_of(run)):
        return ""
    return ", ".join(sorted({key for named in setup.code.values() for key in named.conditions}))


def doubt_about(setup: Setup, run: RunFolder) -> str | None:
    """Why a run under an earlier release's name cannot be taken for this setup's, if it cannot."""
    if not _has_the_same_files(setup, run):
        return "the files that its code imports or reads may have changed since it was trained"
    if not (unrecorded := unrecorded_conditions(setup, run)):
        return change_of_conditions(setup, stored_code_of(run))
    return None if _met_the_same(setup, run) else f"its stored runs did not record the {unrecorded}"


def _has_the_same_files(setup: Setup, run: RunFolder) -> bool:
    named = setup.code.values()
    if stored := stored_code_of(run):
        return all(any(map(one.is_stored_as, stored)) for one in named)
    if all(one.named_by == one.plain_digest for one in named):
        return True  # its name covers them
    with suppress(Exception):
        return bool(
            (fit := run.fit())
            and _files_are_older(setup, run, fit)
            and _loss_repeats(setup, run.finished_config().seed, run)
        )
    return False


def _met_the_same(setup: Setup, run: RunFolder) -> bool:
    """Whether a run that recorded no conditions can be taken to have met today's."""
    codes = [named.code for named in setup.code.values()]
    # A variable may act in training alone, where no loss of the final weights shows it.
    if any(code.namespace.data.switches() for code in codes if code.namespace):
        return False
    with suppress(Exception):
        if run.weights.exists() and (fit := run.fit()) and not fit.diverged:
            return _loss_repeats(setup, run.finished_config().seed, run)
        return all(key.startswith(PACKAGE) for code in codes for key in code.conditions())
    return False


def _files_are_older(setup: Setup, run: RunFolder, fit: FitRecord) -> bool:
    began = min(copy.stat().st_mtime for copy in run.path.glob("sources/*/*"))
    if (run.path / "fit.json").stat().st_mtime - began < fit.seconds:
        return False  # a copy of the folder, whose times are those of the copying
    for named in setup.code.values():
        if namespace := named.code.namespace:
            plain = namespace.plain_digests()
            others = [
                m.path for m in namespace.modules.values() if plain[m.key][:16] != named.named_by
            ]
            for path in [*others, *namespace.data.paths.values()]:
                if path.exists() and max(path.stat().st_mtime, path.stat().st_ctime) >= began:
                    return False
    return True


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
    return folder.weights.exists() and not _loss_repeats(setup, seed, folder, path)


def _loss_repeats(setup: Setup, seed: int, folder: RunFolder, path: CodePath = _CPU) -> bool:
    """Whether the stored weights give the validation loss that was stored with them."""
    model, environment, fit = setup.new_model(seed), folder.environment(), folder.fit()
    load_weights(folder.weights, model.to(path.device))
    examples = validation_examples(setup.task, seed)
    loss = TorchModelUnderTest(setup, model, path).loss(examples)
    trained = environment.code_path if environment else _CPU
    tolerance = 1e-5 if (trained.device, trained.precision) == ("cpu", "fp32") else 1e-2
    return math.isclose(loss or 0, (fit and fit.val_loss) or -1, rel_tol=tolerance, abs_tol=1e-6)
