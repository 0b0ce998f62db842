"""The one training loop, and all that happens between its steps: curves, stopping, checkpoints."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from outrange.core.errors import first_line
from outrange.core.examples import Example, Prediction
from outrange.core.randomness import derive_rng, derive_seed
from outrange.engine.checkpoints import History, load_checkpoint, save_checkpoint
from outrange.engine.curriculum import Curriculum
from outrange.engine.data import training_examples
from outrange.engine.hardware import deterministic, is_refusal_of_nondeterminism
from outrange.engine.layer_state import LayerState, state_kept, users_parts
from outrange.engine.objectives.base import Objective
from outrange.engine.objectives.stacked import StackedNextToken
from outrange.engine.optimizers import new_optimizer
from outrange.engine.steps import compile_loss, take_step
from outrange.store.curves import CurvePoint

# MERGED: A run in training, and all that happens to it between steps: curves, stopping, checkpoints
# A checkpoint is three times the size of the weights, so one that saves less is not kept.
MIN_SHARE_TO_KEEP = 0.25


@dataclass(eq=False)
class TrainingRun:
    """Made, it has resumed from its checkpoint."""

    objective: Objective
    seed: int
    checkpoint: Path
    watched: Mapping[str, Sequence[Example]]
    """These splits are logged and nothing more: no value from them reaches a decision."""
    curve_points: int
    on_step: Callable[[History], None]
    before_decay: Path | None = None
    """Where to keep the last checkpoint that a longer run would pass through too."""
    recorder: Callable[[], None] = lambda: None
    """Called after each step, the last one too."""
    on_examples: Callable[[Sequence[Example]], None] = lambda examples: None
    load_start: Callable[[], None] = lambda: None
    """Gives the model its starting weights. Called unless the run resumes."""
    notify: Callable[[str], None] = lambda text: None

    def __post_init__(self) -> None:
        model = self.objective.model
        self.layer_state = LayerState(model)
        self._has_lost_state = False
        if users_parts(model):
            with state_kept(model):  # measuring calls the model, again in each resumed run
                self.objective.token_limit  # noqa: B018
        self.optimizer = new_optimizer(model, self.objective.settings)
        self.history = load_checkpoint(self.checkpoint, model, self.optimizer)
        if not self.history.step:
            self.load_start()
        self._recent_loss = torch.tensor(self.history.recent_loss, device=self.objective.device)
        self._validation: list[Example] = []
        self._solved = False
        task, settings = self.objective.task, self.objective.settings
        self._stream = training_examples(task, self.seed, self.history.step * settings.batch_size)
        self._curriculum = None
        if settings.curriculum != "none":
            self._curriculum = Curriculum(task, settings, self.seed, self.history.stages)
        self.objective.model.train()

    def next_examples(self, step: int) -> list[Example]:
        task, size = self.objective.task, self.objective.settings.batch_size
        drawn = self._curriculum.take(size) if self._curriculum else [*islice(self._stream, size)]
        self.on_examples(drawn)
        if not task.has_position_ids:
            return drawn
        return task.shifted(drawn, derive_rng(self.seed, "position shifts", step))

    def end_step(self, loss: Tensor) -> bool:
        """Whether training is over: at the last step, with `val` solved, or diverged."""
        history, steps = self.history, self.objective.settings.steps
        self._recent_loss += loss
        history.step += 1
        if self._curriculum:
            self._curriculum.end_step(history.step, self._headline)
        self._solved = self._is_solved()
        over = self._solved or history.step == steps
        if over or history.step % math.ceil(steps / self.curve_points) == 0:
            with state_kept(self.objective.model):  # a longer run logs at other steps
                over |= not math.isfinite(self._log_losses())
        self.recorder()
        return over

    @property
    def must_save(self) -> bool:
        """Whether this is the last step that a longer run shares, and one worth going on from."""
        settings, step = self.objective.settings, self.history.step
        is_last_shared = step == settings.steps_before_decay and not self._solved
        return (
            bool(self.before_decay)
            and is_last_shared
            and step >= MIN_SHARE_TO_KEEP * settings.steps
        )

    def save(self) -> None:
        """Keeps a checkpoint, unless going on from it would give other weights."""
        changes = self.layer_state.changes()
        if changes.lost:
            if not self._has_lost_state:
                self.notify(
                    f"{changes.lost[0]} cannot be stored, so a stopped run will start over. "
                    "Keep a layer's state in numbers, tensors, lists or dicts."
                )
            self._has_lost_state = True
            return
        self.history.recent_loss = self._recent_loss.item()
        state = self.objective.model, self.optimizer, self.history, changes
        if self.before_decay and self.must_save:
            save_checkpoint(self.before_decay, *state)
        if self.history.step < self.objective.settings.steps:
            save_checkpoint(self.checkpoint, *state)

    @torch.no_grad()
    def _is_solved(self) -> bool:
        objective = self.objective
        every, size = objective.settings.stop_check_steps, objective.settings.batch_size
        if not every or self.history.step % every:
            return False
        if not self._validation:
            count = objective.settings.stop_check_examples
            self._validation = objective.task.sample("val", count, self.seed)
        examples = self._validation
        objective.model.eval()
        # One batch at a time, so that a check ends at its first wrong answer.
        solved = all(
            prediction.forced == example.target
            for some in (examples[at : at + size] for at in range(0, len(examples), size))
            for example, prediction in zip(some, objective.predict(some, False), strict=True)
        )
        objective.model.train()
        return solved

    @torch.no_grad()
    def _log_losses(self) -> float:
        objective, step, curves = self.objective, self.history.step, self.history.curves
        loss = self._recent_loss.item() / (step - (curves[-1].step if curves else 0))
        self._recent_loss.zero_()
        for split, examples in self.watched.items():
            objective.model.eval()
            passes = objective.passes(examples)
            total = sum(objective.loss_sum(one).item() for one in passes)
            weight = sum(one.weights.sum().item() for one in passes)
            curves.append(CurvePoint(step, split, total / weight, self._headline(examples)))
        objective.model.train()
        curves.append(CurvePoint(step, "train", loss))
        return loss

    @torch.no_grad()
    def _headline(self, examples: Sequence[Example]) -> float | None:
        """None where it is no mean over examples, as a skill beside baselines is not."""
        task, first = self.objective.task, examples[0]
        if task.headline not in task.score(first, Prediction(first.target, first.target)):
            return None
        own = task.needs_generation or task.headline == "generated_accuracy"
        self.objective.model.eval()
        pairs = zip(examples, self.objective.predict(examples, own), strict=True)
        self.objective.model.train()
        scores = [task.score(*pair).get(task.headline, math.nan) for pair in pairs]
        return sum(scores) / len(scores)


# MERGED: The one training loop, for one run or for several of the same shape.
Notify = Callable[[str], None]


class Steps:
    """Feeds the step each run's examples, and gives up compiling or determinism where they fail."""

    def __init__(self, trainings: Sequence[TrainingRun], notify: Notify) -> None:
        self.trainings, self.notify = list(trainings), notify
        self.active = list(trainings)
        """Those that are still updated."""
        self.objective = trainings[0].objective
        path = self.objective.path
        if len(trainings) > 1 or path.compiled:
            self.objective = StackedNextToken([training.objective for training in trainings])
        self.compiled = compile_loss(self.objective.loss_sum) if path.compiled else None
        self.is_strict = True

    def take(self, step: int) -> Sequence[Tensor]:
        """Each training's loss."""
        objective = self.objective
        examples = [example for run in self.trainings for example in run.next_examples(step)]
        optimizers = {training.objective: training.optimizer for training in self.active}
        while True:
            objective.seed_noise([derive_seed(t.seed, "noise", step) for t in self.trainings])
            try:
                with deterministic(objective.path, True) if self.is_strict else nullcontext():
                    losses = take_step(objective, optimizers, examples, step, self.compiled)
                return losses.view(-1).unbind()
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # a compiler can fail in any way
                if self.compiled:
                    self.compiled = None
                    self.notify(f"compiling failed, so it goes on uncompiled: {first_line(error)}")
                elif self.is_strict and is_refusal_of_nondeterminism(error):
                    self.is_strict = False
                    self.notify(f"it may not repeat bit for bit: {str(error).partition(',')[0]}")
                else:
                    raise


def train_together(trainings: Sequence[TrainingRun], notify: Notify) -> Iterator[TrainingRun]:
    """Gives each as it ends. All have the same shape, and the same settings but for the rate."""
    left = list(trainings)
    while left:
        # A kill between two runs' checkpoints leaves them at different steps.
        step = max(training.history.step for training in left)
        level = [training for training in left if training.history.step == step]
        for ended in _until_half_have_ended(Steps(level, notify)):
            left.remove(ended)
            yield ended


def _until_half_have_ended(steps: Steps) -> Iterator[TrainingRun]:
    """Until then, those that ended keep their place: a new shape would be compiled anew."""
    trainings, active = steps.trainings, steps.active
    every = steps.objective.settings.checkpoint_seconds
    saved = clock = time.monotonic()
    while 2 * len(active) > len(trainings):
        for training in active:
            training.on_step(training.history)
        losses = zip(trainings, steps.take(active[0].history.step), strict=True)
        ended = [t for t, loss in losses if t in active and t.end_step(loss)]
        share, clock = (time.monotonic() - clock) / len(active), time.monotonic()
        is_due = clock - saved >= every
        for training in active:
            training.history.seconds += share
            if training.must_save or (is_due and training not in ended):
                training.save()
        saved = time.monotonic() if is_due else saved
        for training in ended:
            active.remove(training)
            yield training
            clock = time.monotonic()
