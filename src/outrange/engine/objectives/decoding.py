"""Greedy decoding, with the model's cache if it has one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from outrange.core.examples import Example
from outrange.engine.objectives.base import MAX_TOKENS, plan_passes
from outrange.engine.position_ids import extend
from outrange.models.auxiliary import output_of
from outrange.models.base import TokenModel
from outrange.models.batch import TokenBatch
from outrange.models.context import Cache

# A cached step computes one token per example, so a pass can hold this many times more.
CACHED_FACTOR = 4
# Asking whether every answer has ended waits on the device.
STEPS_BETWEEN_CHECKS = 8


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
