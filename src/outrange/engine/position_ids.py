"""What follows from a task's position ids for a model, which may read them or not."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from outrange.core.examples import Example
from outrange.models.base import Model, TokenModel
from outrange.tasks.base import Task


def reads_ids(model: Model[Any], task: Task[Any]) -> bool:
    return task.has_position_ids and isinstance(model, TokenModel) and model.reads_position_ids


def check_fits(model: Model[Any], task: Task[Any], examples: Sequence[Example]) -> None:
    """Raise InputError if the model has too few positions for these examples."""
    if reads_ids(model, task):
        _check_id(model, max(int(example.given_ids.max()) for example in examples))
    else:
        model.check_length(max(example.size for example in examples) + 1)


def check_split_fits(model: Model[Any], task: Task[Any], split: str) -> None:
    if not reads_ids(model, task):
        return model.check_length(task.longest(split))
    if split == "train":
        _check_id(model, task.max_position_id or 0)
    return check_fits(model, task, task.example_source.block(split, 0, 0))


def _check_id(model: Model[Any], greatest: int) -> None:
    model.check_length(greatest + 2)  # ids count from 0, and a length has a token that is not read


def extend(model: Any, tokens: Tensor, cache: Any, position_ids: Tensor | None) -> Tensor:
    """`model.extend`, with the ids of the new tokens if the model reads them."""
    ids = [position_ids] if model.reads_position_ids and position_ids is not None else []
    logits: Tensor = model.extend(tokens, cache, *ids)
    return logits


def id_notes(model: Model[Any], task: Task[Any]) -> dict[str, str]:
    if not task.has_position_ids or reads_ids(model, task):
        return {}
    return {
        "position ids": "It does not read the task's position ids, so it was told nothing by them."
    }
