"""What a model must pass before any time is spent on training it."""

from dataclasses import replace

import torch

from outrange.core.errors import InputError
from outrange.core.examples import Example
from outrange.engine.objectives import Objective
from outrange.models.base import TokenModel


def check_network(objective: Objective) -> None:
    model, task = objective.model, objective.task
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError("it has no parameters to train. Derive it from outrange.Predictor.")
    examples = sorted(task.sample("train", 64, 0), key=lambda example: -len(example.answer))
    example = next((e for e in reversed(examples) if len(e.answer) >= 8), examples[0])
    model.eval()
    with torch.no_grad():
        one = objective.collate([example, examples[-1]])
        expected = tuple(one.targets.shape)
        if isinstance(model, TokenModel):
            expected += (len(task.vocabulary),)
        if (shape := tuple(objective.outputs(one.batch).shape)) != expected:
            raise InputError(f"its output has the shape {shape}. It should be {expected}.")
        if isinstance(model, TokenModel):
            _check_causal(objective, example)


def _check_causal(objective: Objective, example: Example) -> None:
    """Change every token from some time on: the logits before that time must stay as they are."""
    whole_prompt = objective.model.reads_whole_prompt
    if whole_prompt and objective.settings.loss_on == "all":
        raise InputError(
            "it reads the whole prompt, so a loss on the prompt would reward copying. "
            'Set train.loss_on = "answer".'
        )
    batch = objective.collate([example]).batch
    before = objective.outputs(batch)
    first, length = len(example.prompt) if whole_prompt else 1, batch.tokens.shape[1]
    for time in range(first, length, max(1, (length - first) // 8)):
        tokens = batch.tokens.clone()
        tokens[:, time:] = (tokens[:, time:] + 1) % len(objective.task.vocabulary)
        after = objective.outputs(replace(batch, tokens=tokens))
        if not torch.allclose(before[:, :time], after[:, :time], atol=1e-5, equal_nan=True):
            raise InputError(
                f"it sees the future: changing the tokens from position {time} on changed its "
                "output before that position. Let each position use only itself and earlier ones."
            )
