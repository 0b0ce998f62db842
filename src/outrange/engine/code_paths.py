"""Chooses how a run computes, and holds GPU kernels to the plain path before they are trusted."""

from collections.abc import Callable
from typing import Any

from outrange.core.errors import first_line
from outrange.engine.checks.trial import Trial
from outrange.engine.hardware import choose_code_path, has_bf16, running_on
from outrange.engine.layer_state import users_parts
from outrange.engine.objectives.base import Objective, make_objective
from outrange.engine.objectives.compiled import can_compile
from outrange.engine.settings import TrainSettings
from outrange.models.base import Model, count_parameters
from outrange.models.mixers.base import Mixer
from outrange.models.ops.backends import has_kernel_layers, kernel_calls, kernel_obstacles
from outrange.models.ops.kernel_check import wrong_kernels
from outrange.models.precision import is_built_in
from outrange.store.records import CodePath
from outrange.tasks.base import Task

# Compiling takes about a minute, and saves a few milliseconds of launching kernels in each step.
MIN_STEPS_TO_COMPILE = 20_000
# Parameters times tokens. The operations of a smaller step gain little from a second thread.
SMALL_STEP = 500_000_000


def is_small(parameters: int, task: Task[Any], settings: TrainSettings) -> bool:
    """Tell whether a run takes one thread, and so has the same results beside any others."""
    if settings.threads:
        return settings.threads == 1
    return parameters * settings.batch_size * task.longest("train") <= SMALL_STEP


def choose_path(
    model: Model[Any],
    task: Task[Any],
    settings: TrainSettings | None,
    device: str,
    notify: Callable[[str], None],
    earlier: CodePath | None = None,
    is_loading: bool = False,
) -> CodePath:
    """How to train, resume or predict on this device. It moves the model there.

    `earlier` is the run's stored path. On the same device it is kept, as far as it works on this
    machine. On any device, so is its precision, and kernels that it rejected stay rejected.
    """
    model.to(device)
    path = choose_code_path(device, settings.precision if settings else "fp32", model)
    if settings and device == "cpu":
        alone = is_small(count_parameters(model), task, settings)
        path = path.model_copy(update={"threads": 1 if alone else settings.threads or path.threads})
    goes_on = earlier is not None and earlier.device == device
    if earlier:
        source = earlier if _can_keep(earlier, device, is_loading) else path
        path = (earlier if goes_on else path).model_copy(update={"precision": source.precision})
    if settings is None:
        return path
    is_open = not earlier and settings.precision == "auto"
    if is_open and path.precision == "bf16" and _has_users_code(model):
        path = _own_code_path(model, task, settings, path, notify)
    plain = path.model_copy(update={"tuned": False, "compiled": False})
    if not settings.tuned or (earlier and not earlier.tuned):
        return plain
    objective = make_objective(model, task, settings, path)
    if objective.has_kernels:
        for obstacle in kernel_obstacles(model):
            notify(obstacle)
        if fault := _kernel_fault(objective):
            notify(f"it takes the plain path, since the GPU kernels {fault}")
            return plain
    wants = path.compiled if goes_on else settings.steps >= MIN_STEPS_TO_COMPILE
    can = wants and device.startswith("cuda") and can_compile(objective)
    return path.model_copy(update={"compiled": can})


def _can_keep(earlier: CodePath, device: str, is_loading: bool) -> bool:
    """Whether a run's precision serves on this device.

    A CPU without bf16 imitates it, which is too slow to take over the training from a GPU.
    """
    if earlier.precision == "fp32" or has_bf16(device):
        return True
    return not device.startswith("cuda") and (
        device == earlier.device or (device == "cpu" and is_loading)
    )


def _has_users_code(model: Model[Any]) -> bool:
    """Tell whether the model or one of its mixers is a user's. A checkpoint's layers are not."""
    mixers = (part for part in users_parts(model).values() if isinstance(part, Mixer))
    return not is_built_in(model) or next(mixers, None) is not None


def _own_code_path(
    model: Model[Any],
    task: Task[Any],
    settings: TrainSettings,
    path: CodePath,
    notify: Callable[[str], None],
) -> CodePath:
    """The path with fp32, if a user's code can run so.

    Autocast would round a recurrence in it, and one that tracks state then falls to chance.
    """
    exact = path.model_copy(update={"precision": "fp32"})
    try:
        with running_on(exact):
            objective = make_objective(model, task, settings, exact)
            Trial(objective, training=False).outputs(task.example_source.trial_examples(1))
    except Exception as error:  # a library's kernel can refuse fp32 in any way
        notify(f"it takes bf16, since it fails in fp32: {first_line(error)}")
        return path
    return exact


def _kernel_fault(objective: Objective) -> str | None:
    if not has_kernel_layers(objective.model):
        return None
    examples = objective.task.example_source.trial_examples(2)
    try:
        with running_on(objective.path):
            with kernel_calls() as calls:
                Trial(objective, training=False).outputs(examples)
            wrong = next(wrong_kernels(calls, objective.device), None)
    except Exception as error:  # they come from torch, fla-core and Triton
        return f"failed: {first_line(error)}"
    return wrong and f"disagree with it: {wrong}"
