"""Times both sides of each comparison in turns, so that they meet the same machine."""

import math
import multiprocessing
import os
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import islice
from statistics import fmean, median

import torch
from torch import nn

from outrange.bench import recurrence
from outrange.bench.baselines import Work
from outrange.bench.cases import CASES, Case, decoded_examples, our_work, path_of, their_work
from outrange.bench.recurrence import RECURRENCE_CASES, RecurrenceCase
from outrange.core.errors import InputError, unknown
from outrange.engine.data import training_examples
from outrange.engine.hardware import choose_device, describe_environment, running_on
from outrange.engine.steps import Notify
from outrange.runs.progress import Reporter
from outrange.store.records import CodePath

MAX_REPEATS = 100
TURN_SECONDS = 2.0
# A compiled step records a CUDA graph when it meets a size, and these steps meet nearly all.
GPU_WARMUP_STEPS = 200

MATRIX_SIDES = {"cuda": 8192}
CPU_MATRIX_SIDE = 1536


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        return cls(median(values), min(values), max(values))


@dataclass(frozen=True)
class Comparison:
    name: str
    work: str
    baseline: str
    precision: str
    threads: int
    ours: Spread
    """Examples a second, over the repeats."""
    theirs: Spread
    speedup: Spread
    matrix_rate: float
    """This machine's operations a second in large matrix products, at our precision."""
    matrix_share: float
    """The share of that rate at which we do the linear layers' work on real tokens."""


@dataclass(frozen=True)
class Benchmark:
    """What `benchmark` measured: the machine, and each comparison's speeds."""

    hardware: str
    """The name of the CPU or GPU."""
    device: str
    """The device that was timed, such as `cpu`."""
    threads: int
    """How many threads torch used."""
    versions: dict[str, str]
    """The versions of Python and of the main packages, by name."""
    comparisons: list[Comparison]
    """The speeds of outrange and of the baseline, for each comparison that ran."""
    skipped: dict[str, str]
    """Why each comparison that did not run was skipped, by its name."""


def benchmark(
    only: Sequence[str] = (), *, repeats: int = 3, device: str = "auto", progress: bool = True
) -> Benchmark:
    """Time outrange beside other code. A baseline that is not installed is skipped.

    `only` names the comparisons, and by default all are made. Each side is timed `repeats` times,
    on `device`. With `progress`, each comparison is announced on standard error.

    A baseline runs in a new process, so a script calls this under `if __name__ == "__main__"`.
    """
    cases = CASES | RECURRENCE_CASES
    for name in only:
        if name not in cases:
            raise InputError(unknown("comparison", name, cases))
    if not 1 <= repeats <= MAX_REPEATS:
        raise InputError(f"cannot repeat {repeats} times. Choose from 1 to {MAX_REPEATS}.")
    reporter = Reporter(progress)
    device = choose_device(device, reporter.note)
    comparisons, skipped = [], {}
    for name in dict.fromkeys(only or cases):
        case = cases[name]
        reporter.note(f"timing {case.work}")
        if isinstance(case, Case):
            path = path_of(case, device, reporter.note)
        else:
            path = CodePath(device=device, precision="fp32", threads=torch.get_num_threads())
        try:
            with running_on(path):
                comparisons.append(_compare(name, case, path, repeats, reporter.note))
        except InputError as error:  # its baseline is not installed
            skipped[name] = str(error)
    machine = describe_environment(path)
    return Benchmark(machine.hardware, device, path.threads, machine.versions, comparisons, skipped)


def _compare(
    name: str, case: Case | RecurrenceCase, path: CodePath, repeats: int, notify: Notify
) -> Comparison:
    device = torch.device(path.device)
    ours = our_work(case, path, notify) if isinstance(case, Case) else recurrence.our_work(device)
    spawning = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawning, _keep_to_its_cores, (path,)) as apart:

        def turn(times: int) -> tuple[float, float]:
            """Both sides take the same steps, and so the same examples."""
            theirs = apart.submit(time_theirs, name, path, times).result()
            return seconds_of(ours, times, device), theirs

        untimed = GPU_WARMUP_STEPS if path.compiled else 1
        slower = max(turn(untimed))
        compiles = path.compiled or (isinstance(case, Case) and case.loop)
        if slower < TURN_SECONDS or compiles:  # starting up may have been most of it
            slower, untimed = max(turn(1)), untimed + 1
        steps = math.ceil(TURN_SECONDS / slower)
        turns = [turn(steps) for _ in range(repeats)]
    examples, operations = work_of_a_step(case, untimed, steps * repeats)
    rate = matrix_rate(device, path.precision)
    return Comparison(
        name,
        case.work,
        case.baseline,
        path.precision,
        path.threads,
        ours=Spread.of([steps * examples / mine for mine, _ in turns]),
        theirs=Spread.of([steps * examples / other for _, other in turns]),
        speedup=Spread.of([other / mine for mine, other in turns]),
        matrix_rate=rate,
        matrix_share=operations * steps / fmean(mine for mine, _ in turns) / rate,
    )


def work_of_a_step(case: Case | RecurrenceCase, first: int, steps: int) -> tuple[int, float]:
    """Its examples and mean operations. A weight takes two a token forward, and four backward."""
    if isinstance(case, RecurrenceCase):
        return recurrence.EXAMPLES, recurrence.EXAMPLES * recurrence.OPERATIONS
    setup = case.setup()
    assert setup.train is not None
    layers = (part for part in setup.new_model(0).modules() if isinstance(part, nn.Linear))
    weights, size = sum(layer.weight.numel() for layer in layers), setup.train.batch_size
    if case.kind == "decoding":
        examples, factor = decoded_examples(setup), 2
        size = len(examples)
    else:
        stream = training_examples(setup.task, 0, first * size)
        examples, factor = list(islice(stream, steps * size)), 6
    return size, size * factor * weights * fmean(len(example.given) for example in examples)


def seconds_of(work: Work, times: int, device: torch.device) -> float:
    def now() -> float:
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        return time.perf_counter()

    started = now()
    for _ in range(times):
        work()
    return now() - started


def _keep_to_its_cores(path: CodePath) -> None:
    """JAX computes in the calling thread too, so one thread of its own would use two cores."""
    if path.device == "cpu" and path.threads == 1 and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])


def time_theirs(name: str, path: CodePath, times: int) -> float:
    """Time a baseline. In a process of its own, it meets torch and the allocator as users do."""
    torch.set_num_threads(path.threads)
    return seconds_of(their_work(name, path), times, torch.device(path.device))


def matrix_rate(device: torch.device, precision: str) -> float:
    """Operations a second in the best of eight large matrix products, by torch's best library."""
    side = MATRIX_SIDES.get(device.type, CPU_MATRIX_SIDE)
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    products: list[Work] = [lambda: matrix @ matrix]
    if device.type == "cpu" and precision == "fp32" and torch.backends.mkldnn.is_available():
        onednn = torch.ops.mkldnn._linear_pointwise  # which `@` takes only for bf16
        products.append(lambda: onednn(matrix, matrix, None, "none", [], ""))
    return 2.0 * side**3 / min(seconds_of(work, 1, device) for work in products * 8)
