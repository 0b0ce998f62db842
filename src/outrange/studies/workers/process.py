"""A child process that finishes jobs one at a time, and is replaced when it dies.

Runs cannot share a process, since torch's generator and thread count are global. multiprocessing
will not do: it runs the caller's script again, and a Dask worker may not use it.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from outrange.core.errors import InputError
from outrange.runs.progress import StepNews
from outrange.studies.workers.outcomes import LESS_MEMORY, Outcome

ATTEMPTS = 3
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def launch(slot: int, threads: int) -> subprocess.Popen[bytes]:
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "outrange.studies.workers.serve", str(slot), str(threads)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, **dict.fromkeys(_THREAD_VARIABLES, str(threads)), "PYTHONPATH": path},
        process_group=0,  # Ctrl-C is for the command, and its workers end with it
    )


class WorkerProcess:
    """It starts at its first job. `slot` numbers it among those that share the GPUs."""

    def __init__(self, slot: int, threads: int) -> None:
        self.slot, self.threads = slot, threads
        self.stopped = False
        self._child: subprocess.Popen[bytes] | None = None
        self._starting, self._busy = threading.Lock(), threading.Lock()

    def finish(self, packed: bytes, label: str, note: Callable[[Any], None]) -> Outcome:
        with self._busy:
            for attempt in range(1, ATTEMPTS + 1):
                with self._starting:
                    if self.stopped:
                        return Outcome(held=True)
                    child = self._child = self._child or launch(self.slot, self.threads)
                with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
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
        """From any thread. A run that is under way goes on from its checkpoint next time."""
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
        with suppress(BrokenPipeError), child:
            pass
        return child.returncode


def _converse(
    child: subprocess.Popen[bytes], packed: bytes, note: Callable[[Any], None]
) -> Outcome:
    assert child.stdin is not None
    assert child.stdout is not None
    pickle.dump(packed, child.stdin)
    child.stdin.flush()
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
    return f"was killed by {names[code]}" if code in names else f"exited with status {code}"
