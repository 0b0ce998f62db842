"""The training phase of a run: what it watches and stores on the way, and at the end."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from outrange.core.examples import Example
from outrange.core.randomness import derive_seed
from outrange.engine.checkpoints import History, load_weights, save_weights
from outrange.engine.curriculum import curriculum_notes
from outrange.engine.data import validation_examples
from outrange.engine.hardware import describe_environment
from outrange.engine.layer_state import state_kept
from outrange.engine.loop import TrainingRun, train
from outrange.engine.objectives.base import make_objective
from outrange.engine.objectives.tokens import scratchpad_notes
from outrange.engine.position_ids import id_notes
from outrange.models.base import Model, Predictor, count_parameters
from outrange.models.state_size import measure_state
from outrange.runs.init_from import load_start, starting_run
from outrange.runs.overlap import OverlapCounter
from outrange.runs.progress import Reporter
from outrange.runs.run import Run
from outrange.runs.testing import TorchModelUnderTest
from outrange.store.folders import RunFolder
from outrange.store.records import CodePath, FitRecord, MixedScores, Progress
from outrange.tasks.base import Task, curve_sample
from outrange.tasks.mixture import OtherTask
from outrange.verdicts.budgets import skill_passed
from outrange.verdicts.splits import score_all
from outrange.verdicts.tested import evidence_from_rows

SECONDS_BETWEEN_WRITES = 2.0
AUXILIARY_NOTE = (
    "Its auxiliary loss was added to the task's loss in training. The curves show the task's alone."
)
# Enough for a model that is rebuilt without some of its state to answer otherwise.
EXAMPLES_TO_COMPARE = 64
MIXED_EXAMPLES = 500
# The tested splits' curves may cost this share of training, but keep at least so many examples.
CURVES_SHARE, MIN_CURVE_EXAMPLES = 0.05, 16


def train_run(
    run: Run, model: Model[Any], path: CodePath, reporter: Reporter, counter: OverlapCounter
) -> FitRecord:
    """Train the model from its start or its checkpoint, and store its weights and its record."""
    if run.setup.train is None:
        return _store_untrained(run, model, path)
    with reporter.training(run.label, run.setup.train.steps) as show:
        training = _start_training(run, model, path, reporter, show)
        if counter.tests and not training.history.step:
            # Without a curriculum, the first round of a fixed set shows all of it.
            size = (
                run.setup.task.example_source.size("train")
                if run.setup.train.curriculum == "none"
                else None
            )
            training.on_examples = partial(counter.watch, size or math.inf)
        train(training)
    return _store_fit(run, training, reporter)


def validate_run(run: Run, model: Model[Any], path: CodePath, fit: FitRecord) -> None:
    """Add the skill on `val` to a trained run's record, for its study to decide on more steps."""
    task = run.setup.task
    examples = validation_examples(task, run.seed)
    # Not by [eval], since the way that a run is tested must not change how long it trains.
    generate = task.needs_generation or task.headline == "generated_accuracy"
    torch.manual_seed(derive_seed(run.seed, "test/val"))
    with state_kept(model):
        predictions = TorchModelUnderTest(run.setup, model, path).predict(examples, generate)
    scored = score_all(task, examples, predictions)
    skill = skill_passed(evidence_from_rows(task, "val", examples, predictions, scored))
    run.folder.save(fit.model_copy(update={"val_skill": skill}))


def _store_untrained(run: Run, model: Model[Any], path: CodePath) -> FitRecord:
    run.folder.save(describe_environment(path))
    model.load_pretrained()
    fit = FitRecord(
        parameters=count_parameters(model),
        examples_seen=len(model.shots) if isinstance(model, Predictor) else 0,
        built_in=model.built_in,
        notes=_task_notes(model, run.setup.task),
    )
    run.folder.save(fit)
    return fit


def _task_notes(model: Model[Any], task: Task[Any]) -> dict[str, str]:
    return id_notes(model, task) | scratchpad_notes(task)


def _start_training(
    run: Run,
    model: Model[Any],
    path: CodePath,
    reporter: Reporter,
    show: Callable[[History], None],
) -> TrainingRun:
    assert run.setup.train is not None
    folder, setup = run.folder, run.setup
    is_fixed = setup.task.example_source.size("train") is not None
    folder.save(describe_environment(path).model_copy(update={"follows_layers": True}))
    model.load_pretrained()
    objective = make_objective(model, run.setup.model_task, run.setup.train, path)
    training = TrainingRun(
        objective,
        run.seed,
        folder.checkpoint,
        _watched(run),
        run.eval.curve_points,
        show,
        folder.before_decay,
        load_start=partial(load_start, run.setup, model),
        notify=reporter.about(run.label),
        own_optimizer=setup.optimizer.code.value if setup.optimizer else None,
        mixed_in=setup.mixture.others if setup.mixture else (),
        trained_sample=curve_sample(setup.task, "train", run.seed) if is_fixed else (),
    )
    live = _LiveRecord(folder, run.setup.train.steps, training.history, reporter)

    def record() -> None:
        _keep_weights(run, training)
        live.update()

    training.recorder = record
    _keep_weights(run, training)
    return training


def _keep_weights(run: Run, training: TrainingRun) -> None:
    """Store the weights as they are now, if `train.keep_every` asks for this step's."""
    every, step = training.objective.settings.keep_every, training.history.step
    if every and step % every == 0:
        examples = run.setup.task.example_source.trial_examples
        _store_weights(run, training, run.folder.kept(step), partial(examples, EXAMPLES_TO_COMPARE))
        training.objective.model.train()


def _watched(run: Run) -> dict[str, list[Example]]:
    """Choose the curves' samples. Short runs take fewer, except of `val`, which verdicts read."""
    assert run.setup.train is not None
    task, train = run.setup.task, run.setup.train
    samples = task.watched(run.eval.counts(task), run.seed)
    tested = [name for name in run.eval.counts(task) if name in samples]
    # A step's forward and backward pass cost as much as three forward passes.
    affordable = CURVES_SHARE * 3 * train.steps * train.batch_size
    each = affordable / min(run.eval.curve_points, train.steps) / max(1, len(tested))
    return samples | {name: samples[name][: max(MIN_CURVE_EXAMPLES, int(each))] for name in tested}


class _LiveRecord:
    """Stores a run's curves and progress while it trains, for whoever watches the folder."""

    def __init__(self, folder: RunFolder, steps: int, history: History, reporter: Reporter) -> None:
        self.folder, self.steps, self.history, self.reporter = folder, steps, history, reporter
        self._points = len(history.curves)
        # A killed attempt may have logged points past its last checkpoint.
        folder.save_curves(history.curves)
        self._save_progress()

    def update(self) -> None:
        curves = self.history.curves
        if new := curves[self._points :]:
            self._points = len(curves)
            self.folder.save_curves(curves)
            self._save_progress()
            self.reporter.note(
                {
                    "run": self.folder.path.name,
                    "step": self.history.step,
                    "steps": self.steps,
                    "points": [[point.split, point.loss, point.headline] for point in new],
                }
            )
        elif time.monotonic() - self._written >= SECONDS_BETWEEN_WRITES:
            self._save_progress()

    def _save_progress(self) -> None:
        history, self._written = self.history, time.monotonic()
        self.folder.save(Progress(step=history.step, steps=self.steps, seconds=history.seconds))


def _store_fit(run: Run, training: TrainingRun, reporter: Reporter) -> FitRecord:
    objective, history, model = training.objective, training.history, training.objective.model
    validation = validation_examples(objective.task, run.seed)
    with state_kept(model):  # so that its first tests start from what is stored, as later ones do
        loss = TorchModelUnderTest(run.setup, model, objective.path).loss(validation)
    assert loss is not None
    _store_weights(run, training, run.folder.weights, lambda: validation[:EXAMPLES_TO_COMPARE])
    reporter.note(f"{run.label}: trained in {history.seconds:.0f} s, val loss {loss:.3f}")
    earlier = [start.fit()] if (start := starting_run(run.setup)) else []
    stages = [stage for stage in history.stages if stage.step < history.step]
    notes = curriculum_notes(objective.task, stages) | _task_notes(model, objective.task)
    if objective.has_auxiliary_loss:
        notes["auxiliary loss"] = AUXILIARY_NOTE
    with objective.precision(), state_kept(model):
        state = measure_state(model, objective.task.longest("train") - 1)
    fit = FitRecord(
        diverged=not math.isfinite(loss + history.curves[-1].loss),
        parameters=count_parameters(model),
        state_size=state.size,
        state_length=state.length,
        steps=history.step,
        examples_seen=history.step * objective.settings.batch_size,
        examples_before=sum(fit.examples_seen + fit.examples_before for fit in earlier if fit),
        seconds=history.seconds,
        val_loss=loss,
        built_in=model.built_in,
        curriculum=stages,
        mixed=[_score_mixed(run, training, other) for other in training.mixed_in],
        notes=notes,
    )
    run.folder.save(fit)
    run.folder.clear_progress()
    return fit


def _score_mixed(run: Run, training: TrainingRun, other: OtherTask) -> MixedScores:
    """Test a task that was mixed in, within its own range."""
    task, objective = other.task, training.objective
    count = task.example_source.size("id") or MIXED_EXAMPLES
    examples = task.sample("id", count, other.seed(run.seed))
    generate = task.needs_generation or task.headline == "generated_accuracy"
    asked = TorchModelUnderTest(run.setup, objective.model, objective.path)
    with state_kept(objective.model):
        answers = asked.predict(list(map(other.translated, examples)), generate)
    scored = score_all(task, examples, list(map(other.read_back, answers)))
    return MixedScores(
        label=other.label,
        examples_seen=training.history.step * other.per_step,
        lengths=other.lengths,
        headline=task.headline,
        metrics=scored.means,
        baseline=max((own.get(task.headline, 0) for own in scored.baselines.values()), default=0),
    )


def _store_weights(
    run: Run, training: TrainingRun, file: Path, draw: Callable[[], Sequence[Example]]
) -> None:
    """Store the weights, and mark them as unfit to load if they need state that cannot be stored.

    Such state is as a rule scratch, which a rebuilt model with the same loss shows.
    """
    model, path = training.objective.model, training.objective.path
    changes = training.layer_state.changes()
    save_weights(file, model, replace(changes, lost=[]))
    if not changes.lost:
        return
    rebuilt, examples = run.setup.new_model(run.seed).to(path.device), draw()
    load_weights(file, rebuilt)
    with state_kept(model):
        ours, theirs = (
            TorchModelUnderTest(run.setup, one, path).loss(examples) for one in (model, rebuilt)
        )
    if not math.isclose(ours or 0, theirs or 0, rel_tol=1e-6):
        save_weights(file, model, changes)
