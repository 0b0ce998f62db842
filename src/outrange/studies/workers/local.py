"""Worker processes on this machine, which share its cores."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue

import torch

from outrange.engine.limits import cores_at_hand
from outrange.runs.progress import News, Reporter, StepNews
from outrange.runs.run import Run
from outrange.studies.workers.jobs import Finisher, Placement, finish_here, pack
from outrange.studies.workers.outcomes import CannotTravelError, Outcome, PatchedError
from outrange.studies.workers.patches import survey
from outrange.studies.workers.process import WorkerProcess


def share_cores(workers: int) -> tuple[int, int]:
    """Processes, and threads for each. Torch's own count follows OMP_NUM_THREADS."""
    cores = cores_at_hand()
    workers = min(workers, cores)
    return workers, min(cores // workers, torch.get_num_threads())


@contextmanager
def local_workers(
    asked: int,
    placement: Placement,
    reporter: Reporter,
    stay_on: type[CannotTravelError] = PatchedError,
) -> Iterator[Finisher]:
    """After an error of the kind `stay_on`, the workers end, and this process does the rest."""
    with ExitStack() as stack:
        workers: Finisher | None = stack.enter_context(_pool(asked, placement, reporter))

        def finish(runs: Sequence[Run]) -> Iterator[tuple[Run, Outcome]]:
            nonlocal workers
            left = {id(run): run for run in runs}
            try:
                for run, outcome in workers(runs) if workers else ():
                    yield left.pop(id(run)), outcome
            except stay_on as error:
                stack.close()
                workers = None
                reporter.note(f"the runs go on in this process, since {error}")
            yield from finish_here(list(left.values()), placement, reporter)

        yield finish


@contextmanager
def _pool(asked: int, placement: Placement, reporter: Reporter) -> Iterator[Finisher]:
    count, threads = share_cores(asked)
    fewer = f" (not {asked}: there are no more cores)" if count < asked else ""
    reporter.note(f"workers: {count}{fewer}; threads for each: {threads}")
    program = survey(placement.device)
    workers = [WorkerProcess(slot, threads, program) for slot in range(count)]
    idle: SimpleQueue[WorkerProcess] = SimpleQueue()
    for worker in workers:
        idle.put(worker)
    # News is passed on by the caller's thread, to which a logger's run or connection may be tied.
    heard: SimpleQueue[News | Future[tuple[Run, Outcome]]] = SimpleQueue()

    def finish_one(run: Run) -> tuple[Run, Outcome]:
        worker = idle.get()
        try:
            return run, worker.finish(pack(run, placement), run.label, heard.put)
        finally:
            idle.put(worker)

    def finish(runs: Sequence[Run]) -> Iterator[tuple[Run, Outcome]]:
        for run in runs:
            pool.submit(finish_one, run).add_done_callback(heard.put)
        for _ in runs:
            while not isinstance(message := heard.get(), Future):
                reporter.note(message)
            yield message.result()

    with ThreadPoolExecutor(count) as pool:  # each thread only waits on one process
        try:
            yield finish
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for worker in workers:
                worker.stop()
            while not heard.empty():  # a stopped run's bar would be left standing
                if isinstance(message := heard.get(), StepNews):
                    reporter.note(message)
