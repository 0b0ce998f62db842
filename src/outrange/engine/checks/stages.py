"""The checks before training, on a spare model, and those on the trained weights."""

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from outrange.core.errors import InputError, located
from outrange.core.examples import Example
from outrange.engine.checks.outputs import check_outputs, check_position_ids
from outrange.engine.checks.samples import CheckSample, choose, draw, size
from outrange.engine.checks.trial import Trial, needed_by
from outrange.engine.hardware import choose_code_path, has_bf16, running_on
from outrange.engine.objectives.base import Objective, make_objective
from outrange.engine.optimizers import check_marks
from outrange.engine.position_ids import check_fits
from outrange.engine.settings import TrainSettings
from outrange.models.auxiliary import output_of
from outrange.models.base import Model, TokenModel
from outrange.models.mixers.plain import is_users_mixer
from outrange.store.records import CodePath
from outrange.tasks.base import Task
from outrange.usercode import describe_fault

# A layer that starts at zero would hide a leak, so the check before training shakes the weights.
SHAKE = 0.02


def check_suited(
    model: Model[Any], task: Task[Any], settings: TrainSettings, splits: Iterable[str]
) -> None:
    """Whether what the model and the settings declare suits the task. The model is not run."""
    drawn = {split: draw(task, split) for split in ["train", *splits]}
    _check_loss(task, settings, drawn["train"])
    _check_declarations(model, settings, drawn)


def check_untrained(
    spare: Callable[[], Model[Any]],
    task: Task[Any],
    settings: TrainSettings,
    splits: Iterable[str],
    device: str,
    passed: set[Hashable],
) -> None:
    """Refuses a model whose training or scores on these splits would mislead.

    `passed` holds what the same network was checked on before, and is added to. Only if something
    is new is `spare` asked for a model, whose weights are then spoiled.
    """
    drawn = {split: draw(task, split) for split in ["train", *splits]}
    _check_loss(task, settings, drawn["train"])
    wanted = {
        (
            split == "train",
            task.longest(split),
            _has_labels_in_prompt(examples),
            example.blanks > 0,
            task.has_position_ids,
        )
        for split, examples in drawn.items()
        for example in examples[:1]
    }
    if wanted <= passed:
        return
    model = spare().to(device)
    _check_declarations(model, settings, drawn)
    parameters, in_training = list(model.parameters()), choose({"train": drawn["train"]})
    if not any(parameter.requires_grad for parameter in parameters):
        raise InputError("it has no parameters to train. Derive it from outrange.Predictor.")
    check_marks(model)
    path = choose_code_path(device, settings.precision, model).model_copy(update={"threads": 1})
    with _checking(model, task, settings, path, in_training[0]) as objective:
        _check_shape(objective, in_training[0])
        _check_none_added(model, parameters)
        _check_gradients(objective, [in_training[0].example])
        shake(model)
        check_position_ids(Trial(objective, training=False), in_training[0])
        check_outputs(Trial(objective, training=False), choose(drawn), is_trained=False)
        # Batch normalization leaks in training alone.
        check_outputs(Trial(objective, training=True), in_training, is_trained=False)
    passed |= wanted


def check_trained(
    model: Model[Any],
    task: Task[Any],
    settings: TrainSettings | None,
    path: CodePath,
    tests: Mapping[str, Sequence[Example]],
) -> None:
    """Training can open a leak. The model and torch's random numbers are left as they were."""
    for split, examples in tests.items():
        with located(f"split {split!r}"):  # a task may only have estimated its longest example
            check_fits(model, task, examples)
    if settings is None or not tests:
        return
    _check_declarations(model, settings, tests)
    samples = choose(tests)
    with _checking(model, task, settings, path, samples[0]) as objective:
        check_outputs(Trial(objective, training=False), samples, is_trained=True)


@contextmanager
def _checking(
    model: Model[Any], task: Task[Any], settings: TrainSettings, path: CodePath, short: CheckSample
) -> Iterator[Objective]:
    """In fp32, where a smaller fault shows, unless the model has a GPU kernel that needs bf16."""
    objective = make_objective(model, task, settings, path.model_copy(update={"precision": "fp32"}))
    # A compiled layer would be compiled again for each length. The compiler is slow to import.
    may_compile = "torch._dynamo" in sys.modules
    with (
        running_on(path),
        torch.compiler.set_stance("force_eager") if may_compile else nullcontext(),
    ):
        if objective.device.type == "cuda" and (fault := _fault(objective, short)):
            rounded = path.model_copy(update={"precision": "bf16"})
            in_bf16 = make_objective(model, task, settings, rounded)
            if path.precision == "bf16":
                objective = in_bf16
            elif has_bf16(path.device) and not _fault(in_bf16, short):
                raise InputError(
                    f"it runs in bf16 and not in fp32. {fault}\n"
                    'Set train.precision = "bf16", or give `outrange profile` --precision bf16.'
                )
        yield objective


def _fault(objective: Objective, sample: CheckSample) -> str | None:
    try:
        Trial(objective, training=False).outputs([sample.example])
    except Exception as error:
        return describe_fault(error)
    return None


def _check_loss(task: Task[Any], settings: TrainSettings, examples: Sequence[Example]) -> None:
    is_text = task.is_spelled and all(example.is_fed_back for example in examples)
    if settings.loss_on == "all" and not (is_text or task.labels_next_tokens):
        raise InputError(
            'train.loss_on = "all" trains each token to predict the next, and this task has no '
            'answer that is fed back as tokens. Set train.loss_on = "answer".'
        )


def _check_declarations(
    model: Model[Any], settings: TrainSettings, splits: Mapping[str, Sequence[Example]]
) -> None:
    if not isinstance(model, TokenModel):
        return
    if model.reads_whole_prompt and settings.loss_on == "all":
        raise InputError(
            "it reads the whole prompt, so a loss on the prompt would reward copying. "
            'Set train.loss_on = "answer".'
        )
    if model.reads_whole_prompt and any(map(_has_labels_in_prompt, splits.values())):
        raise InputError(
            "it reads the whole prompt, and this task has labels inside the prompt, where it "
            "would see the future. Choose a causal model, or an answer that follows the prompt."
        )
    if model.sees_length and not model.built_in:
        raise InputError(
            "it sets sees_length, which must stand beside its verdict. Say in built_in what it "
            "learns of the example's length."
        )


def _has_labels_in_prompt(examples: Sequence[Example]) -> bool:
    return any(example.label_positions[0] < example.prompt_end - 1 for example in examples)


def _check_shape(objective: Objective, sample: CheckSample) -> None:
    model, one = objective.model.eval(), objective.collate([sample.example] * 2)
    expected = tuple(one.targets.shape)
    if isinstance(model, TokenModel):
        expected = (2, size(sample.example), len(objective.task.vocabulary))
    with needed_by(sample), torch.no_grad(), objective.precision():
        outputs = output_of(model(one.batch))
    if not isinstance(outputs, Tensor):
        raise InputError(
            f"its output is a {type(outputs).__name__}. Return one tensor of the shape {expected}."
        )
    if (shape := tuple(outputs.shape)) != expected:
        raise InputError(f"its output has the shape {shape}. It should be {expected}.")


@torch.no_grad()
def shake(model: nn.Module) -> None:
    """Frozen weights stay as they are: one may be a mask."""
    noise = torch.Generator().manual_seed(0)
    for weight in (parameter for parameter in model.parameters() if parameter.requires_grad):
        weight.add_(torch.randn(weight.shape, generator=noise).to(weight.device), alpha=SHAKE)


def _check_none_added(model: nn.Module, before: Sequence[nn.Parameter]) -> None:
    """The optimizer gets the parameters that the model has before its first call."""
    known = set(before)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad and parameter not in known:
            raise InputError(
                f"it makes the parameter {name} in forward, too late to be trained. "
                "Make it in __init__."
            )


def _check_gradients(objective: Objective, examples: Sequence[Example]) -> None:
    model = objective.model.train()

    def loss() -> Tensor:
        return objective.loss_sum(objective.collate(examples))

    total, registered = loss(), set(model.parameters())
    # A tensor that forward makes anew, for a gradient of its own, is no weight.
    strangers = set(_leaves(total)) - registered
    if strangers and (lasting := strangers & set(_leaves(loss()))):
        shapes = ", ".join(sorted({str(tuple(tensor.shape)) for tensor in lasting}))
        raise InputError(
            f"it uses parameters that are not registered (of shape {shapes}), so they would never "
            "be trained, counted or saved. Make each an nn.Parameter or a layer that is an "
            "attribute, with nn.ModuleList, nn.ModuleDict or nn.ParameterList for several."
        )
    mend = "Look for a detach() or a no_grad()."
    if not total.requires_grad:
        raise InputError(f"no gradient reaches its parameters. {mend}")
    total.backward()
    # The residual path carries a gradient past a mixer that gets none itself.
    for mixer in filter(is_users_mixer, model.modules()):
        trained = [parameter for parameter in mixer.parameters() if parameter.requires_grad]
        if trained and all(parameter.grad is None for parameter in trained):
            raise InputError(f"no gradient reaches its mixer's parameters. {mend}")
    model.zero_grad()


def _leaves(result: Tensor) -> Iterator[Tensor]:
    """The tensors that a backward pass from the result would give a gradient to."""
    waiting: list[Any] = [result.grad_fn]
    seen = {None}
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting.extend(following for following, _ in node.next_functions)
            if hasattr(node, "variable"):
                yield node.variable
