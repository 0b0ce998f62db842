"""A child process that does jobs one at a time, and is replaced when it dies.

Runs cannot share a process, since torch's generator and thread count are global. multiprocessing
will not do: it runs the caller's script again, and a Dask worker may not use it.
"""

import os
import pickle
import platform
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from outrange.core.errors import InputError
from outrange.runs.progress import StepNews

if TYPE_CHECKING:  # a Dask scheduler imports this file, and needs no torch
    from outrange.studies.patches import Survey

ATTEMPTS = 3
_CREATE_NEW_PROCESS_GROUP = 0x200  # subprocess has the name only on Windows
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
LESS_MEMORY = "Lower train.batch_size, the model's size or the number of workers."


class CannotTravelError(InputError):
    """A job holds something that another process cannot get."""


class PatchedError(CannotTravelError):
    """The program has changed something in a library, and a worker lacks the change."""


@dataclass(frozen=True)
class Outcome:
    """How a job ended. Its results or its failure are in the run's folder."""

    held: bool = False
    """It was not begun, as when another process has its run."""
    death: str = ""
    """The cause, if it kept killing its worker."""
    lost_gpu: bool = False
    """Its process can no longer use the GPU, and so must take no other job."""
    lacked_memory: bool = False
    """It failed for lack of memory, which it may have when no other run is beside it."""


def launch(slot: int, threads: int, workers: int) -> subprocess.Popen[bytes]:
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    arguments = map(str, (slot, threads, workers))
    # In a group of its own it gets no Ctrl-C, which is for the command. Workers end with that.
    on_windows = platform.system() == "Windows"
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "outrange.studies.workers.serve", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, **dict.fromkeys(_THREAD_VARIABLES, str(threads)), "PYTHONPATH": path},
        process_group=None if on_windows else 0,
        creationflags=_CREATE_NEW_PROCESS_GROUP if on_windows else 0,
    )


class WorkerProcess:
    """A process that does jobs for this one. It starts at its first job.

    `slot` numbers it among the `workers` that take this machine's GPUs in turn.
    Given the program's `survey`, it raises PatchedError in place of a job if its own differs.
    """

    def __init__(
        self, slot: int, threads: int, survey: "Survey | None" = None, workers: int = 1
    ) -> None:
        self._arguments, self._survey = (slot, threads, workers), survey
        self._is_checked = False
        self.stopped = False
        self._child: subprocess.Popen[bytes] | None = None
        self._starting, self._busy = threading.Lock(), threading.Lock()

    def do(self, packed: bytes | None, label: str, note: Callable[[Any], None]) -> Outcome:
        """Have the job done, and pass on its news. Without a job, only compare the surveys."""
        with self._busy:
            for attempt in range(1, ATTEMPTS + 1):
                with self._starting:
                    if self.stopped:
                        return Outcome(held=True)
                    child = self._child = self._child or launch(*self._arguments)
                with suppress(EOFError, pickle.UnpicklingError):
                    if self._survey and not self._is_checked:
                        _converse(child, self._survey, note)
                        self._is_checked = True
                    if packed is None:
                        return Outcome()
                    if (outcome := _converse(child, packed, note)).lost_gpu:
                        self._reap()
                    return outcome
                how = _describe_end(self._reap())
                if attempt < ATTEMPTS and not self.stopped:
                    note(f"{label}: its worker {how}; trying again")
        cause = f"its worker died {ATTEMPTS} times with no progress, and the last one {how}."
        if "SIGKILL" in how:
            cause += f" That is how the system ends a process when out of memory. {LESS_MEMORY}"
        return Outcome(death=cause)

    def stop(self) -> None:
        """End the process, from any thread. Its run goes on from its checkpoint next time."""
        with self._starting:
            self.stopped = True
            if child := self._child:
                child.kill()
        with self._busy:
            if self._child:
                self._reap()

    def _reap(self) -> int:
        child, self._child = self._child, None
        assert child is not None
        # Leaving closes its input, at which it ends itself, and waits.
        with suppress(OSError), child:
            pass
        return child.returncode


def _converse(
    child: subprocess.Popen[bytes], order: "bytes | Survey", note: Callable[[Any], None]
) -> Outcome:
    assert child.stdin is not None
    assert child.stdout is not None
    try:
        pickle.dump(order, child.stdin)
        child.stdin.flush()
    except OSError as error:  # it has died: EPIPE, or on Windows EINVAL
        raise EOFError from error
    training: StepNews | None = None
    try:
        while not isinstance(message := pickle.load(child.stdout), Outcome):
            if isinstance(message, InputError):
                raise message
            training = message if isinstance(message, StepNews) else training
            note(message)
    finally:
        if training and not training.is_over:  # it died, and would leave its bar standing
            note(replace(training, is_over=True))
    return message


def _describe_end(code: int) -> str:
    names = {-number: number.name for number in signal.Signals}
    # Windows gives a crash a number that is known in hexadecimal, such as 0xc0000005.
    status = hex(code) if code > 0xFFFF else code
    return f"was killed by {names[code]}" if code in names else f"exited with status {status}"
