"""What is compared: the task, the model's size, the batch and the baseline."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from outrange.bench import baselines
from outrange.engine.settings import TrainSettings
from outrange.runs.setups import Component, Setup

Values = Mapping[str, Any]


@dataclass(frozen=True)
class Case:
    work: str
    baseline: str
    task: tuple[str, Values]
    model: tuple[str, Values]
    train: Values
    network: baselines.Network
    kind: Literal["training", "decoding"] = "training"
    baseline_precision: str | None = None
    """By default, the one that `run` chooses for ours."""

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

CASES = {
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
