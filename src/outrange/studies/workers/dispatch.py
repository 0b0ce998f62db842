"""Hands out jobs until every run is finished or has failed."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path

from outrange.core.errors import InputError, import_extra
from outrange.runs.progress import Countdown, Reporter
from outrange.runs.run import Run
from outrange.runs.stored import set_aside_if_outdated
from outrange.studies.workers.jobs import Executor, Placement, fail, holding
from outrange.studies.workers.local import do_by_default, do_here, local_workers
from outrange.usercode.restoring import vouch_for

SECONDS_BETWEEN_LOOKS = 0.2


def check_workers(workers: int | None, scheduler: str | None) -> None:
    if workers is not None and (not isinstance(workers, int) or workers < 0):
        raise InputError(f"there cannot be {workers!r} workers. Give --workers 0 or more.")
    if scheduler is not None:
        if workers is not None:
            raise InputError("a Dask cluster has its own workers. Give --workers or --scheduler.")
        # Given no address, Dask would start a cluster of its own, with pages on every network.
        if not isinstance(scheduler, str):
            raise InputError("scheduler must be an address, such as cluster.scheduler_address.")
        if not scheduler.strip():
            raise InputError("the scheduler's address is empty. Give one, as in tcp://HOST:8786.")
        import_extra("distributed", "dask")


def open_executor(
    workers: int | None,
    scheduler: str | None,
    folder: Path,
    placement: Placement,
    reporter: Reporter,
) -> AbstractContextManager[Executor]:
    """Choose who does the runs: a Dask cluster, workers on this machine, or this process."""
    if scheduler is not None:
        from outrange.studies.workers.cluster import dask_workers

        return dask_workers(scheduler, folder, placement, reporter)
    if not workers:
        do = do_by_default if workers is None else do_here
        return nullcontext(partial(do, placement=placement, reporter=reporter))
    return local_workers(workers, placement, reporter)


def do_runs(runs: Sequence[Run], executor: Executor, reporter: Reporter) -> None:
    """Have each run done. Those that another process holds come last, so two can share a study."""
    _save_configs(runs, reporter)
    left = pending = [run for run in runs if not run.is_done()]
    if len(pending) < len(runs):
        reporter.note(f"{len(runs) - len(pending)} of {len(runs)} runs are done already")
    untested = [run for run in runs if not run.tested]
    countdown = Countdown(
        len(runs),
        len(pending),
        len(untested) == len(runs),
        reporter.note,
        may_double=any(run.setup.doubles for run in untested),
    )
    held: list[Run] = []
    while left or held:
        again, before = [], {id(run): _progress(run) for run in left}
        for run, outcome in executor(left) if left else ():
            if outcome.held:
                held.append(run)
            elif outcome.death and _progress(run) != before[id(run)]:
                again.append(run)  # as when workers reach their time limit
            else:
                if outcome.death:
                    _fail_dead(run, outcome.death, reporter)
                countdown.add(1)
        left = again or _take_freed(held, reporter)
    # They may have read more files, and a worker's trust in them is not this user's.
    _save_configs([run for run in runs if run.setup.code and pending], reporter)


def _save_configs(runs: Sequence[Run], reporter: Reporter) -> None:
    # Where groups share a run, `predict` gets the first one's options.
    distinct = {run.folder: run for run in reversed(runs) if not run.trained_as}.values()
    for run in distinct:
        if notice := set_aside_if_outdated(run.setup, run.folder):
            reporter.note(f"{run.label}: {notice}")
    for run in distinct:
        if run.setup.code:
            vouch_for(run.setup.config(run.seed))
        run.save_config()


def _progress(run: Run) -> tuple[int, bool, int]:
    """Give a value that changes with all that is kept: a checkpoint, a fit, or a test."""
    saved_at = 0
    with suppress(FileNotFoundError):
        saved_at = run.folder.checkpoint.stat().st_mtime_ns
    return saved_at, run.folder.fit() is None, len(run.missing_tests())


def _fail_dead(run: Run, cause: str, reporter: Reporter) -> None:
    with run.folder.locked():
        if not run.is_done():
            fail(run, cause, "", reporter)


def _take_freed(held: list[Run], reporter: Reporter) -> list[Run]:
    """Wait until some are free, and move what is left of those out of `held`."""
    said = False
    while held:
        time.sleep(SECONDS_BETWEEN_LOOKS)
        if freed := [run for run in held if _is_free(run)]:
            held[:] = [run for run in held if not any(run is other for other in freed)]
            return [run for run in freed if not run.is_done()]
        if not said:
            reporter.note(f"{held[0].label}: waiting for another process to finish it")
            said = True
    return []


def _is_free(run: Run) -> bool:
    with holding(run) as free:
        return free
