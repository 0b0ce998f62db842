"""Runs the comparisons, and works out their figures."""

import math
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import islice
from statistics import fmean

import torch
from torch import nn

from outrange.bench import recurrence, sides
from outrange.bench.cases import CASES, Case
from outrange.bench.recurrence import RECURRENCE_CASES, RecurrenceCase
from outrange.bench.timing import Spread, matrix_rate, seconds_of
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


@dataclass(frozen=True)
class Comparison:
    name: str
    work: str
    baseline: str
    precision: str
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
    hardware: str
    device: str
    threads: int
    versions: dict[str, str]
    comparisons: list[Comparison]
    skipped: dict[str, str]
    """Why, by name."""


def benchmark(
    only: Sequence[str] = (), *, repeats: int = 3, device: str = "auto", progress: bool = True
) -> Benchmark:
    """Time outrange beside each baseline, or those named. One that is not installed is skipped.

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
            path = sides.path_of(case, device, reporter.note)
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
    ours = (
        sides.our_work(case, path, notify)
        if isinstance(case, Case)
        else recurrence.our_work(device)
    )
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:

        def turn(times: int) -> tuple[float, float]:
            """Both sides take the same steps, and so the same examples."""
            theirs = apart.submit(sides.time_theirs, name, path, times).result()
            return seconds_of(ours, times, device), theirs

        untimed = GPU_WARMUP_STEPS if path.compiled else 1
        slower = max(turn(untimed))
        if slower < TURN_SECONDS or path.compiled:  # starting up may have been most of it
            slower, untimed = max(turn(1)), untimed + 1
        steps = math.ceil(TURN_SECONDS / slower)
        turns = [turn(steps) for _ in range(repeats)]
    examples, operations = _work_of_a_step(case, untimed, steps * repeats)
    rate = matrix_rate(device, path.precision)
    return Comparison(
        name,
        case.work,
        case.baseline,
        path.precision,
        ours=Spread.of([steps * examples / mine for mine, _ in turns]),
        theirs=Spread.of([steps * examples / other for _, other in turns]),
        speedup=Spread.of([other / mine for mine, other in turns]),
        matrix_rate=rate,
        matrix_share=operations * steps / fmean(mine for mine, _ in turns) / rate,
    )


def _work_of_a_step(case: Case | RecurrenceCase, first: int, steps: int) -> tuple[int, float]:
    """Its examples and mean operations. A weight takes two a token forward, and four backward."""
    if isinstance(case, RecurrenceCase):
        return recurrence.EXAMPLES, recurrence.EXAMPLES * recurrence.OPERATIONS
    setup = case.setup()
    assert setup.train is not None
    layers = (part for part in setup.new_model(0).modules() if isinstance(part, nn.Linear))
    weights, size = sum(layer.weight.numel() for layer in layers), setup.train.batch_size
    if case.kind == "decoding":
        examples, factor = sides.decoded_examples(setup), 2
        size = len(examples)
    else:
        stream = training_examples(setup.task, 0, first * size)
        examples, factor = list(islice(stream, steps * size)), 6
    return size, size * factor * weights * fmean(len(example.given) for example in examples)
