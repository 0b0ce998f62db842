"""Runs a study on this machine: trials, then every seed, then the report."""

import traceback
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from filelock import Timeout

from outrange.core.errors import located
from outrange.core.sources import describe_fault, faults_as_input_errors
from outrange.report.build import Report, build_report
from outrange.store.folders import StudyFolder
from outrange.store.records import (
    Failure,
    GroupEntry,
    RunEntry,
    StudyRecord,
    TaskEntry,
    TrialEntry,
)
from outrange.studies.groups import TUNING_SEED, Group
from outrange.studies.plan import CheckedStudy, check_study
from outrange.studies.progress import Reporter
from outrange.studies.published import published_for
from outrange.studies.runs import Run
from outrange.studies.study_file import StudySource


def run_study(
    study: StudySource,
    out: str | PathLike[str],
    *,
    size: str = "small",
    overrides: Mapping[str, Any] | None = None,
    device: str = "auto",
    progress: bool = True,
) -> Report:
    """Train and test every task × model × seed, and build the report. Called again, it resumes.

    `overrides` maps dotted paths to values, as in {"train.steps": 500}. A run that fails does not
    stop the others; it is listed in the result's `failures`.
    """
    folder = StudyFolder(Path(out))
    folder.check_usable()
    checked = check_study(study, size, overrides, device)
    reporter, seeds = Reporter(progress), checked.study.seeds
    _read_checkpoints(checked, folder)

    def finish(runs: Sequence[Run]) -> None:
        # Saved first, so that `outrange report` can show a study that is still running.
        folder.save(_record(checked, folder))
        _finish_all(runs, checked.device, device.lower() != "auto", reporter)

    trials = [
        Run(
            f"{group.label}, trial {number}",
            trial.setup,
            TUNING_SEED,
            folder.run(trial.run_name),
            group.eval,
            tested=False,
        )
        for group in checked.groups
        for number, trial in enumerate(group.competing, 1)
    ]
    finish(trials)
    finish([run for group in checked.groups for run in _seed_runs(group, seeds, folder)])
    reporter.note("building the report")
    return build_report(folder.path)


def _read_checkpoints(checked: CheckedStudy, folder: StudyFolder) -> None:
    """One that cannot be had stops the study before any training. A trained run needs none."""
    for group in checked.groups:
        names = [trial.run_name for trial in group.competing]
        names += map(group.setup(folder).run_name, checked.study.seeds)
        for trial in group.trials:
            if checked.checkpoints[trial.run_name] and not all(folder.run(n).fit() for n in names):
                with located(group.label), faults_as_input_errors():
                    trial.setup.new_model(0).load_pretrained()


def _seed_runs(group: Group, seeds: Sequence[int], folder: StudyFolder) -> list[Run]:
    setup = group.setup(folder)
    return [
        Run(
            f"{group.label}, seed {seed}", setup, seed, folder.run(setup.run_name(seed)), group.eval
        )
        for seed in seeds
    ]


def _finish_all(runs: Sequence[Run], device: str, named: bool, reporter: Reporter) -> None:
    """Runs that another command holds are left for last, so two commands share a study."""
    for run in reversed(runs):  # where groups share a run, `predict` gets the first one's options
        run.save_config()
    pending = [(run, False) for run in runs if not run.is_done()]
    if len(pending) < len(runs):
        reporter.note(f"{len(runs) - len(pending)} of {len(runs)} runs are done already")
    while pending:
        run, wait = pending.pop(0)
        if wait and not run.is_done():
            reporter.note(f"{run.label}: waiting for another command to finish it")
        try:
            with run.folder.lock().acquire(blocking=wait):
                if not run.is_done():
                    _attempt(run, device, named, reporter)
        except Timeout:
            pending.append((run, True))


def _attempt(run: Run, device: str, named: bool, reporter: Reporter) -> None:
    run.folder.clear_failure()
    try:
        run.finish(device, named, reporter)
    except Exception as error:
        reporter.note(f"{run.label}: failed: {describe_fault(error)}")
        run.folder.save(Failure(cause=describe_fault(error), traceback=traceback.format_exc()))


def _record(checked: CheckedStudy, folder: StudyFolder) -> StudyRecord:
    tasks = {group.task_label: group for group in checked.groups}
    return StudyRecord(
        name=checked.study.name,
        description=checked.study.description,
        thresholds=checked.thresholds.model_dump(),
        tasks=[_task_entry(group, checked) for group in tasks.values()],
        groups=[_group_entry(group, checked.study.seeds, folder) for group in checked.groups],
    )


def _task_entry(group: Group, checked: CheckedStudy) -> TaskEntry:
    setup = group.trials[0].setup
    return TaskEntry(
        label=group.task_label,
        config=setup.task_part.stored(),
        headline=setup.task.headline,
        separator=setup.task.vocabulary.separator if len(setup.task.vocabulary) else " ",
        axes=setup.task.axes,
        cells={split: list(setup.task.cells(split)) for split in group.eval.counts(setup.task)},
        draws_curve=setup.task.draws_curve,
        published=published_for(group, checked.published),
    )


def _group_entry(group: Group, seeds: Sequence[int], folder: StudyFolder) -> GroupEntry:
    runs, best = _seed_runs(group, seeds, folder), group.best_trial(folder)
    config, tests = runs[0].setup.config(seeds[0]), group.eval.test_names(runs[0].setup)
    return GroupEntry(
        task=group.task_label,
        model=group.model_label,
        family=group.family,
        grid=dict(group.grid),
        facts=group.facts,
        model_options=config.model.options,
        train=config.train,
        runs=[RunEntry(seed=run.seed, run=run.folder.path.name, tests=tests) for run in runs],
        trials=[
            TrialEntry(values=trial.values, run=trial.run_name, chosen=trial is best)
            for trial in group.competing
        ],
    )
