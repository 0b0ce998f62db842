"""Position ids that a task gives its tokens, for a model to use in place of 0, 1, 2 and so on."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from operator import index
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from outrange.core.errors import InputError
from outrange.core.examples import Example, Vocabulary
from outrange.tasks.example_checks import about, blaming

Integers = NDArray[np.int64]


class GivesIds(Protocol):
    """The members of a `Task` that concern position ids."""

    max_position_id: int | None

    @property
    def has_position_ids(self) -> bool: ...

    @property
    def vocabulary(self) -> Vocabulary: ...

    def position_ids(self, prompt: Sequence[str]) -> Iterable[int]: ...

    def position_shifts(self, room: Integers, rng: np.random.Generator) -> Integers: ...


def ids_after(task: GivesIds, prompt: Integers, count: int) -> Integers:
    """Give the first `count` position ids of a sequence that begins with this prompt."""
    symbols = task.vocabulary.symbols
    given = task.position_ids([symbols[token] for token in prompt.tolist()])
    ids = list(map(index, islice(given, count)))
    if len(ids) < count or min(ids) < 0:
        fault = f"{len(ids)} ids for {count} tokens" if len(ids) < count else min(ids)
        raise InputError(
            f"it gave {fault}. Give an integer from 0 up for each token that the model reads."
        )
    return np.array(ids)


def with_position_ids(task: GivesIds, examples: list[Example]) -> list[Example]:
    """Give the examples their position ids, if the task has any."""
    if not task.has_position_ids:
        if examples[0].position_ids is not None:
            raise InputError(
                f"{about(examples[0])} has position ids, which may follow from its answer. "
                "Give them by the task's method position_ids."
            )
        return examples
    with blaming(task, "position_ids"):
        return [replace(e, position_ids=ids_after(task, e.prompt, e.size)) for e in examples]


def shifted(task: GivesIds, examples: Sequence[Example], rng: np.random.Generator) -> list[Example]:
    """Shift the ids of a training step's examples, so that later ids are trained too."""
    if task.max_position_id is None:
        return list(examples)
    ids, sizes = np.concatenate([e.given_ids for e in examples]), [e.size for e in examples]
    ends = np.cumsum(sizes)
    room = (task.max_position_id - np.maximum.reduceat(ids, ends - sizes)).clip(0)
    moved = ids + (ids > 0) * task.position_shifts(room, rng).repeat(sizes)
    return [
        replace(example, position_ids=moved[end - size : end])
        for example, end, size in zip(examples, ends.tolist(), sizes, strict=True)
    ]
