"""A job is one run, as a process takes it on: this one, a worker, or a Dask worker."""

import gc
import math
import os
import pickle
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import cloudpickle
import torch
from filelock import Timeout

from outrange.core.errors import first_line
from outrange.core.files import DiskFullError
from outrange.engine.hardware import choose_device
from outrange.engine.limits import share_gpu
from outrange.runs.phases import finish_run
from outrange.runs.progress import Reporter
from outrange.runs.run import Run
from outrange.runs.stored import store_config
from outrange.store.records import Failure
from outrange.studies.workers.process import LESS_MEMORY, CannotTravelError, Outcome
from outrange.usercode import describe_fault

Executor = Callable[[Sequence[Run]], Iterator[tuple[Run, Outcome]]]
"""An executor calls `do_job` on each run, somewhere, and gives them back as they end."""


@dataclass(frozen=True)
class Placement:
    """The device that a command's runs are to use."""

    device: str
    device_is_named: bool
    gpu: int | None = None
    """The GPU that `cuda` stands for in every worker. By default, they take the GPUs in turn."""

    def device_of(self, run: Run) -> str:
        return run.setup.device(self.device, self.device_is_named)


def do_job(run: Run, placement: Placement, reporter: Reporter) -> Outcome:
    """Finish the run in this process, or store its failure. Only a full disk is raised."""
    lacked_memory = False
    with holding(run) as free:
        if not free:
            return Outcome(held=True)
        _store_failure(run, None)
        try:
            if not run.is_done():
                finish_run(run, placement.device_of(run), placement.device_is_named, reporter)
        except DiskFullError:
            raise  # every other run would train, and then fail in the same way
        except (Exception, SystemExit) as error:
            cause, trace = describe_fault(error), traceback.format_exc()
            if lacked_memory := _is_out_of_memory(error):
                cause = f"out of memory. {LESS_MEMORY} ({cause.strip(': ')})"
                _free_memory(error)
            fail(run, cause, trace, reporter)
        if not run.trained_as and any(named.config().late for named in run.setup.code.values()):
            store_config(run.setup, run.seed, run.folder)  # with the files read meanwhile
    return Outcome(lost_gpu=has_lost_gpu(placement.device), lacked_memory=lacked_memory)


@contextmanager
def holding(run: Run) -> Iterator[bool]:
    """Take the run's lock without waiting, and tell whether it was free."""
    with ExitStack() as locks:
        try:
            locks.enter_context(run.folder.locked(wait=False))
            free = True
        except Timeout:
            free = False
        yield free


def fail(run: Run, cause: str, trace: str, reporter: Reporter) -> None:
    reporter.note(f"{run.label}: failed: {cause}")
    tests = run.test_names() if run.folder.fit() else {}
    _store_failure(run, Failure(cause=cause, traceback=trace, tests=tests))


def _store_failure(run: Run, own: Failure | None) -> None:
    """Replace the run's last failure, and keep those of other rows that share its folder."""
    others = stored.besides(run.test_names()) if (stored := run.folder.failure()) else []
    if failures := [own, *others] if own else others:
        run.folder.save(failures[0].model_copy(update={"earlier": failures[1:]}))
    else:
        run.folder.clear_failure()


def _free_memory(error: BaseException) -> None:
    traceback.clear_frames(error.__traceback__)  # they hold the model
    gc.collect()
    torch.cuda.empty_cache()


def _is_out_of_memory(error: BaseException) -> bool:
    # On a CPU and on MPS, torch raises a plain RuntimeError.
    said = any(words in str(error) for words in ("DefaultCPUAllocator", "out of memory"))
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or said


def has_lost_gpu(device: str) -> bool:
    """Tell whether a kernel's fault, such as an assert, has ended CUDA for this process."""
    if device.startswith("cuda") and torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize(device)
        except RuntimeError:
            return True
    return False


def pack(run: Run, placement: Placement) -> bytes:
    """Pickle a job with the user's code in it, for a process that may not see that code."""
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


def take_device(
    placement: Placement, slot: int, workers: int, note: Callable[[str], None]
) -> Placement:
    """In a worker, choose the device, and keep to this worker's share of its memory."""
    if placement.device == "cpu":
        return placement
    name = placement.device if placement.device_is_named else "auto"
    # Only a cluster leaves the device open. Otherwise the command has said why it skips a GPU.
    device = choose_device(name, note) if placement.device == "auto" else choose_device(name)
    if device == "cuda" and placement.gpu is None:
        gpus = torch.cuda.device_count()
        torch.cuda.set_device(slot % gpus)  # `cuda` then means it, so a run resumes on any worker
        workers = math.ceil(workers / gpus)
    elif placement.gpu is not None:
        try:
            torch.cuda.set_device(placement.gpu)
            torch.zeros(1, device=device)
        except RuntimeError as error:  # as in the driver's mode for one process at a time
            raise CannotTravelError(
                f"a worker cannot share the GPU: {first_line(error)}."
            ) from error
    share_gpu(workers)
    return replace(placement, device=device)
