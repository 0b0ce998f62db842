"""The order of the training examples. It follows from the task and the seed alone."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from outrange.core.examples import Example
from outrange.core.randomness import derive_rng
from outrange.tasks.base import BLOCK, Task

# Fixed, so that test settings cannot change which trial wins.
VALIDATION_EXAMPLES = 1000


def training_examples(task: Task[Any], seed: int, start: int = 0) -> Iterator[Example]:
    """An endless run of examples, from number `start` on."""
    size = task.options.train_examples
    if size == "fresh":
        block, skip = divmod(start, BLOCK)
        while True:
            yield from task.block("train", block, seed)[skip:]
            block, skip = block + 1, 0
    fixed = task.sample("train", size, seed)
    epoch, skip = divmod(start, size)
    while True:
        order = derive_rng(seed, "order", epoch).permutation(size)
        yield from map(fixed.__getitem__, order[skip:].tolist())
        epoch, skip = epoch + 1, 0


def examples_trained_on(task: Task[Any], seed: int, seen: int) -> Iterator[Example]:
    """Everything among the first `seen` examples, without going round a fixed set twice."""
    size = task.options.train_examples
    return islice(training_examples(task, seed), seen if size == "fresh" else min(seen, size))


def validation_examples(task: Task[Any], seed: int) -> list[Example]:
    return task.sample("val", VALIDATION_EXAMPLES, seed)
