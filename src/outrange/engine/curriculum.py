"""A length curriculum: the usual training examples, without those past a limit that rises.

Nothing here depends on the number of steps, so a longer run begins as a shorter one does.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from outrange.core.errors import InputError
from outrange.core.examples import Example
from outrange.engine.data import length_in, training_examples, validation_examples
from outrange.engine.settings import CurriculumSettings
from outrange.store.records import Stage
from outrange.tasks.base import BLOCK, Task

# Only the longest count, or the short ones that it has mastered would carry it past the threshold.
CHECKED_EXAMPLES = 100


def check_curriculum(task: Task[Any], settings: CurriculumSettings) -> None:
    if settings.curriculum == "none":
        return
    if task.length_axis is None:
        raise InputError(
            "a curriculum needs lengths, and this task has no length_axis. "
            'Set train.curriculum = "none".'
        )
    if settings.curriculum == "accuracy" and task.families:
        raise InputError('this task has no accuracy to wait for. Set train.curriculum = "steps".')
    lengths = _trained_lengths(task)
    shortest, longest = min(lengths), max(lengths)
    if not shortest <= (start := settings.curriculum_start or shortest) < longest:
        raise InputError(
            f"a curriculum cannot grow from length {start}, since the task trains on {shortest} "
            f"to {longest}. Change train.curriculum_start, or widen the task's training range."
        )


def fitted_to(task: Task[Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """A model's own curriculum, as far as the task has lengths for it to grow through."""
    lengths = _trained_lengths(task) if task.length_axis else {0}
    start = max(defaults.get("curriculum_start", 0), min(lengths))
    change = {"curriculum_start": start} if start < max(lengths) else {"curriculum": "none"}
    return {**defaults, **change}


def _trained_lengths(task: Task[Any]) -> set[int]:
    """Those that the task declares, or else those of a sample."""
    if task.length_axis in task.axes and (cells := task.cells("id")):
        return {cell[list(task.axes).index(task.length_axis)] for cell in cells}
    return _first_lengths(task, 0)


def _first_lengths(task: Task[Any], seed: int) -> set[int]:
    return {length_in(task, example) for example in islice(training_examples(task, seed), BLOCK)}


class Curriculum:
    """Its whole state is `stages`, which it keeps up to date for the run's checkpoint."""

    def __init__(
        self, task: Task[Any], settings: CurriculumSettings, seed: int, stages: list[Stage]
    ) -> None:
        self.task, self.settings, self.seed, self.stages = task, settings, seed, stages
        lengths = _trained_lengths(task)
        self._longest = max(lengths)
        if not stages:  # a small training set may lack the shortest lengths
            start = max(settings.curriculum_start or min(lengths), min(_first_lengths(task, seed)))
            self._begin(start, step=0, drawn=0)
        self._stream: Iterator[Example] = training_examples(task, seed, stages[-1].drawn)

    def _begin(self, limit: int, step: int, drawn: int) -> None:
        self.stages.append(Stage(step, limit if limit < self._longest else None, drawn))

    def take(self, count: int) -> list[Example]:
        step, limit, drawn = self.stages[-1]
        examples: list[Example] = []
        while len(examples) < count:
            example, drawn = next(self._stream), drawn + 1
            if limit is None or length_in(self.task, example) <= limit:
                examples.append(example)
        self.stages[-1] = Stage(step, limit, drawn)
        return examples

    def end_step(self, step: int, headline: Callable[[Sequence[Example]], float | None]) -> None:
        """`step` counts those taken, and `headline` scores the model as it now is."""
        settings, (_, limit, drawn) = self.settings, self.stages[-1]
        if limit is None or step % settings.curriculum_every:
            return
        if settings.curriculum == "accuracy":
            within = [e for e in self._validation if length_in(self.task, e) <= limit]
            score = headline(within[:CHECKED_EXAMPLES]) if within else 1
            if not (score or 0) >= settings.curriculum_threshold:  # NaN does not pass
                return
        self._begin(limit + settings.curriculum_growth, step, drawn)

    @cached_property
    def _validation(self) -> list[Example]:
        examples = validation_examples(self.task, self.seed)
        return sorted(examples, key=lambda example: -length_in(self.task, example))


def curriculum_notes(task: Task[Any], stages: Sequence[Stage]) -> dict[str, str]:
    """`stages` are those in which the run took a step."""
    if not stages or stages[-1].limit is None:
        return {}
    return {
        "curriculum": (
            f"Its curriculum stopped at length {stages[-1].limit:,} of "
            f"{max(_trained_lengths(task)):,}, so id holds longer examples than it trained on."
        )
    }
