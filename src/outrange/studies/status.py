"""How far each run of a study has come, from its folder alone."""

import math
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from outrange.core.errors import InputError
from outrange.store.folders import RunFolder, StudyFolder, is_held
from outrange.store.study_record import GroupEntry


@dataclass(frozen=True)
class RunStatus:
    """How far one run has come, as `study_status` reports it."""

    task: str
    """The task's label."""
    model: str
    """The model's label."""
    seed: int | None
    """The run's seed, or None for a trial of [tune]."""
    run: str
    """The name of its folder in the study's runs/."""
    state: str
    """waiting, training, testing, stopped, done, diverged or failed."""
    step: int
    """How many steps it has trained for."""
    steps: int
    """How many steps its training has in all."""
    headline: str
    """The metric that `scores` are of."""
    scores: dict[str, float]
    """By split: the tested score, or else the latest on the curves' small samples."""
    loss: float | None
    """The latest training loss."""
    seconds_left: float | None
    """The training time that is left, at its pace so far."""


@dataclass(frozen=True)
class Status:
    """A study's name, and how far each of its runs has come."""

    name: str
    """The study's name."""
    runs: list[RunStatus]
    """How far each run has come."""


def study_status(folder: str | PathLike[str]) -> Status:
    """Report each run's state, step, latest scores and time left.

    `folder` is the study's folder. Nothing is written there, so the study may be running.
    """
    study = StudyFolder(Path(folder))
    if (record := study.record()) is None:
        raise InputError(
            f"{folder} is not a study folder: it has no study.json. "
            "Name the folder that `outrange run` was given as --out."
        )
    headlines = {task.label: task.headline for task in record.tasks}
    runs = []
    for group in record.groups:
        tested = {run.run: (run.seed, run.tests) for run in group.runs}
        trials = [trial.run for trial in group.trials if trial.run not in tested]
        for name in [*trials, *tested]:
            seed, tests = tested.get(name, (None, {}))
            runs.append(_status(study.run(name), group, seed, tests, headlines[group.task]))
    return Status(record.name, runs)


def _status(
    folder: RunFolder, group: GroupEntry, seed: int | None, tests: dict[str, str], headline: str
) -> RunStatus:
    progress, fit, curves = folder.progress(), folder.fit(), folder.curve_points()
    finished = {split: test for split, name in tests.items() if (test := folder.test(name))}
    scores, loss, left = {}, None, None
    if curves:
        last = max(point.step for point in curves)
        latest = [point for point in curves if point.step == last]
        scores = {p.split: p.headline for p in latest if p.headline is not None}
        loss = next((p.loss for p in latest if p.split == "train" and math.isfinite(p.loss)), None)
    scores |= {split: test.metrics[headline] for split, test in finished.items()}
    step, steps = 0, (group.train or {}).get("steps", 0)
    if fit:
        step, steps, left = fit.steps, steps if fit.diverged else fit.steps, 0.0
    elif progress:
        step, steps = progress.step, progress.steps
        left = progress.seconds * (steps / step - 1) if step and progress.seconds else None
    return RunStatus(
        task=group.task,
        model=group.model,
        seed=seed,
        run=folder.path.name,
        state=_state(folder, tests, all_tested=len(finished) == len(tests)),
        step=step,
        steps=steps,
        headline=headline,
        scores=scores,
        loss=loss,
        seconds_left=left,
    )


def _state(folder: RunFolder, tests: dict[str, str], all_tested: bool) -> str:
    fit, stored = folder.fit(), folder.failure()
    failure = stored.of(tests) if stored else None
    if fit and (fit.diverged or (all_tested and not (failure and failure.tests))):
        return "diverged" if fit.diverged else "done"
    if is_held(folder.path):
        return "testing" if fit else "training"
    if failure:
        return "failed"
    return "stopped" if fit or folder.progress() or folder.checkpoint.exists() else "waiting"
