"""What a Dask worker does with a job: each of its threads hands it to a process of its own.

The scheduler imports this too, so it imports no torch.
"""

import itertools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from outrange.core.errors import InputError, import_extra
from outrange.runs.progress import News, StepLog, StepNews
from outrange.studies.workers.process import Outcome, WorkerProcess

VERSION = version("outrange")
STAMP = ".stamp"
IDLE_SECONDS = 15
SECONDS_BETWEEN_LOOKS = 0.3


@dataclass(frozen=True)
class Command:
    """The `outrange run` that a job comes from."""

    name: str
    version: str
    folder: Path
    stamp: int
    """It wrote this to the folder. A copy of the folder, at the same path, has an older one."""


def read_stamp(folder: Path) -> int:
    try:
        return int((folder / STAMP).read_text())
    except (OSError, ValueError):
        return 0


def do_on_worker(command: Command, packed: bytes, label: str) -> tuple[Outcome, int] | InputError:
    """Do a job, and count its notes. Bad input is returned, so that no traceback is logged."""
    worker = import_extra("distributed", "dask").get_worker()
    key = worker.get_current_task()

    def is_cancelled() -> bool:
        task = worker.state.tasks.get(key)
        return task is None or task.state == "cancelled"

    notes = 0

    def note(news: object) -> None:
        nonlocal notes
        notes += 1
        worker.log_event(command.name, {"key": key, "note": news})

    log = StepLog(note)  # news of every step would flood the scheduler

    def relay(news: News) -> None:
        return log(news) if isinstance(news, StepNews) else note(news)

    try:
        _check(command)
        note(None)  # it has begun
        with (
            _SLOT.process_for(command, worker.state.nthreads) as process,
            _stopping(process, is_cancelled),
        ):
            return process.do(packed, label, relay), notes
    except InputError as error:
        return InputError(f"the Dask worker at {worker.address}: {error}")


def _check(command: Command) -> None:
    if command.version != VERSION:
        raise InputError(f"it has outrange {VERSION}. Install {command.version} there.")
    if read_stamp(command.folder) < command.stamp:
        raise InputError(
            f"it cannot see {command.folder}. Give --out a folder on storage that this machine "
            "and every worker share, under the same path."
        )


class _Slot(threading.local):
    """One thread's process. It serves one command, so an edited module is never stale."""

    _numbers = itertools.count()

    def __init__(self) -> None:
        self.number: int | None = None
        self.kept: tuple[Command, WorkerProcess, threading.Timer] | None = None

    @contextmanager
    def process_for(self, command: Command, workers: int) -> Iterator[WorkerProcess]:
        if self.number is None:
            self.number = next(self._numbers)
        # Dask counts one core for each of its threads.
        threads = os.environ.get("OMP_NUM_THREADS", "")
        count = max(1, int(threads)) if threads.isdecimal() else 1
        process = WorkerProcess(self.number, count, workers=workers)
        if self.kept:
            served, before, timer = self.kept
            timer.cancel()
            timer.join()
            if served == command and not before.stopped:
                process = before
            else:
                before.stop()
        try:
            yield process
        finally:
            timer = threading.Timer(IDLE_SECONDS, process.stop)  # to give its memory back
            timer.daemon = True
            timer.start()
            self.kept = command, process, timer


_SLOT = _Slot()


@contextmanager
def _stopping(process: WorkerProcess, is_cancelled: Callable[[], bool]) -> Iterator[None]:
    """Dask cancels a task when its command ends, but lets the task's thread run on."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(SECONDS_BETWEEN_LOOKS):
            if is_cancelled():
                process.stop()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
