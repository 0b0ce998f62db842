"""Runs a study: trials, then every seed, then the report."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from outrange.core.errors import InputError
from outrange.core.files import remove_partial_files
from outrange.core.privacy import shareable
from outrange.core.user_state import own_folder
from outrange.report.build import Report, build_report
from outrange.report.ownership import check_report_replaceable
from outrange.runs.extending import go_on_from_shorter
from outrange.runs.progress import Reporter
from outrange.runs.run import Run
from outrange.store.folders import RunFolder, StudyFolder, fingerprint
from outrange.store.repairs import repair_run, repair_study
from outrange.studies.budgets import Course, possible_runs
from outrange.studies.loggers import Logbook, Logger, tensorboard_logger
from outrange.studies.plan import CheckedStudy, check_study
from outrange.studies.pretrained import read_checkpoints, record_versions
from outrange.studies.recording import study_record
from outrange.studies.spec.study_file import StudySource
from outrange.studies.workers.dispatch import check_workers, do_runs, open_executor
from outrange.studies.workers.jobs import Placement
from outrange.studies.workers.shards import Shard
from outrange.verdicts.summary import Summary

# `outrange report` takes no lock, but it spends far less than this on one file.
STALE_SECONDS = 600
DEFAULT_PLACE = "outrange-results"


def run_study(
    study: StudySource,
    out: str | PathLike[str] | None = None,
    *,
    size: str = "small",
    overrides: Mapping[str, Any] | None = None,
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    shard: str | None = None,
    progress: bool = True,
    on_progress: Logger | None = None,
    on_verdicts: Callable[[Summary], object] | None = None,
    tensorboard: bool = False,
    trust_code: bool = False,
) -> Report:
    """Train and test every task × model × seed, and build the report. Called again, it resumes.

    `study` is a built-in study's name, a TOML file, or the same tables as a dict. `size` picks one
    of its sizes, and `overrides` maps dotted paths to values, as in {"train.steps": 500}. A run
    that fails does not stop the others; it is listed in the result's `failures`.

    `device` is a torch device, or "auto" for the best one here. Runs are done by `workers`
    processes (0 for this one alone), or by the Dask cluster whose `scheduler` has this address. By
    default, small runs get a worker for each core, or share a GPU. With `shard`, as in "2/8", only
    that share of them is done. `progress=False` keeps standard error quiet.

    Without `out`, the study gets a folder of its own in `outrange-results/`, which is the result's
    `folder`. The same call finds it again.

    `on_progress` is called with a dict for each point of each run's curves, and `tensorboard`
    writes the same points to `tensorboard/` in the folder. `trust_code` lets the code of a
    run that is named in `train.init_from` run, though this user has not trained it.
    `on_verdicts` is called with the summary as soon as it is known, before figures are drawn.
    """
    share, reporter = Shard.parse(shard), Reporter(progress)
    check_workers(workers, scheduler)
    if out is None and (scheduler or shard):
        raise InputError("a cluster or a shard needs a folder that others see. Name one in out.")
    # A cluster's devices are not this machine's, so each of its workers checks the name.
    check = partial(check_study, study, size, overrides, "auto" if scheduler else device)
    checked = None
    if out is None:  # the folder is named for what the study does
        checked = check(None, trust_code, reporter.note)
        out = default_folder(checked.study.name, _work_of(checked), reporter)
    folder = _open_folder(Path(out), reporter)
    loggers = [on_progress] if on_progress else []
    loggers += [tensorboard_logger(folder.path / "tensorboard")] if tensorboard else []

    checked = checked or check(folder, trust_code, reporter.note)
    _repair_runs(checked, folder, reporter)
    checked = read_checkpoints(checked, folder, reporter.note)
    if loggers:
        reporter.listeners.append(Logbook(checked.groups, checked.study.seeds, loggers, reporter))

    placement = Placement(device if scheduler else checked.device, device.lower() != "auto")
    with open_executor(workers, scheduler, folder.path, placement, reporter) as executor:
        for runs in _rounds(checked, folder, share):
            _record(checked, folder)  # so that `outrange report` and `status` work meanwhile
            _take_up_stored(runs, folder, placement, reporter)
            do_runs(runs, executor, reporter)
        if runs := list(_variant_runs(checked, folder, share, reporter)):
            do_runs(runs, executor, reporter)

    reporter.note("building the report")
    with folder.locked():  # one at a time, so that the last report has every command's runs
        remove_partial_files(folder.path, folder.path / "figures", older_than=STALE_SECONDS)
        folder.save(study_record(checked, folder))
        return build_report(out, on_verdicts=on_verdicts)


def _open_folder(out: Path, reporter: Reporter) -> StudyFolder:
    """Give the study's folder, unless it cannot be written or holds another program's files."""
    folder = StudyFolder(out.absolute())
    for notice in repair_study(folder):
        reporter.note(notice)
    StudyFolder(out).check_usable()  # its messages spell the path as the user did
    check_report_replaceable(out)
    return folder


def _repair_runs(checked: CheckedStudy, folder: StudyFolder, reporter: Reporter) -> None:
    """Take the damaged files out of each run that the study can come to, whichever trials win."""
    labels: dict[RunFolder, str] = {}
    for group in checked.groups:
        for setup, seed in possible_runs(group, checked.study.seeds):
            if os.path.lexists((stored := folder.run(setup.run_name(seed))).path):
                labels.setdefault(stored, f"{group.label}, seed {seed}")
    for stored, label in labels.items():
        for notice in repair_run(stored):
            reporter.note(f"{label}: {notice}")


def _rounds(checked: CheckedStudy, folder: StudyFolder, share: Shard) -> Iterator[list[Run]]:
    """Give this command's runs in rounds, each of which rests on the results of the one before.

    Its share of the first trials comes first. Its seeds then need all the trials of their groups,
    since the other shards may not have started, and each of their own budgets in turn.
    """
    given: set[object] = set()

    def key(run: Run) -> object:
        """Tell apart the jobs on one folder. Groups may test it in their own ways."""
        return run.folder, run.label if run.tested else run.setup.doubles

    def next_of(course: Course, seed: int) -> list[Run]:
        new = ([run for run in stage if key(run) not in given] for stage in course.stages(seed))
        return next(filter(None, new), [])

    mine = share.of(_places(checked))
    courses = [Course(group, folder) for group in checked.groups]
    firsts = [
        one.runs[0] for course in courses for one in course.tried[: len(course.group.competing)]
    ]
    runs = share.of(firsts)
    while True:
        if runs:
            given.update(map(key, runs))
            yield runs
            courses = [Course(group, folder) for group in checked.groups]
        due = {key(run): run for n, seed in mine for run in next_of(courses[n], seed)}
        if not (runs := list(due.values())):
            return


def _variant_runs(
    checked: CheckedStudy, folder: StudyFolder, share: Shard, reporter: Reporter
) -> Iterator[Run]:
    """Give the variants of those of this command's runs that are finished. None is trained."""
    mine = set(share.of(_places(checked)))
    for row in checked.variants:
        course = Course(checked.groups[row.number], folder)
        for seed in (seed for seed in checked.study.seeds if (row.number, seed) in mine):
            if not ((trained := course.seed_run(seed)).is_done() and (fit := trained.folder.fit())):
                continue
            if (run := row.run_of(trained)).can_be_loaded():
                yield run
            elif run.missing_tests() and not fit.diverged:
                mend = f"To train it again, delete {run.folder.path}"
                reporter.note(f"{run.label}: its weights are gone, so it is not tested. {mend}")


def _places(checked: CheckedStudy) -> list[tuple[int, int]]:
    """List each group's number with each seed, in the order in which shards take them."""
    return [(n, seed) for n in range(len(checked.groups)) for seed in checked.study.seeds]


def _take_up_stored(
    runs: list[Run], folder: StudyFolder, placement: Placement, reporter: Reporter
) -> None:
    """Note the checkpoints that the runs will read, and start each from a shorter one if it can."""
    record_versions(runs)
    for device in dict.fromkeys(map(placement.device_of, runs)):
        there = [run for run in runs if placement.device_of(run) == device]
        go_on_from_shorter(there, folder, device, reporter)


def default_folder(name: str, subject: object, reporter: Reporter) -> Path:
    """Give a study without `out` its folder, and say where. Each name and subject has its own."""
    place = Path(DEFAULT_PLACE).absolute()
    if not os.access(place if place.exists() else place.parent, os.W_OK):
        place = own_folder(DEFAULT_PLACE)
    words = re.findall(r"[a-z0-9]+", shareable(name).lower()[:60])
    folder = place / "-".join([*words, fingerprint([name, subject])[:8]])
    reporter.note(f"the results are kept in {folder}")
    return folder


def _work_of(checked: CheckedStudy) -> object:
    """Describe all that a study does. Studies from Python often share one name."""
    trials = [
        [group.label, trial.run_name, group.eval.test_names(trial.setup)]
        for group in checked.groups
        for trial in group.trials
    ]
    return checked.study.seeds, checked.thresholds.model_dump(), trials


def _record(checked: CheckedStudy, folder: StudyFolder) -> None:
    with folder.locked():  # of two studies that start at once, the second finds the first
        folder.check_name(checked.study.name)
        folder.save(study_record(checked, folder))
