"""The one optimizer step, of one run or of several at once. Nothing here waits on the device."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from outrange.core.examples import Example
from outrange.engine.layer_state import users_parts
from outrange.engine.objectives.base import Objective, Pass
from outrange.engine.optimizers import set_rate
from outrange.models.auxiliary import AuxiliaryLosses

LossSum = Callable[[Pass], Tensor]


def compile_loss(loss_sum: LossSum) -> LossSum:
    torch.compiler.reset()  # earlier runs' shapes count against a limit on recompiling
    compiled = torch.compile(loss_sum, mode="reduce-overhead", fullgraph=True)  # with CUDA graphs

    def next_loss_sum(one: Pass) -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        return compiled(one)

    return next_loss_sum


def accumulate_gradients(
    objective: Objective, examples: Sequence[Example], compiled: LossSum | None = None
) -> Tensor:
    """The task's loss, normalized over all of the step's passes.

    The gradients take in the model's auxiliary losses too, each as a mean over the step's tokens.
    """
    passes = objective.passes(examples)
    weight = torch.stack([objective.weight_sum(one) for one in passes]).sum(0)
    total = torch.zeros_like(weight)
    shares: list[float] = []
    for number, one in enumerate(passes):
        loss, auxiliary = _losses_of(objective, one, compiled)
        loss = loss / weight
        whole = loss.sum()
        if auxiliary is not None:
            objective.has_auxiliary_loss = True
            shares = shares or _shares_of_tokens(objective, examples)
            whole = whole + shares[number] * auxiliary
        whole.backward()
        total += loss.detach()
    return total


def _losses_of(
    objective: Objective, one: Pass, compiled: LossSum | None = None
) -> tuple[Tensor, Tensor | None]:
    """The task's summed loss on a pass, and the model's auxiliary loss if it has one."""
    if compiled or not users_parts(objective.model):
        return (compiled or objective.loss_sum)(one), None
    auxiliary = AuxiliaryLosses(objective.model)
    with auxiliary.collecting():
        loss = objective.loss_sum(one)
    return loss, auxiliary.total()


def _shares_of_tokens(objective: Objective, examples: Sequence[Example]) -> list[float]:
    tokens = [sum(examples[row].size for row in rows) for rows in objective.plan(examples)]
    return [count / sum(tokens) for count in tokens]


def take_step(
    objective: Objective,
    optimizers: Mapping[Objective, torch.optim.Optimizer],
    examples: Sequence[Example],
    step: int,
    compiled: LossSum | None = None,
) -> Tensor:
    """`optimizers` has each run's, by its own objective: a run is clipped and updated by itself."""
    for optimizer in optimizers.values():
        optimizer.zero_grad()
    loss = accumulate_gradients(objective, examples, compiled)
    for run, optimizer in optimizers.items():
        if run.settings.clip_norm:
            torch.nn.utils.clip_grad_norm_(run.model.parameters(), run.settings.clip_norm)
        set_rate(optimizer, run.settings.rate_at(step))
        optimizer.step()
    return loss
