"""What is compared: each case's task, model, batch and baseline, and the work of its two sides."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any, Literal, cast

import torch

from outrange.bench import baselines, recurrence, small_step
from outrange.bench.baselines import Work
from outrange.core.examples import Example
from outrange.engine.code_paths import choose_path
from outrange.engine.data import training_examples
from outrange.engine.hardware import autocast
from outrange.engine.loop import TrainingRun
from outrange.engine.objectives.base import Objective, make_objective
from outrange.engine.objectives.tokens import decode
from outrange.engine.settings import TrainSettings
from outrange.engine.steps import Notify, Stepper
from outrange.runs.setups import Component, Setup
from outrange.store.records import CodePath

Values = Mapping[str, Any]


@dataclass(frozen=True)
class Case:
    work: str
    baseline: str
    task: tuple[str, Values]
    model: tuple[str, Values]
    train: Values
    network: baselines.Network | None = None
    kind: Literal["training", "decoding"] = "training"
    baseline_precision: str | None = None
    """By default, the one that `run` chooses for ours."""
    loop: small_step.Loop | None = None
    """A baseline that has a training loop of its own, in place of a network."""

    def setup(self) -> Setup:
        return Setup(
            Component.resolve("task", *self.task, Path.cwd()),
            Component.resolve("model", *self.model, Path.cwd()),
            TrainSettings.parse(self.train),
        )


_COPER: tuple[str, Values] = ("coper", {})
_COPY = ("copy", {"train_lengths": [21, 30], "test_lengths": [[91, 100]]})
_PAPER = {
    "width": 896,
    "heads": 8,
    "ffn_width": 896,
    "dropout": 0.1,
    "final_norm": False,
    "activation": "relu",
    "position": "input-rotary",
    "embedding": "frozen-random",
}
_SMALL_OPT = {"style": "opt", "ffn_width": 128, "max_positions": 512}
_THESIS = {**_SMALL_OPT, "layers": 6, "heads": 8, "width": 512, "ffn_width": 3072, "dropout": 0.1}

_ATLAS_STEP = partial(
    Case,
    "the atlas's attention on mqar",
    task=("mqar", {"length": 32, "pairs": 8, "symbols": 32, "train_examples": "fresh"}),
    model=(
        "transformer",
        {"width": 48, "layers": 2, "heads": 3, "ffn_width": 189, "short_convolution": 4},
    ),
    train={"optimizer": "muon", "steps": 100_000, "learning_rate": 5e-3, "precision": "fp32"},
)

CASES = {
    "atlas-torch": _ATLAS_STEP("plain torch", loop=small_step.in_torch),
    "atlas-compiled": _ATLAS_STEP(
        "torch.compile", loop=partial(small_step.in_torch, compiled=True)
    ),
    "atlas-jax": _ATLAS_STEP("JAX, jitted", loop=small_step.in_jax),
    "paper": Case(
        "the periodicity paper's Transformer",
        "nn.MultiheadAttention, fp32",
        _COPER,
        ("transformer", _PAPER),
        {"steps": 703_125, "batch_size": 32, "learning_rate": 1e-5, "clip_norm": 0.0},
        baselines.PaperTransformer,
        baseline_precision="fp32",
    ),
    "thesis": Case(
        "the thesis's OPT",
        "transformers",
        _COPY,
        ("transformer", _THESIS),
        {"steps": 30_000, "batch_size": 64, "loss_on": "all"},
        baselines.Opt,
    ),
    "mamba": Case("Mamba", "mambapy", _COPER, ("mamba", {}), {"batch_size": 16}, baselines.mambapy),
    "rwkv": Case(
        "RWKV-7", "a step loop", _COPER, ("rwkv", {}), {"batch_size": 16}, baselines.SteppedRwkv
    ),
    "decoding": Case(
        "decoding, the thesis's OPT",
        "transformers' generate",
        _COPY,
        ("transformer", _THESIS),
        {"batch_size": 128},
        baselines.Opt,
        "decoding",
    ),
    "small-decoding": Case(
        "decoding, a small OPT",
        "transformers' generate",
        _COPY,
        ("transformer", _SMALL_OPT),
        {"batch_size": 128},
        baselines.Opt,
        "decoding",
    ),
}


def path_of(case: Case, device: str, notify: Notify) -> CodePath:
    setup = case.setup()
    return choose_path(setup.new_model(0), setup.task, setup.train, device, notify)


def decoded_examples(setup: Setup) -> list[Example]:
    assert setup.train is not None
    return setup.task.sample("id", setup.train.batch_size, 0)


def our_work(case: Case, path: CodePath, notify: Notify) -> Work:
    """Build our side with the code that `run` uses."""
    setup = case.setup()
    if case.kind == "training":
        return _training(setup, path, notify)
    model, examples = _objective(setup, path).model.eval(), decoded_examples(setup)

    @torch.no_grad()
    def answer() -> None:
        with autocast(path):
            decode(model, examples, torch.device(path.device))

    return answer


@cache
def their_work(name: str, path: CodePath) -> Work:
    if name in recurrence.RECURRENCE_CASES:
        return recurrence.their_work(recurrence.RECURRENCE_CASES[name], torch.device(path.device))
    case = CASES[name]
    setup = case.setup()
    assert setup.train is not None
    if case.loop:
        return case.loop(setup.new_model(0), training_examples(setup.task, 0), setup.train, path)
    assert case.network is not None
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
