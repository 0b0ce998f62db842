"""An objective owns batching, the loss and prediction, so that the loop knows none of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from outrange.core.examples import Example, Prediction
from outrange.engine import limits
from outrange.engine.hardware import autocast, has_kernels
from outrange.engine.layer_state import users_parts
from outrange.engine.settings import TrainSettings
from outrange.models.auxiliary import output_of
from outrange.models.base import Model, count_parameters
from outrange.models.batch import NumberBatch
from outrange.models.layout import to_device
from outrange.models.ops.backends import cpu_kernels
from outrange.models.precision import guard_precision
from outrange.store.records import CodePath
from outrange.tasks.base import Task
from outrange.usercode import load_reference

MAX_TOKENS = 16_384
MAX_LOGITS = 2**25  # 128 MiB in fp32, of which a pass holds a few copies
# A model that cannot skip padding starts a new pass where examples fall under half the length.
MIN_SHARE_OF_LONGEST = 0.5

BYTES_PER_LOGIT = 8  # the logit and its log-probability, in fp32


def tokens_per_pass(symbols: int) -> int:
    """How many tokens a pass may hold, if each gets a logit for so many symbols."""
    return min(MAX_TOKENS, MAX_LOGITS // max(symbols, 1))


def plan_passes(
    examples: Sequence[Example], packed: bool, max_tokens: int = MAX_TOKENS
) -> list[list[int]]:
    """Split the examples' numbers into passes that fit and hold little padding, longest first."""
    lengths = [example.length for example in examples]
    passes: list[list[int]] = []
    tokens = longest = 0
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        tokens += lengths[row] if packed else longest
        too_short = not packed and lengths[row] < MIN_SHARE_OF_LONGEST * longest
        if not passes or too_short or tokens > max_tokens:
            passes.append([])
            tokens = longest = lengths[row]
        passes[-1].append(row)
    return passes


@dataclass(frozen=True)
class Pass:
    """One forward pass: what the model sees, and what it does not."""

    batch: Any
    targets: Tensor  # examples × time
    weights: Tensor  # examples × time


class Objective(ABC):
    """Turns a task's examples into passes of a model, and its outputs into losses and answers."""

    def __init__(
        self, model: Model[Any], task: Task[Any], settings: TrainSettings, path: CodePath
    ) -> None:
        self.model: Any = model
        self.task = task
        self.settings = settings
        self.path = path
        self.device = torch.device(path.device)
        self.packed: bool = path.tuned and getattr(model, "packs", False)
        self.has_kernels = self.packed and has_kernels(path)
        self.has_auxiliary_loss = False
        """Whether the model has given one in a training step."""

    @cached_property
    def has_users_parts(self) -> bool:
        return bool(users_parts(self.model))

    @cached_property
    def token_limit(self) -> int:
        """How many tokens fit in a training pass."""
        limit = int(limits.budget(self.device) / self._bytes_per_token())
        return limit if self.device.type == "cuda" else min(limit, MAX_TOKENS)

    def _bytes_per_token(self) -> float:
        """For a large model, from what one more long example adds to a pass."""
        if count_parameters(self.model) < limits.SMALL_MODEL:
            return max(limits.SMALL_MODEL_BYTES, BYTES_PER_LOGIT * len(self.task.vocabulary))
        examples = self.task.example_source.trial_examples(64)
        longest = max(examples, key=lambda example: example.length)
        once, twice = (
            limits.bytes_kept(self.model, partial(self.loss_sum, one), self.device)
            for one in map(self.collate, ([longest], [longest] * 2))
        )
        return max(twice - once, 1) / longest.length

    @abstractmethod
    def collate(self, examples: Sequence[Example]) -> Pass: ...

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The loss at each place, examples × time."""

    @abstractmethod
    def predict_pass(self, examples: Sequence[Example]) -> Sequence[Prediction]:
        """The answers to examples that fit in one pass, each with its mean loss."""

    @contextmanager
    def precision(self) -> Iterator[None]:
        """Every call of the model is made inside it."""
        with (
            autocast(self.path),
            guard_precision(self.model, self.device.type),
            cpu_kernels(self.path.tuned),
        ):
            yield

    def outputs(self, batch: Any) -> Tensor:
        with self.precision():
            outputs: Tensor = output_of(self.model(batch))
        return outputs.float()

    def seed_noise(self, seed: int) -> None:
        """Seed dropout and other noise. Seeded at every step, they have no state to save."""
        # torch.manual_seed goes through every kind of device, which takes longer than a small step.
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):
                torch.cuda.manual_seed(seed)
        elif self.device.type == "mps":
            torch.mps.manual_seed(seed)

    def plan(self, examples: Sequence[Example]) -> list[list[int]]:
        """The examples' numbers in each pass of a training step."""
        return plan_passes(examples, self.packed, self.token_limit)

    def passes(self, examples: Sequence[Example]) -> list[Pass]:
        passes = [self.collate([examples[row] for row in rows]) for rows in self.plan(examples)]
        if self.settings.loss_average == "tokens":
            return passes
        return [replace(one, weights=F.normalize(one.weights, p=1)) for one in passes]

    def loss_sum(self, one: Pass) -> Tensor:
        return (self.losses(self.outputs(one.batch), one.targets) * one.weights).sum()

    def mean_loss(
        self, examples: Sequence[Example], predictions: Sequence[Prediction] | None = None
    ) -> float:
        """Give the loss that training would see. It may be read off the examples' predictions."""
        passes = self.passes(examples)
        total = sum(self.loss_sum(one).item() for one in passes)
        return total / sum(one.weights.sum().item() for one in passes)

    def predict(self, examples: Sequence[Example], generated: bool) -> list[Prediction]:
        """With `generated`, a model whose answer is fed back also answers from its own tokens."""
        found: dict[int, Prediction] = {}
        for rows in plan_passes(examples, self.packed, tokens_per_pass(len(self.task.vocabulary))):
            found |= zip(rows, self.predict_pass([examples[row] for row in rows]), strict=True)
        return [found[row] for row in range(len(examples))]


class Regression(Objective):
    """The objective of tasks whose answers are numbers, under the squared error."""

    def collate(self, examples: Sequence[Example]) -> Pass:
        targets = self._pad([example.answer for example in examples])
        lengths = to_device(np.array([len(example.prompt) for example in examples]), self.device)
        values = self._pad([example.prompt for example in examples])
        weights = self._pad([np.ones(len(example.answer)) for example in examples])
        return Pass(NumberBatch(values, lengths, targets.shape[1]), targets, weights)

    def _pad(self, rows: list[Any]) -> Tensor:
        padded = pad_sequence([torch.tensor(row, dtype=torch.float32) for row in rows], True)
        return to_device(padded.numpy(), self.device)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square()

    def predict_pass(self, examples: Sequence[Example]) -> list[Prediction]:
        one = self.collate(examples)
        outputs = self.outputs(one.batch)
        estimates, losses = outputs.cpu().numpy(), self.losses(outputs, one.targets).cpu().numpy()
        sizes = [len(example.answer) for example in examples]
        return [
            Prediction(self.task.spell(estimate[:size]), loss=float(loss[:size].mean()))
            for estimate, loss, size in zip(estimates, losses, sizes, strict=True)
        ]


# Named and not imported, since an objective in a file of its own imports this one.
OBJECTIVES = {
    "next-token": "outrange.engine.objectives.tokens:NextToken",
    "regression": "outrange.engine.objectives.base:Regression",
    "forecast": "outrange.engine.objectives.forecasting:Forecasting",
}


def make_objective(
    model: Model[Any], task: Task[Any], settings: TrainSettings, path: CodePath
) -> Objective:
    kind: type[Objective] = load_reference(OBJECTIVES[task.objective])
    return kind(model, task, settings, path)
