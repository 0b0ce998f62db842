"""Sends jobs to a Dask cluster."""

import logging
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from outrange.core.errors import InputError, first_line, import_extra
from outrange.core.files import write_file
from outrange.runs.progress import Reporter
from outrange.runs.run import Run
from outrange.store.folders import StudyFolder
from outrange.studies.patches import survey
from outrange.studies.workers.cluster_task import (
    STAMP,
    VERSION,
    Command,
    do_on_worker,
    read_stamp,
)
from outrange.studies.workers.jobs import Executor, Placement, pack
from outrange.studies.workers.process import (
    ATTEMPTS,
    LESS_MEMORY,
    Outcome,
    PatchedError,
    WorkerProcess,
)

CONNECT_SECONDS = 10
LAST_NOTES_SECONDS = 5


@contextmanager
def dask_workers(
    address: str, folder: Path, placement: Placement, reporter: Reporter
) -> Iterator[Executor]:
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {address}: {first_line(error)}. "
            "Start `dask scheduler`, and give the address that it prints."
        ) from error

    check_once = cache(partial(_refuse_patches, placement.device, reporter))
    heard: Counter[str] = Counter()
    starts: Counter[str] = Counter()

    def hear(event: tuple[float, dict[str, Any]]) -> None:
        key, news = event[1]["key"], event[1]["note"]
        if news is None:
            starts[key] += 1
            heard[key] = 0
        else:
            reporter.note(news)
        heard[key] += 1

    def outcome_of(future: Any) -> Outcome:
        try:
            result: tuple[Outcome, int] | InputError = future.result()
        except distributed.KilledWorker as error:
            if not starts[future.key]:  # Dask also blames the jobs that only waited there
                return Outcome(held=True)
            deaths = getattr(error, "allowed_failures", ATTEMPTS) + 1
            return Outcome(
                death=f"{deaths} Dask workers died while they had it, with no progress. "
                f"Their logs say why. If they ran out of memory: {LESS_MEMORY}"
            )
        if isinstance(result, InputError):
            raise result
        deadline = time.monotonic() + LAST_NOTES_SECONDS  # they travel apart from the result
        while heard[future.key] < result[1] and time.monotonic() < deadline:
            time.sleep(0.01)
        return result[0]

    def execute(runs: Sequence[Run]) -> Iterator[tuple[Run, Outcome]]:
        check_once()
        packed = [pack(run, placement) for run in runs]
        with _explained(address):
            if not client.nthreads():
                reporter.note(f"waiting for a Dask worker to join {address}")
            sent = {
                client.submit(do_on_worker, command, order, run.label, pure=False): run
                for run, order in zip(runs, packed, strict=True)
            }
        for future in distributed.as_completed(sent, loop=client.loop):
            with _explained(address):
                outcome = outcome_of(future)
            yield sent.pop(future), outcome

    # On losing its scheduler, the client logs tracebacks of its own closing.
    log = logging.getLogger("distributed.client")
    level = log.level
    log.setLevel(logging.CRITICAL)
    try:
        with StudyFolder(folder).locked():  # so that stamps only rise
            stamp = max(time.time_ns(), read_stamp(folder) + 1)
            write_file(folder / STAMP, str(stamp))
        command = Command(f"outrange-{uuid.uuid4().hex}", VERSION, folder, stamp)
        client.subscribe_topic(command.name, hear)
        yield execute
    finally:
        client.close()  # which cancels what is left
        log.setLevel(level)


def _refuse_patches(device: str, reporter: Reporter) -> None:
    """Ask a worker on this machine, since the cluster's may have other releases of torch."""
    worker = WorkerProcess(0, 1, survey(device))
    try:
        outcome = worker.do(None, "looking for patches", reporter.note)
    except PatchedError as error:
        raise InputError(
            f"no run goes to the cluster, since {error} Make the change within your own layer, "
            "model or task, or leave out --scheduler."
        ) from None
    finally:
        worker.stop()
    if outcome.death:
        raise InputError(f"cannot tell whether this program has patched a library: {outcome.death}")


@contextmanager
def _explained(address: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (CancelledError, OSError) as error:
        raise InputError(
            f"lost the Dask scheduler at {address}. Finished work is kept: "
            "start the cluster, and run the study again."
        ) from error
    except Exception as error:
        raise InputError(
            f"the cluster at {address} cannot run a job: {first_line(error)}. "
            f"Install outrange {VERSION} for its scheduler and for every worker."
        ) from error
