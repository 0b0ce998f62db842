"""A job is one run, as a process takes it on: this one, a worker, or a Dask worker."""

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
from outrange.studies.workers.outcomes import LESS_MEMORY, CannotTravelError, Outcome
from outrange.studies.workers.patches import survey
from outrange.studies.workers.process import WorkerProcess
from outrange.usercode import describe_fault

Finisher = Callable[[Sequence[Run]], Iterator[tuple[Run, Outcome]]]
"""Calls `finish_job` on each job, somewhere, and gives them back as they end."""


@dataclass(frozen=True)
class Placement:
    device: str
    device_is_named: bool


def pack(run: Run, placement: Placement) -> bytes:
    """The user's code goes with it, for a process that may not see that code."""
    try:
        return pickle.dumps((Path.cwd(), cloudpickle.dumps((run, placement))))
    except Exception as error:
        raise CannotTravelError(f"{run.label} cannot go to a worker: {error}.") from error


def unpack(packed: bytes) -> tuple[Run, Placement]:
    folder, order = pickle.loads(packed)
    with suppress(OSError):  # relative paths in a user's code start there, if this machine has it
        os.chdir(folder)
    try:
        run, placement = pickle.loads(order)
    except Exception as error:
        raise CannotTravelError(
            f"a worker cannot read its job: {describe_fault(error)}. "
            "Give it the same packages and data files."
        ) from error
    return run, placement


def finish_here(
    runs: Sequence[Run], placement: Placement, reporter: Reporter
) -> Iterator[tuple[Run, Outcome]]:
    """In this process, for as long as it can use the device."""
    for number, run in enumerate(runs):
        if has_lost_gpu(placement.device):
            yield from _finish_apart(runs[number:], placement, reporter)
            return
        yield run, finish_job(run, placement.device, placement.device_is_named, reporter)


def has_lost_gpu(device: str) -> bool:
    """After a kernel's fault, such as a device-side assert, CUDA fails until the process ends."""
    if device.startswith("cuda") and torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize(device)
        except RuntimeError:
            return True
    return False


def _finish_apart(
    runs: Sequence[Run], placement: Placement, reporter: Reporter
) -> Iterator[tuple[Run, Outcome]]:
    lost = "an earlier fault on the GPU has left this process unable to use it"
    reporter.note(f"{lost}, so the other runs go to a worker")
    slot, threads = torch.cuda.current_device(), torch.get_num_threads()
    worker = WorkerProcess(slot, threads, survey(placement.device))
    try:
        for run in runs:
            try:
                outcome = worker.finish(pack(run, placement), run.label, reporter.note)
            except CannotTravelError as error:
                outcome = Outcome(death=f"{lost}, and {error} Mend that fault, and restart Python.")
            yield run, outcome
    finally:
        worker.stop()


def finish_job(run: Run, device: str, device_is_named: bool, reporter: Reporter) -> Outcome:
    """The run ends finished or with a stored failure. Only a full disk is raised."""
    with holding(run) as free:
        if not free:
            return Outcome(held=True)
        run.folder.clear_failure()
        if not run.is_done():
            with storing_failure(run, reporter):
                finish_run(run, device, device_is_named, reporter)
        if any(named.config().late for named in run.setup.code.values()):
            store_config(run.setup, run.seed, run.folder)  # with the files read meanwhile
    return Outcome(lost_gpu=has_lost_gpu(device))


@contextmanager
def holding(run: Run) -> Iterator[bool]:
    """Takes the run's lock without waiting. False if another process has it."""
    with ExitStack() as locks:
        try:
            locks.enter_context(run.folder.locked(wait=False))
            free = True
        except Timeout:
            free = False
        yield free


@contextmanager
def storing_failure(run: Run, reporter: Reporter) -> Iterator[None]:
    """An exception inside fails the run, and the study goes on."""
    try:
        yield
    except DiskFullError:
        raise  # every other run would train, and then fail in the same way
    except (Exception, SystemExit) as error:
        cause, trace = describe_fault(error), traceback.format_exc()
        if _is_out_of_memory(error):
            cause = f"out of memory. {LESS_MEMORY} ({cause.strip(': ')})"
            _free_memory(error)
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
