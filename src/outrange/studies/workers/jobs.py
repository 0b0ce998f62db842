"""A job is what one process takes on at a time: this one, a worker, or a Dask worker."""

import gc
import os
import pickle
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import torch
from filelock import Timeout

from outrange.core.files import DiskFullError
from outrange.runs.configs import store_config
from outrange.runs.phases import finish_run
from outrange.runs.progress import Reporter
from outrange.runs.run import Run
from outrange.store.records import Failure
from outrange.studies.workers.batches import fit_together
from outrange.studies.workers.outcomes import LESS_MEMORY, CannotTravelError, Outcome
from outrange.studies.workers.patches import survey
from outrange.studies.workers.process import WorkerProcess
from outrange.usercode import describe_fault

Job = list[Run]
Finisher = Callable[[Sequence[Job]], Iterator[tuple[Job, Outcome]]]
"""Calls `finish_job` on each job, somewhere, and gives them back as they end."""


@dataclass(frozen=True)
class Placement:
    device: str
    device_is_named: bool


def pack(job: Job, placement: Placement) -> bytes:
    """The user's code goes with it, for a process that may not see that code."""
    try:
        return pickle.dumps((Path.cwd(), cloudpickle.dumps((job, placement))))
    except Exception as error:
        raise CannotTravelError(f"{job[0].label} cannot go to a worker: {error}.") from error


def unpack(packed: bytes) -> tuple[Job, Placement]:
    folder, order = pickle.loads(packed)
    with suppress(OSError):  # relative paths in a user's code start there, if this machine has it
        os.chdir(folder)
    try:
        job, placement = pickle.loads(order)
    except Exception as error:
        raise CannotTravelError(
            f"a worker cannot read its job: {describe_fault(error)}. "
            "Give it the same packages and data files."
        ) from error
    return job, placement


def finish_here(
    jobs: Sequence[Job], placement: Placement, reporter: Reporter
) -> Iterator[tuple[Job, Outcome]]:
    """In this process, for as long as it can use the device."""
    for number, job in enumerate(jobs):
        if has_lost_gpu(placement.device):
            yield from _finish_apart(jobs[number:], placement, reporter)
            return
        yield job, finish_job(job, placement.device, placement.device_is_named, reporter)


def has_lost_gpu(device: str) -> bool:
    """After a kernel's fault, such as a device-side assert, CUDA fails until the process ends."""
    if device.startswith("cuda") and torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize(device)
        except RuntimeError:
            return True
    return False


def _finish_apart(
    jobs: Sequence[Job], placement: Placement, reporter: Reporter
) -> Iterator[tuple[Job, Outcome]]:
    lost = "an earlier fault on the GPU has left this process unable to use it"
    reporter.note(f"{lost}, so the other runs go to a worker")
    slot, threads = torch.cuda.current_device(), torch.get_num_threads()
    worker = WorkerProcess(slot, threads, survey(placement.device))
    try:
        for job in jobs:
            try:
                outcome = worker.finish(pack(job, placement), job[0].label, reporter.note)
            except CannotTravelError as error:
                outcome = Outcome(death=f"{lost}, and {error} Mend that fault, and restart Python.")
            yield job, outcome
    finally:
        worker.stop()


def finish_job(job: Job, device: str, device_is_named: bool, reporter: Reporter) -> Outcome:
    """Each run ends finished or with a stored failure. Only a full disk is raised."""
    with holding(job) as free:
        if not free:
            return Outcome(held=True)
        try:
            fit_together(job, device, device_is_named, reporter)
        except DiskFullError:
            raise
        except Exception as error:  # alone, only the run at fault fails
            reporter.note(f"{job[0].label}: its batch goes on one by one: {describe_fault(error)}")
            _free_memory(error)
        for run in job:
            if run.is_done():
                run.folder.clear_failure()
            else:
                with storing_failure([run], reporter):
                    finish_run(run, device, device_is_named, reporter)
            if any(named.config().late for named in run.setup.code.values()):
                store_config(run.setup, run.seed, run.folder)  # with the files read meanwhile
    return Outcome(lost_gpu=has_lost_gpu(device))


@contextmanager
def holding(job: Job) -> Iterator[bool]:
    """Takes every run's lock without waiting. False if another process has one."""
    with ExitStack() as locks:
        try:
            for folder in dict.fromkeys(run.folder for run in job):
                locks.enter_context(folder.locked(wait=False))
            free = True
        except Timeout:
            free = False
        yield free


@contextmanager
def storing_failure(runs: Sequence[Run], reporter: Reporter) -> Iterator[None]:
    """An exception inside fails these runs, and the study goes on."""
    for run in runs:
        run.folder.clear_failure()
    try:
        yield
    except DiskFullError:
        raise  # every other run would train, and then fail in the same way
    except (Exception, SystemExit) as error:
        cause, trace = describe_fault(error), traceback.format_exc()
        if _is_out_of_memory(error):
            cause = f"out of memory. {LESS_MEMORY} ({cause.strip(': ')})"
            _free_memory(error)
        for run in runs:
            fail(run, cause, trace, reporter)


def fail(run: Run, cause: str, trace: str, reporter: Reporter) -> None:
    reporter.note(f"{run.label}: failed: {cause}")
    run.folder.save(Failure(cause=cause, traceback=trace))


def _free_memory(error: BaseException) -> None:
    traceback.clear_frames(error.__traceback__)  # they hold the model
    gc.collect()
    torch.cuda.empty_cache()


def _is_out_of_memory(error: BaseException) -> bool:
    # On a CPU and on MPS, torch raises a plain RuntimeError.
    said = any(words in str(error) for words in ("DefaultCPUAllocator", "out of memory"))
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or said
