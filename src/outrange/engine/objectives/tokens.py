"""How token models are trained and asked: labels at places, greedy decoding, and scratchpads."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from outrange.core.errors import InputError
from outrange.core.examples import Example, Prediction, split_tokens
from outrange.engine.objectives.base import (
    MAX_TOKENS,
    Objective,
    Pass,
    plan_passes,
    tokens_per_pass,
)
from outrange.engine.position_ids import check_fits, extend
from outrange.models.auxiliary import output_of
from outrange.models.base import Model, TokenModel
from outrange.models.batch import TokenBatch
from outrange.models.context import Cache
from outrange.models.layout import offsets_of, to_device
from outrange.tasks.base import Task

# A CPU prepares a bf16 kernel for each number of rows that it meets, so it is shown few.
CPU_BF16_ROWS = 128

# A cached step computes one token per example, so a pass can hold this many times more.
CACHED_FACTOR = 4
# Asking whether every answer has ended waits on the device.
STEPS_BETWEEN_CHECKS = 8


@dataclass(frozen=True)
class TokenPass(Pass):
    places: Tensor | None
    """Where in the layout's flat run the head runs: at the labels first. None for everywhere."""

    def at_places(self, padded: Tensor) -> Tensor:
        flat: Tensor = self.batch.layout.flatten(padded)
        return flat if self.places is None else flat.index_select(0, self.places)


class NextToken(Objective):
    """The objective of token tasks, under the cross-entropy of each label."""

    def collate(self, examples: Sequence[Example]) -> TokenPass:
        return self._collate(examples, loss_on_prompt=self.settings.loss_on == "all")

    def _collate(self, examples: Sequence[Example], loss_on_prompt: bool) -> TokenPass:
        is_cpu_bf16 = self.device.type == "cpu" and self.path.precision == "bf16"
        multiple = CPU_BF16_ROWS if is_cpu_bf16 else 1
        batch, targets = TokenBatch.collate(
            examples,
            self.device,
            pack=self.packed,
            loss_on_prompt=loss_on_prompt,
            multiple=multiple,
        )
        if self.has_kernels:
            batch = replace(batch, backend="cuda", layout=batch.layout.with_offsets(self.device))
        places = None
        if not loss_on_prompt and not (marks := mark_labels(examples, batch.layout.lengths)).all():
            count = multiple * math.ceil(marks.sum() / multiple)
            places = to_device(labels_first(marks, count), self.device)
        return TokenPass(batch, targets, batch.weights, places)

    def logits(self, one: TokenPass) -> Tensor:
        """places × vocabulary."""
        with self.precision():
            logits: Tensor = self.model.logits_at(one.batch, one.places)
        return logits.float()

    def loss_sum(self, one: Pass) -> Tensor:
        if not self.packed:
            return super().loss_sum(one)
        assert isinstance(one, TokenPass)
        losses = self.losses(self.logits(one), one.at_places(one.targets))
        return torch.dot(losses, one.at_places(one.weights))

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        flat = F.cross_entropy(outputs.flatten(0, -2), targets.flatten(), reduction="none")
        return flat.view_as(targets)

    def mean_loss(
        self, examples: Sequence[Example], predictions: Sequence[Prediction] | None = None
    ) -> float:
        losses = np.array([one.loss for one in predictions or ()], float)
        # A prediction's loss is NaN too where only its decoding overflowed.
        if not predictions or self.settings.loss_on == "all" or not np.isfinite(losses).all():
            return super().mean_loss(examples)
        by_token = self.settings.loss_average == "tokens"
        weights = [len(example.answer) if by_token else 1 for example in examples]
        return float(np.average(losses, weights=weights))

    def predict_pass(self, examples: Sequence[Example]) -> list[Prediction]:
        one = self._collate(examples, loss_on_prompt=False)
        logits, vocabulary = self.logits(one), self.task.vocabulary
        ends = np.cumsum([len(example.answer) for example in examples])

        def by_example(flat: Tensor) -> list[NDArray[np.generic]]:
            return np.split(flat.cpu().numpy(), ends)[:-1]

        losses = by_example(self.losses(logits, one.at_places(one.targets)))
        forced = map(self.task.spell, by_example(logits.argmax(-1)))
        unended: Sequence[str | None] = [None] * len(examples)
        if vocabulary.end is not None:
            is_end = torch.arange(logits.shape[-1], device=logits.device) == vocabulary.end
            others = by_example(logits.masked_fill(is_end, -torch.inf).argmax(-1))
            unended = [self.task.spell(tokens) for tokens in others]
        predictions = []
        for example, text, loss, other in zip(examples, forced, losses, unended, strict=True):
            answer = vocabulary.up_to_end(text) if example.blanks else text
            generated = None if example.is_fed_back else answer
            predictions.append(Prediction(text, generated, float(loss.mean()), other))
        return predictions

    def predict(self, examples: Sequence[Example], generated: bool) -> list[Prediction]:
        """An answer after a scratchpad is always generated, and nothing teacher-forced is kept."""
        predictions, vocabulary = super().predict(examples, generated), self.task.vocabulary
        rows = [r for r, e in enumerate(examples) if e.scratchpad or (generated and e.is_fed_back)]
        # Where every forced step is right, greedy decoding would take the very same steps.
        between = vocabulary.separator
        wrong = [row for row in rows if predictions[row].forced != examples[row].written(between)]
        wrong = wrong if self.model.sees_answer else []
        asked = [self._room.around(e) if e.scratchpad else e for e in (examples[r] for r in wrong)]
        limit = tokens_per_pass(len(vocabulary))
        with self.precision():
            found = decode(self.model, asked, self.device, vocabulary.end, limit)
        decoded = dict(zip(wrong, found, strict=True))
        for row in rows:
            text, loss = predictions[row].forced, predictions[row].loss
            if answer := decoded.get(row):
                text, loss = self.task.spell(answer.tokens), loss if answer.is_finite else math.nan
            text = vocabulary.up_to_end(text)
            if examples[row].scratchpad:
                predictions[row] = _final_answer(self.task, examples[row], text, loss)
            else:
                predictions[row] = replace(predictions[row], generated=text, loss=loss)
        return predictions

    @cached_property
    def _room(self) -> "Room":
        return Room(self.model, self.task)


def mark_labels(examples: Sequence[Example], spans: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Which tokens have a label, in a flat run that gives each example its span."""
    starts = offsets_of(spans)
    marks = np.zeros(starts[-1], bool)
    counts = [len(example.answer) for example in examples]
    positions = np.concatenate([example.label_positions for example in examples])
    marks[starts[:-1].repeat(counts) + positions] = True
    return marks


def labels_first(marks: NDArray[np.bool_], count: int) -> NDArray[np.int64]:
    """List `count` places: the labels in order, and then places that have no loss."""
    return np.argsort(~marks, kind="stable")[:count]


class Decoded(NamedTuple):
    tokens: NDArray[np.int64]
    """As many as the target has. What follows an end token means nothing."""
    is_finite: bool
    """False if a token was chosen from logits that had overflowed."""


def decode(
    model: TokenModel[Any],
    examples: Sequence[Example],
    device: torch.device,
    end: int | None = None,
    max_tokens: int = MAX_TOKENS,
) -> list[Decoded]:
    """Each example's greedy answer, fed back. Of the true answer, only the length is used."""
    alike = defaultdict(list)
    for row, example in enumerate(examples):
        alike[len(example.prompt) if model.extends_from_prompt else 0].append(row)
    answers: dict[int, Decoded] = {}
    limit = CACHED_FACTOR * max_tokens if model.caches else max_tokens
    for rows in alike.values():
        blanked = [replace(examples[row], answer=0 * examples[row].answer) for row in rows]
        for places in plan_passes(blanked, False, limit):
            decoded = _decode_pass(model, [blanked[place] for place in places], device, end)
            answers.update(zip([rows[place] for place in places], decoded, strict=True))
    return [answers[row] for row in range(len(examples))]


def _decode_pass(
    model: TokenModel[Any], examples: Sequence[Example], device: torch.device, end: int | None
) -> list[Decoded]:
    """All examples step together; one that is still in its prompt keeps the prompt's token.

    They come longest first, so those that have reached their length fall off the end.
    """
    batch, _ = TokenBatch.collate(examples, device)
    tokens = torch.nn.functional.pad(batch.tokens, (0, 1))
    cache = model.new_cache(tokens.shape[1]) if model.caches else None
    fed, done = 0, torch.zeros_like(batch.lengths, dtype=torch.bool)
    greatest = torch.zeros(tokens.shape, device=device)  # each step's greatest logit
    lengths = np.array([example.length for example in examples])
    for time in range(min(len(example.prompt) for example in examples), tokens.shape[1]):
        live = len(examples)
        if isinstance(cache, Cache):
            live = int((lengths > time).sum())
            cache.keep_first(live)
        if model.caches:
            ids = None if batch.position_ids is None else batch.position_ids[:live, fed:time]
            logits, fed = extend(model, tokens[:live, fed:time], cache, ids), time
        else:
            logits = output_of(model(replace(batch, tokens=tokens[:, :-1])))[:, time - 1]
        answering = time >= batch.answer_starts
        greatest[:live, time], best = logits.max(-1)
        tokens[:live, time] = torch.where(answering[:live], best, tokens[:live, time])
        if end is not None:
            done |= (answering & (tokens[:, time] == end)) | (time >= batch.lengths)
            if time % STEPS_BETWEEN_CHECKS == 0 and done.all():
                break
    # The other logits need not be finite: a model may rule a token out with -inf.
    rows = zip(examples, tokens.cpu().numpy(), greatest.isfinite().cpu().numpy(), strict=True)
    answers = []
    for example, row, finite in rows:
        span = slice(len(example.prompt), example.length)
        ends = np.flatnonzero(row[span] == end)
        meant = finite[span][: ends[0] + 1] if len(ends) else finite[span]
        answers.append(Decoded(row[span], bool(meant.all())))
    return answers


class Room:
    """Lets a model write to the length of its split's longest example: its steps may be longer."""

    def __init__(self, model: Model[Any], task: Task[Any]) -> None:
        self.model, self.task, self._longest = model, task, cache(task.longest)

    def around(self, example: Example) -> Example:
        if split := self.task.split_of(example):
            spare = max(self._longest(split) - example.length, 0)
            longer = replace(example, answer=np.pad(example.answer, (0, spare)))
            with suppress(InputError):  # a split that was not tested may be past the model's reach
                check_fits(self.model, self.task, [longer])
                return longer
        return example


def scratchpad_notes(task: Task[Any]) -> dict[str, str]:
    note = "It was shown scratchpads, and is scored on the answer that follows its own steps."
    return {"scratchpad": note} if task.vocabulary.scratchpad_mark else {}


def _final_answer(
    task: Task[Any], example: Example, written: str, loss: float | None
) -> Prediction:
    """Find the answer after the model's own scratchpad. Without the mark, it has given none."""
    vocabulary = task.vocabulary
    scratchpad, answer = vocabulary.split_scratchpad(written) or (written, "")
    size = len(example.answer) - example.scratchpad_size
    answer = vocabulary.separator.join(split_tokens(answer, vocabulary.separator)[:size])
    return Prediction(answer, answer, loss, scratchpad=scratchpad)
