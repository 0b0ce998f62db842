"""Hands a task's examples to a training loop of the user's own, as a torch DataLoader."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from outrange.core.errors import InputError
from outrange.core.examples import Example
from outrange.engine.data import training_examples
from outrange.models.batch import TokenBatch
from outrange.runs.run import EvalSettings
from outrange.tasks import make_task
from outrange.tasks.base import Task
from outrange.usercode import shown

NO_LABEL = -100  # what torch's cross-entropy ignores


def loader(
    task: str | type,
    split: str = "train",
    batch_size: int = 32,
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
) -> DataLoader[Example]:
    """Give a task's examples as a torch `DataLoader` of `(tokens, labels)`, for your own loop.

    Both are examples × time, padded on the right. Each label stands at the place of the logits
    that should give it, so nothing needs shifting, and every other place holds −100.

    A pass over `train` is one epoch, in the order that a run with this seed gets. With
    `train_examples = "fresh"` it never ends. Any other split gives the examples that `judge` tests.

    Args:
        task: The name or the class of a task of tokens, or `my_file.py:Name`.
        split: `train`, `val`, `id`, or one of the task's outside splits.
        batch_size: How many examples a batch has. The last one of a pass may have fewer.
        seed: It decides the examples and their order.
        options: The task's options, as in a study's `[[tasks]]` table.
    """
    for name, value, least in ("batch_size", batch_size, 1), ("seed", seed, 0):
        if type(value) is not int or value < least:
            raise InputError(f"{name} cannot be {value!r}. Give a whole number from {least} up.")
    rule = make_task(task, options)
    if not rule.is_spelled:
        raise InputError(f"{shown(task)} is a task of numbers. Draw its examples with `sample`.")
    return DataLoader(_Examples(rule, split, seed), batch_size, collate_fn=_collate)


class _Examples(IterableDataset[Example]):
    """A split's examples. Each pass over `train` takes the next epoch."""

    def __init__(self, task: Task[Any], split: str, seed: int) -> None:
        task.check_split(split)
        self.task, self.seed, self.size = task, seed, task.example_source.size(split)
        self._drawn, self._tests = 0, None
        if split != "train":
            self.size = self.size or EvalSettings().examples
            self._tests = task.sample(split, self.size, seed)

    def __iter__(self) -> Iterator[Example]:
        if self._tests is not None:
            yield from self._tests
            return
        # A pass that was broken off leaves the rest of its epoch, but no fresh example comes twice.
        self._drawn += -self._drawn % (self.size or 1)
        for example in islice(training_examples(self.task, self.seed, self._drawn), self.size):
            self._drawn += 1
            yield example

    def __len__(self) -> int:
        if self.size is None:
            raise TypeError("fresh examples have no end, so their loader has no length")
        return self.size


def _collate(examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
    batch, targets = TokenBatch.collate(examples, torch.device("cpu"))
    return batch.tokens, targets.masked_fill(batch.weights == 0, NO_LABEL)
