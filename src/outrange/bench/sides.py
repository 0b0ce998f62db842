"""The two sides of a comparison. Ours is made by the code that `run` uses."""

import tempfile
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, cast

import torch

from outrange.bench import baselines, recurrence
from outrange.bench.cases import CASES, Case
from outrange.bench.timing import Work, seconds_of
from outrange.core.examples import Example
from outrange.engine.code_paths import choose_path
from outrange.engine.data import training_examples
from outrange.engine.hardware import autocast
from outrange.engine.loop import TrainingRun
from outrange.engine.objectives.base import Objective, make_objective
from outrange.engine.objectives.decoding import decode
from outrange.engine.steps import Notify, Stepper
from outrange.runs.setups import Setup
from outrange.store.records import CodePath


def path_of(case: Case, device: str, notify: Notify) -> CodePath:
    setup = case.setup()
    return choose_path(setup.new_model(0), setup.task, setup.train, device, notify)


def decoded_examples(setup: Setup) -> list[Example]:
    assert setup.train is not None
    return setup.task.sample("id", setup.train.batch_size, 0)


def our_work(case: Case, path: CodePath, notify: Notify) -> Work:
    setup = case.setup()
    if case.kind == "training":
        return _training(setup, path, notify)
    model, examples = _objective(setup, path).model.eval(), decoded_examples(setup)

    @torch.no_grad()
    def answer() -> None:
        with autocast(path):
            decode(model, examples, torch.device(path.device))

    return answer


def time_theirs(name: str, path: CodePath, times: int) -> float:
    """For a process of its own, so that it meets torch and the allocator as its users do."""
    torch.set_num_threads(path.threads)
    return seconds_of(_their_work(name, path), times, torch.device(path.device))


@cache
def _their_work(name: str, path: CodePath) -> Work:
    if name in recurrence.RECURRENCE_CASES:
        return recurrence.their_work(recurrence.RECURRENCE_CASES[name], torch.device(path.device))
    case = CASES[name]
    setup = case.setup()
    assert setup.train is not None
    network = case.network(setup.new_model(0))
    path = path.model_copy(update={"precision": case.baseline_precision or path.precision})
    if case.kind == "decoding":
        return baselines.generating(cast(Any, network), decoded_examples(setup), path)
    return baselines.plain_loop(network, training_examples(setup.task, 0), setup.train, path)


def _objective(setup: Setup, path: CodePath) -> Objective:
    assert setup.train is not None
    return make_objective(setup.new_model(0).to(path.device), setup.task, setup.train, path)


def _training(setup: Setup, path: CodePath, notify: Notify) -> Work:
    with tempfile.TemporaryDirectory() as empty:
        run = TrainingRun(_objective(setup, path), 0, Path(empty, "none"), {}, 1, lambda _: None)
    stepper = Stepper(run.objective, run.optimizer, run.seed, notify)
    losses = (stepper.take(run.next_examples(step), step) for step in count())
    return lambda: next(losses)
