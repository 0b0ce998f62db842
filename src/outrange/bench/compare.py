"""Runs the comparisons. Our side is made by the code that `run` uses."""

import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import torch
from torch import nn

from outrange.bench import baselines
from outrange.bench.cases import CASES, Case
from outrange.bench.timing import Spread, Work, matrix_rate, seconds_of
from outrange.core.errors import InputError, unknown
from outrange.engine.data import training_examples
from outrange.engine.decoding import generate
from outrange.engine.hardware import autocast, choose_device, describe_environment, running_on
from outrange.engine.loop import new_steps
from outrange.engine.objectives import Objective, make_objective
from outrange.engine.trainee import Trainee
from outrange.engine.tuning import choose_training_path
from outrange.studies.progress import Reporter
from outrange.studies.setups import Setup

SEEDS, DECODED_BATCHES, MAX_REPEATS = 16, 4, 100
TURN_SECONDS = 2.0
# A compiled step records a CUDA graph when it meets a size, and these steps meet nearly all.
COMPILED_WARMUP_STEPS = 300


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
    """Time outrange beside each baseline, or those named. One that is not installed is skipped."""
    for name in only:
        if name not in CASES:
            raise InputError(unknown("comparison", name, CASES))
    if not 1 <= repeats <= MAX_REPEATS:
        raise InputError(f"cannot repeat {repeats} times. Choose from 1 to {MAX_REPEATS}.")
    device, reporter = choose_device(device), Reporter(progress)
    comparisons, skipped = [], {}
    for name in dict.fromkeys(only or CASES):
        reporter.note(f"timing {CASES[name].work}")
        objective = _objective(CASES[name].setup(), 0, device, reporter.note)
        try:
            with running_on(objective.path):
                comparisons.append(_compare(name, objective, repeats, reporter.note))
        except InputError as error:  # its baseline is not installed
            skipped[name] = str(error)
    machine = describe_environment(objective.path)
    threads = objective.path.threads
    return Benchmark(machine.hardware, device, threads, machine.versions, comparisons, skipped)


def _objective(setup: Setup, seed: int, device: str, notify: Callable[[str], None]) -> Objective:
    assert setup.train is not None
    model = setup.new_model(seed).to(device)
    path = choose_training_path(model, setup.task, setup.train, device, notify)
    return make_objective(model, setup.task, setup.train, path)


def _compare(
    name: str, objective: Objective, repeats: int, notify: Callable[[str], None]
) -> Comparison:
    case, device = CASES[name], objective.device
    ours, theirs, examples = _contestants(case, objective, notify)
    warmup = COMPILED_WARMUP_STEPS if objective.path.compiled else 1
    for work in ours, theirs:
        seconds_of(work, warmup, device)
    # Both sides take the same steps, and so the same examples.
    _, slower = sorted(seconds_of(work, 1, device) for work in (ours, theirs))
    steps = math.ceil(TURN_SECONDS / slower)
    turns = [[seconds_of(work, steps, device) for work in (ours, theirs)] for _ in range(repeats)]
    timed = warmup + 1, warmup + 1 + steps * repeats
    operations = _operations_per_example(case, objective, *timed) * examples * steps * repeats
    rate = matrix_rate(device, objective.path.precision)
    return Comparison(
        name,
        case.work,
        case.baseline,
        objective.path.precision,
        ours=Spread.of([steps * examples / mine for mine, _ in turns]),
        theirs=Spread.of([steps * examples / other for _, other in turns]),
        speedup=Spread.of([other / mine for mine, other in turns]),
        matrix_rate=rate,
        matrix_share=operations / sum(mine for mine, _ in turns) / rate,
    )


def _contestants(
    case: Case, objective: Objective, notify: Callable[[str], None]
) -> tuple[Work, Work, int]:
    """Ours, theirs, and the examples in one call of each."""
    setup, size = case.setup(), objective.settings.batch_size
    if case.network is None:
        together, alone = (
            [_objective(setup, seed, objective.path.device, notify) for seed in range(SEEDS)]
            for _ in range(2)
        )
        each = [_training({seed: one}, notify) for seed, one in enumerate(alone)]
        ours = _training(dict(enumerate(together)), notify)
        return ours, lambda: [step() for step in each], SEEDS * size
    network = case.network(setup.new_model(0))
    precision = case.baseline_precision or objective.path.precision
    path = objective.path.model_copy(update={"precision": precision})
    if case.kind == "training":
        stream = training_examples(objective.task, 0)
        theirs = baselines.plain_loop(network, stream, objective.settings, path)
        return _training({0: objective}, notify), theirs, size
    examples = objective.task.sample("id", DECODED_BATCHES * size, 0)

    @torch.no_grad()
    def decode() -> None:
        with autocast(objective.path):
            generate(objective.model.eval(), examples, objective.device)

    theirs = baselines.generating(cast(Any, network), examples, size, path)
    return decode, theirs, len(examples)


def _training(by_seed: dict[int, Objective], notify: Callable[[str], None]) -> Work:
    with tempfile.TemporaryDirectory() as empty:
        trainees = [
            Trainee(objective, seed, Path(empty, "checkpoint"), {}, 1, lambda history: None)
            for seed, objective in by_seed.items()
        ]
    steps, numbers = new_steps(trainees, notify), count()
    return lambda: steps.take(next(numbers))


def _operations_per_example(case: Case, objective: Objective, first: int, last: int) -> float:
    """A weight costs two operations a token forward, and four more backward."""
    layers = (part for part in objective.model.modules() if isinstance(part, nn.Linear))
    weights, size = sum(layer.weight.numel() for layer in layers), objective.settings.batch_size
    if case.kind == "decoding":
        examples, factor = objective.task.sample("id", DECODED_BATCHES * size, 0), 2
    else:
        stream = training_examples(objective.task, 0, first * size)
        examples, factor = list(islice(stream, (last - first) * size)), 6
    return factor * weights * fmean(example.length - 1 for example in examples)
