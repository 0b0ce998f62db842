"""The one training loop, for one run or for several of the same shape."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Protocol

from torch import Tensor

from outrange.engine.stacked_steps import StackedSteps
from outrange.engine.steps import seed_step, take_step
from outrange.engine.trainee import Trainee

Notify = Callable[[str], None]


class Steps(Protocol):
    def take(self, step: int) -> Sequence[Tensor]:
        """Each trainee's loss."""

    def hand_back(self, trainee: Trainee, leaving: bool) -> None:
        """Bring the trainee's own optimizer up to date. One that leaves is not changed again."""


class SingleSteps:
    def __init__(self, trainee: Trainee) -> None:
        self.trainee, self.examples = trainee, trainee.examples()

    def take(self, step: int) -> Sequence[Tensor]:
        trainee, objective = self.trainee, self.trainee.objective
        seed_step(trainee.seed, step, objective.device)
        batch = list(islice(self.examples, objective.settings.batch_size))
        return [take_step(objective, trainee.optimizer, batch, step)]

    def hand_back(self, trainee: Trainee, leaving: bool) -> None:
        pass


def new_steps(trainees: Sequence[Trainee], notify: Notify) -> Steps:
    if len(trainees) > 1 or trainees[0].objective.path.compiled:
        return StackedSteps(trainees, notify)
    return SingleSteps(trainees[0])


def train_together(trainees: Sequence[Trainee], notify: Notify) -> Iterator[Trainee]:
    """Gives each as it ends. All have the same shape, and the same settings but for the rate."""
    for step in sorted({trainee.history.step for trainee in trainees}, reverse=True):
        # A kill between two runs' checkpoints leaves them at different steps.
        active = [trainee for trainee in trainees if trainee.history.step == step]
        trainees = [trainee for trainee in trainees if trainee not in active]
        while active:
            for ended in _until_half_have_ended(list(active), notify):
                active.remove(ended)
                yield ended


def _until_half_have_ended(trainees: Sequence[Trainee], notify: Notify) -> Iterator[Trainee]:
    """Until then, those that ended keep their place: a new shape would be compiled anew."""
    steps, active = new_steps(trainees, notify), list(trainees)
    every = trainees[0].objective.settings.checkpoint_seconds
    saved = clock = time.monotonic()
    while 2 * len(active) > len(trainees):
        for trainee in active:
            trainee.on_step(trainee.history)
        losses = zip(trainees, steps.take(active[0].history.step), strict=True)
        ended = [t for t, loss in losses if t in active and t.end_step(loss)]
        share, clock = (time.monotonic() - clock) / len(active), time.monotonic()
        for trainee in active:
            trainee.history.seconds += share
        for trainee in ended:
            steps.hand_back(trainee, leaving=True)
            active.remove(trainee)
            yield trainee
            clock = time.monotonic()
        if time.monotonic() - saved >= every:
            for trainee in active:
                steps.hand_back(trainee, leaving=False)
                trainee.save()
            saved = time.monotonic()
    for trainee in active:
        steps.hand_back(trainee, leaving=True)
