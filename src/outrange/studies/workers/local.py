"""Does runs on this machine: in this process, or in workers that share its cores and its GPU."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from queue import SimpleQueue

import torch

from outrange.engine.limits import CPU_BUDGET, GPU_SHARE, cores_at_hand, memory_at_hand
from outrange.runs.progress import News, Reporter, StepNews
from outrange.runs.run import Run
from outrange.runs.sizes import Sizes
from outrange.studies.patches import survey
from outrange.studies.workers.jobs import Executor, Placement, do_job, has_lost_gpu, pack
from outrange.studies.workers.process import CannotTravelError, Outcome, PatchedError, WorkerProcess

# Starting a worker takes as long as this many steps of a small model.
MIN_STEPS_TO_SHARE = 500
# A worker with torch loaded, and the largest pass of a small run: orbit, tested on long inputs.
WORKER_BYTES = 2e9
# On a GPU, a worker also loads CUDA's libraries into the host's memory.
GPU_WORKER_HOST_BYTES = 4e9
# With this much of a GPU, a pass may be as large as on a CPU.
GPU_WORKER_BYTES = CPU_BUDGET / GPU_SHARE
MAX_RUNS_AT_ONCE = 8


def do_by_default(
    runs: Sequence[Run], placement: Placement, reporter: Reporter
) -> Iterator[tuple[Run, Outcome]]:
    """Give small runs to workers, and do the others in this process."""
    left = {id(run): run for run in runs}
    for place, count, shared in worker_pools(runs, placement):
        with local_workers(count, place, reporter, stay_on=CannotTravelError) as workers:
            for run, outcome in workers(shared):
                if outcome.lacked_memory and place.gpu is not None:
                    reporter.note(f"{run.label}: it will be tried again with the GPU to itself")
                else:
                    yield left.pop(id(run)), outcome
    yield from do_here(list(left.values()), placement, reporter)


def do_here(
    runs: Sequence[Run], placement: Placement, reporter: Reporter
) -> Iterator[tuple[Run, Outcome]]:
    """Do the runs in this process, for as long as it can use the device."""
    for number, run in enumerate(runs):
        if has_lost_gpu(placement.device):
            yield from _do_apart(runs[number:], placement, reporter)
            return
        yield run, do_job(run, placement, reporter)


def _do_apart(
    runs: Sequence[Run], placement: Placement, reporter: Reporter
) -> Iterator[tuple[Run, Outcome]]:
    lost = "an earlier fault on the GPU has left this process unable to use it"
    reporter.note(f"{lost}, so the other runs go to a worker")
    slot, threads = torch.cuda.current_device(), torch.get_num_threads()
    worker = WorkerProcess(slot, threads, survey(placement.device))
    try:
        for run in runs:
            try:
                outcome = worker.do(pack(run, placement), run.label, reporter.note)
            except CannotTravelError as error:
                outcome = Outcome(death=f"{lost}, and {error} Mend that fault, and restart Python.")
            yield run, outcome
    finally:
        worker.stop()


def worker_pools(
    runs: Sequence[Run], placement: Placement
) -> Iterator[tuple[Placement, int, list[Run]]]:
    """Give the runs that gain from going at once, in sets, with their place and their workers."""
    sizes, alike = Sizes(), defaultdict[tuple[str, int], list[Run]](list)
    # The longest go first, so that no worker ends long after the others.
    for run in sorted(runs, key=_steps_left, reverse=True):
        device, train = placement.device_of(run), run.setup.train
        asked = train.runs_at_once if train and device.startswith("cuda") else 0
        alike[device, asked].append(run)
    for (device, asked), same in alike.items():
        shared = [run for run in same if asked or sizes.is_small(run.setup, device)]
        is_worth = sum(map(_steps_left, shared[1:])) >= (1 if asked else MIN_STEPS_TO_SHARE)
        if not is_worth or device == "mps" or has_lost_gpu(device):
            continue
        if device == "cpu":
            place, count = replace(placement, device=device), workers_at_hand()
        else:
            gpu = torch.cuda.current_device() if device == "cuda" else torch.device(device).index
            place, count = replace(placement, gpu=gpu), _workers_on_gpu(gpu, asked)
        if count > 1:
            yield place, min(count, len(shared)), shared


def _steps_left(run: Run) -> int:
    return run.setup.train.steps if run.setup.train and not run.folder.fit() else 0


def workers_at_hand(bytes_each: float = WORKER_BYTES) -> int:
    """Count the workers that fit in the cores and in the host's memory."""
    threads = os.environ.get("OMP_NUM_THREADS", "")  # it is how people keep to a few cores
    cores = min(cores_at_hand(), int(threads)) if threads.isdecimal() else cores_at_hand()
    return int(min(cores, memory_at_hand() // bytes_each))


def _workers_on_gpu(gpu: int, asked: int) -> int:
    if asked:
        return int(min(asked, memory_at_hand() // GPU_WORKER_HOST_BYTES))
    free, _ = torch.cuda.mem_get_info(gpu)
    fitting = int(free // GPU_WORKER_BYTES)
    return min(MAX_RUNS_AT_ONCE, fitting, workers_at_hand(GPU_WORKER_HOST_BYTES))


def share_cores(workers: int) -> tuple[int, int]:
    """Give the processes, and the threads of each. Torch's own count follows OMP_NUM_THREADS."""
    cores = cores_at_hand()
    workers = min(workers, cores)
    return workers, min(cores // workers, torch.get_num_threads())


@contextmanager
def local_workers(
    asked: int,
    placement: Placement,
    reporter: Reporter,
    stay_on: type[CannotTravelError] = PatchedError,
) -> Iterator[Executor]:
    """Start workers. After an error of the kind `stay_on`, this process does the rest."""
    with ExitStack() as stack:
        workers: Executor | None = stack.enter_context(_pool(asked, placement, reporter))

        def execute(runs: Sequence[Run]) -> Iterator[tuple[Run, Outcome]]:
            nonlocal workers
            left = {id(run): run for run in runs}
            try:
                for run, outcome in workers(runs) if workers else ():
                    yield left.pop(id(run)), outcome
            except stay_on as error:
                stack.close()
                workers = None
                reporter.note(f"the runs go on in this process, since {error}")
            yield from do_here(list(left.values()), placement, reporter)

        yield execute


@contextmanager
def _pool(asked: int, placement: Placement, reporter: Reporter) -> Iterator[Executor]:
    count, threads = share_cores(asked)
    fewer = f" (not {asked}: there are no more cores)" if count < asked else ""
    reporter.note(f"workers: {count}{fewer}; threads for each: {threads}")
    program = survey(placement.device)
    workers = [WorkerProcess(slot, threads, program, count) for slot in range(count)]
    idle: SimpleQueue[WorkerProcess] = SimpleQueue()
    for worker in workers:
        idle.put(worker)
    # News is passed on by the caller's thread, to which a logger's run or connection may be tied.
    heard: SimpleQueue[News | Future[tuple[Run, Outcome]]] = SimpleQueue()

    def hand_over(run: Run) -> tuple[Run, Outcome]:
        worker = idle.get()
        try:
            return run, worker.do(pack(run, placement), run.label, heard.put)
        finally:
            idle.put(worker)

    def execute(runs: Sequence[Run]) -> Iterator[tuple[Run, Outcome]]:
        for run in runs:
            pool.submit(hand_over, run).add_done_callback(heard.put)
        for _ in runs:
            while not isinstance(message := heard.get(), Future):
                reporter.note(message)
            yield message.result()

    with ThreadPoolExecutor(count) as pool:  # each thread only waits on one process
        try:
            yield execute
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for worker in workers:
                worker.stop()
            while not heard.empty():  # a stopped run's bar would be left standing
                if isinstance(message := heard.get(), StepNews):
                    reporter.note(message)
