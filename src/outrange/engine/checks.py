"""What a model must pass before it is trained, and before its scores are believed."""

from dataclasses import replace
from typing import Any

import torch

from outrange.core.errors import InputError
from outrange.engine.objectives import Objective
from outrange.models.base import Model, TokenModel
from outrange.models.batch import TokenBatch
from outrange.tasks.base import Task

# A layer that starts at zero would hide a leak, so the check before training shakes the weights.
SHAKE = 0.02


def check_network(objective: Objective) -> None:
    """Check shapes, gradients and causality. It spoils the weights: give it a spare model."""
    model, task = objective.model, objective.task
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError("it has no parameters to train. Derive it from outrange.Predictor.")
    if getattr(model, "reads_whole_prompt", False) and objective.settings.loss_on == "all":
        raise InputError(
            "it reads the whole prompt, so a loss on the prompt would reward copying. "
            'Set train.loss_on = "answer".'
        )
    model.eval()
    one = objective.collate(task.sample("val", 2, 0))
    expected = tuple(one.targets.shape)
    if isinstance(model, TokenModel):
        expected += (len(task.vocabulary),)
    outputs = objective.outputs(one.batch)
    if (shape := tuple(outputs.shape)) != expected:
        raise InputError(f"its output has the shape {shape}. It should be {expected}.")
    outputs.sum().backward()
    noise = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += SHAKE * torch.randn(parameter.shape, generator=noise)
    check_causal(model, task, objective.device)


@torch.no_grad()
def check_causal(model: Model[Any], task: Task[Any], device: torch.device) -> None:
    """Change every token from some time on: the logits before that time must stay as they are."""
    if not isinstance(model, TokenModel):
        return
    examples = sorted(task.sample("val", 64, 0), key=lambda example: len(example.answer))
    example = next((e for e in examples if len(e.answer) >= 8), examples[-1])
    batch, _ = TokenBatch.collate([example], device, pack=model.packs)
    before = model.eval()(batch)
    rounding = 1e-5 * max(1.0, before.nan_to_num().abs().max().item())
    first, length = len(example.prompt) if model.reads_whole_prompt else 1, batch.tokens.shape[1]
    for time in range(first, length, max(1, (length - first) // 8)):
        tokens = batch.tokens.clone()
        tokens[:, time:] = (tokens[:, time:] + 1) % len(task.vocabulary)
        after = model(replace(batch, tokens=tokens))
        if not torch.allclose(before[:, :time], after[:, :time], atol=rounding, equal_nan=True):
            raise InputError(
                f"it sees the future: changing the tokens from position {time} on changed its "
                "output before that position. Let each position use only itself and earlier ones."
            )
