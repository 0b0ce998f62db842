"""The one training loop."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from outrange.core.examples import Example
from outrange.core.randomness import derive_seed
from outrange.engine.checkpoints import History, load_checkpoint, save_checkpoint
from outrange.engine.data import training_examples, validation_examples
from outrange.engine.objectives import Objective
from outrange.engine.optimizers import new_optimizer


def make_optimizer(objective: Objective) -> torch.optim.Optimizer:
    return new_optimizer(objective.model, objective.settings)


def accumulate_gradients(objective: Objective, examples: Sequence[Example]) -> Tensor:
    """The step's loss, normalized over all of its passes. Nothing here waits on the device."""
    passes = objective.passes(examples)
    weight = torch.stack([one.weights.sum() for one in passes]).sum()
    total = torch.zeros((), device=objective.device)
    for one in passes:
        loss = objective.loss_sum(one) / weight
        loss.backward()
        total += loss.detach()
    return total


def take_step(
    objective: Objective, optimizer: torch.optim.Optimizer, examples: Sequence[Example], step: int
) -> Tensor:
    optimizer.zero_grad()
    loss = accumulate_gradients(objective, examples)
    if objective.settings.clip_norm:
        torch.nn.utils.clip_grad_norm_(objective.model.parameters(), objective.settings.clip_norm)
    for group in optimizer.param_groups:
        group["lr"] = objective.settings.rate_at(step)
    optimizer.step()
    return loss


def train(
    objective: Objective,
    seed: int,
    checkpoint: Path,
    watched: Mapping[str, Sequence[Example]],
    curve_points: int,
    on_step: Callable[[History], None],
) -> History:
    """Train to the last step, or until `val` is solved or the loss is not finite.

    The `watched` splits are logged and nothing more: no value from them reaches a decision.
    """
    model, settings = objective.model, objective.settings
    optimizer = make_optimizer(objective)
    history = load_checkpoint(checkpoint, model, optimizer)
    examples = training_examples(objective.task, seed, history.step * settings.batch_size)
    recent_loss = torch.tensor(history.recent_loss, device=objective.device)
    interval = math.ceil(settings.steps / curve_points)
    saved = time.monotonic()
    started = saved - history.seconds
    model.train()
    on_step(history)
    for step in range(history.step, settings.steps):
        # Dropout draws from torch's global generator; seeded by step, it has no state to save.
        torch.manual_seed(derive_seed(seed, "noise", step))
        batch = list(islice(examples, settings.batch_size))
        recent_loss += take_step(objective, optimizer, batch, step)
        history.step, history.seconds = step + 1, time.monotonic() - started
        solved = _is_solved(objective, seed, history.step)
        if history.step % interval == 0 or history.step == settings.steps or solved:
            loss = _log_losses(history, recent_loss.item(), objective, watched)
            recent_loss.zero_()
            if solved or not math.isfinite(loss):
                break
        if time.monotonic() - saved >= settings.checkpoint_seconds:
            history.recent_loss = recent_loss.item()
            save_checkpoint(checkpoint, model, optimizer, history)
            saved = time.monotonic()
        on_step(history)
    return history


def _is_solved(objective: Objective, seed: int, step: int) -> bool:
    every = objective.settings.stop_check_steps
    if not every or step % every:
        return False
    examples = validation_examples(objective.task, seed)
    objective.model.eval()
    with torch.no_grad():
        # One batch at a time, so that a check ends at its first wrong answer.
        size = objective.settings.batch_size
        solved = all(
            prediction.forced == example.target
            for some in (examples[at : at + size] for at in range(0, len(examples), size))
            for example, prediction in zip(some, objective.predict(some, False), strict=True)
        )
    objective.model.train()
    return solved


def _log_losses(
    history: History,
    recent_loss: float,
    objective: Objective,
    watched: Mapping[str, Sequence[Example]],
) -> float:
    loss = recent_loss / (history.step - (history.curves[-1][0] if history.curves else 0))
    objective.model.eval()
    with torch.no_grad():
        for split, examples in watched.items():
            passes = objective.passes(examples)
            total = sum(objective.loss_sum(one).item() for one in passes)
            weight = sum(one.weights.sum().item() for one in passes)
            history.curves.append((history.step, split, total / weight))
    objective.model.train()
    history.curves.append((history.step, "train", loss))
    return loss
