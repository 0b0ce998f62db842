"""What a model's outputs may depend on: the earlier tokens of the same example, and no more."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import repeat

import numpy as np
import torch
from torch import Tensor

from outrange.core.errors import InputError
from outrange.core.examples import Example
from outrange.engine.checks.samples import CheckSample, changed_from, cuts, prefix, resized, size
from outrange.engine.checks.trial import Cost, Trial, needed_by
from outrange.engine.objectives.base import MAX_TOKENS
from outrange.engine.position_ids import extend
from outrange.models.base import TokenModel

# In the seconds of `Cost`: what each kind of comparison may take at the greatest length.
BUDGET = 0.1
# Seconds for a token, which about seven million parameters take.
LARGE_MODEL = 2e-4
MOST_PREFIXES, MOST_STEPS = 12, 64
# Before training, the length is not doubled once a pass has this many seconds, or values in one
# tensor. Twice the length can take four times both.
SLOW_PASS, LARGE_TENSOR = 1.0, 1 << 25
ALWAYS_REACHED = 1024
# A changed row and one left alone, each also with padding.
SMALLEST_FULL_BATCH = 4

BATCH_FIRST = (
    "Tensors are batch × time × width; torch's own layers need batch_first=True, and a layer "
    'that wants time first needs mixer_axes = "time-batch-width". '
    "A Mixer is given the examples end to end, and context.layout tells them apart."
)


def check_position_ids(trial: Trial, sample: CheckSample) -> None:
    """What a model says about reading the task's position ids must be true."""
    example = sample.example
    if example.position_ids is None or not (greatest := example.given_ids.max()):
        return
    # Not by one shift for all, which leaves the distances between them as they are.
    moved = (example.given_ids + np.arange(example.size)) % (greatest + 1)
    changed = replace(example, position_ids=moved)
    with needed_by(sample):
        if not trial.repeats(example) or trial.is_random(example):
            return  # the next check refuses it for that
        (reads,) = trial.differing(
            lambda: (trial.outputs([example]), trial.outputs([changed])), same_shapes=True
        )
    if reads != trial.model.reads_position_ids:
        raise InputError(
            f"its output {'changes' if reads else 'does not change'} with the task's position "
            f"ids, and its verdict must say so. Set reads_position_ids = {reads} on it."
        )


def check_outputs(trial: Trial, samples: Sequence[CheckSample], is_trained: bool) -> None:
    """Check samples from short to long, within a budget. Trained weights are checked on each."""
    last, *longer = samples
    whole, cost = _measure(trial, last)
    _compare(trial, last, last.example, whole, cost, BUDGET)
    for sample in longer:
        is_longest = sample is longer[-1]
        expected = cost.per_pass + cost.per_example * sample.example.length / last.example.length
        is_needed = is_trained or (is_longest and not trial.training)
        if expected > BUDGET and not is_needed:
            continue
        if isinstance(trial.model, TokenModel) and not is_trained:
            sample = _as_far_as_affordable(trial, last, cost, sample)
        whole, cost = _measure(trial, sample)
        if is_trained or cost.of(1) <= BUDGET or not isinstance(trial.model, TokenModel):
            _compare(trial, sample, last.example, whole, cost, BUDGET if is_longest else BUDGET / 4)
        else:
            _compare_once(trial, sample, whole, cost)
        last = sample


def _as_far_as_affordable(
    trial: Trial, last: CheckSample, cost: Cost, wanted: CheckSample
) -> CheckSample:
    """The wanted sample or a shortened one. Lengths on the way to it show what it would cost."""
    reached, length = last, max(last.example.length, ALWAYS_REACHED // 2)
    while wanted.example.length > ALWAYS_REACHED:
        if cost.of(1) > SLOW_PASS or cost.largest > LARGE_TENSOR:
            return reached
        if (length := 2 * length) >= wanted.example.length:
            break
        reached = replace(wanted, example=resized(wanted.example, length))
        try:
            _, cost = trial.measure(reached.example)
        except Exception:  # only a length that the study has can be held against it
            break
    return wanted


def _measure(trial: Trial, sample: CheckSample) -> tuple[Tensor, Cost]:
    with needed_by(sample):
        return trial.measure(sample.example)


def _compare(
    trial: Trial, sample: CheckSample, shorter: Example, whole: Tensor, cost: Cost, budget: float
) -> None:
    """Each kind of comparison, at least once and as often as the budget allows."""
    model, example = trial.model, sample.example
    # Dropout draws other numbers for other shapes, so a random model is compared on equal ones.
    is_random = _check_repeats(trial, sample)
    if not isinstance(model, TokenModel):
        if not trial.training:  # in which batch normalization is sound, with no future to see
            _check_alone(trial, sample, shorter, slice(len(shorter.answer)))
        return
    fitting = min(MAX_TOKENS // example.length, LARGE_TENSOR // cost.largest)
    has_room = fitting >= SMALLEST_FULL_BATCH or example.length <= ALWAYS_REACHED
    rows = _clip(budget / 2 / cost.per_example, 1, max(fitting - 3, 1))
    _check_causal(trial, sample, rows, shorter if has_room else None)
    if not (is_random or model.sees_length):
        _check_prefixes(trial, example, whole, _clip(budget / cost.of(1), 1, MOST_PREFIXES))
    if has_room and not is_random:
        _check_alone(trial, sample, shorter, shorter.label_positions.tolist())
    if trial.training or not example.is_fed_back:
        return
    if not model.sees_answer:
        _check_ignores_answer(trial, example)
    elif model.caches:
        step = cost.per_pass + 4 * cost.per_example / example.length
        steps = _clip(budget / 2 / step, 2, MOST_STEPS)
        _check_cache(trial, sample, 2 if has_room else 1, steps)


def _compare_once(trial: Trial, sample: CheckSample, whole: Tensor, cost: Cost) -> None:
    """For a costly untrained model. A prefix is cheapest, and shows a leak into it as well."""
    example = sample.example
    has_prefix = len(example.answer) > 1 and not (trial.model.sees_length or trial.training)
    if not has_prefix or cost.of(1) <= LARGE_MODEL * example.length:
        _check_causal(trial, sample, 1, None)
    if has_prefix:
        _check_prefixes(trial, example, whole, 1)


def _clip(count: float, least: int, most: int) -> int:
    return min(max(int(count), least), most)


def _check_repeats(trial: Trial, sample: CheckSample) -> bool:
    """Gives whether it is random, which it may be in training."""
    with needed_by(sample):
        repeats, is_random = trial.repeats(sample.example), trial.is_random(sample.example)
    if not repeats:
        raise InputError(
            f"it gives two outputs for one input{trial.when}, so it cannot be checked for seeing "
            "the future. Draw random numbers with torch, and keep no state from one call to the "
            "next."
        )
    if is_random and not trial.training:
        raise InputError(
            "it is random in testing mode, so its scores would not be those of its weights. Draw "
            "random numbers only if self.training: F.dropout needs training=self.training."
        )
    return is_random


def _check_alone(
    trial: Trial, sample: CheckSample, example: Example, places: slice | list[int]
) -> None:
    """Padding and the rest of the batch must not matter."""

    def both() -> tuple[Tensor, Tensor]:
        together = trial.outputs([sample.example, example])
        return trial.outputs([example])[:, places], together[1:, places]

    with needed_by(sample):
        differing = trial.differing(both)
    if any(differing):
        raise InputError(
            f"its output depends on the rest of the batch{trial.when}: an example of length "
            f"{example.length:,} gets another output beside one of length "
            f"{sample.example.length:,}. Keep examples apart, and leave out the padding."
        )


def _check_causal(trial: Trial, sample: CheckSample, rows: int, neighbor: Example | None) -> None:
    """Changes a batch of `rows` copies, each from its own place on. Nothing before that may change.

    With a shorter neighbor, a padded row is changed too, and a row at each end is left alone.
    """
    symbols = len(trial.objective.task.vocabulary)

    def cut_copies(example: Example, count: int) -> list[tuple[Example, int]]:
        first = example.prompt_end if trial.model.reads_whole_prompt else 1
        return [(example, time) for time in cuts(first, size(example) - 1)[:count]]

    batch = cut_copies(sample.example, rows)
    if neighbor:
        whole, padded = (sample.example, size(sample.example)), (neighbor, size(neighbor))
        # If no place may be cut, a whole row is changed: it must not reach the others.
        batch = [whole, *(batch or [(sample.example, 0)]), *cut_copies(neighbor, 1), padded]
    if not batch:
        return
    examples, times = zip(*batch, strict=True)
    changed = [changed_from(example, time, symbols) for example, time in batch]

    def before_the_changes() -> tuple[Tensor, Tensor]:
        one, other = trial.outputs(examples), trial.outputs(changed)
        earlier = torch.arange(one.shape[1]) < torch.tensor(times)[:, None]
        return one, other.where(earlier.to(one.device)[..., None], one)

    with needed_by(sample):
        differing = trial.differing(before_the_changes, same_shapes=True)
    if neighbor and (differing[0] or differing[-1]):
        raise InputError(
            f"it mixes examples{trial.when}: changing one changed its output for another in the "
            f"batch. {BATCH_FIRST}"
        )
    if any(differing):
        example, time = batch[differing.index(True)]
        raise InputError(
            f"it sees the future{trial.when}: of {size(example):,} tokens, changing those from "
            f"position {time:,} on changed its output before that position. "
            "Let each position use only itself and earlier ones."
        )


def _check_prefixes(trial: Trial, example: Example, whole: Tensor, count: int) -> None:
    """An example that ends sooner must get the same logits, as far as it goes."""
    first = int(example.label_positions[0]) + 1
    for tokens in list(dict.fromkeys([first, *cuts(first, size(example) - 1)]))[:count]:
        if tokens < size(example) and _prefix_differs(trial, example, whole, tokens):
            raise InputError(
                f"its output depends on the answer's length{trial.when}: the first {tokens:,} of "
                f"{size(example):,} tokens get other logits alone than with the rest, so it sees "
                "the future. Use batch.lengths, batch.weights and the size of the time axis only "
                "to leave out padding."
            )


def _prefix_differs(trial: Trial, example: Example, whole: Tensor, tokens: int) -> bool:
    short, known = prefix(example, tokens), iter([whole])
    labels = short.label_positions.tolist()

    def both() -> tuple[Tensor, Tensor]:
        # The first comparison is in the precision of the outputs that are known already.
        outputs = trial.outputs([example]) if (kept := next(known, None)) is None else kept
        return outputs[:, labels], trial.outputs([short])[:, labels]

    with suppress(Exception):  # a model may be built for just the lengths that its task has
        return any(trial.differing(both))
    return False


def _check_ignores_answer(trial: Trial, example: Example) -> None:
    """A model that says so is never decoded: its teacher-forced answer is taken for its own."""
    changed = changed_from(example, example.prompt_end, len(trial.objective.task.vocabulary))
    if any(trial.differing(lambda: (trial.outputs([example]), trial.outputs([changed])), True)):
        raise InputError(
            "it sets sees_answer = False, but its output changes with the answer's tokens. "
            "Leave sees_answer as it is."
        )


def _check_cache(trial: Trial, sample: CheckSample, rows: int, steps: int) -> None:
    """Decoding with the cache must give the logits of `forward`, for the last steps or for all."""
    model, example = trial.model, sample.example
    start = max(example.prompt_end, size(example) - steps)
    if model.extends_from_prompt:
        start, example = example.prompt_end, prefix(example, example.prompt_end + steps)
    symbols = len(trial.objective.task.vocabulary)
    examples: Sequence[Example] = [example, changed_from(example, 0, symbols)][:rows]
    batch = trial.objective.collate(examples).batch
    sizes = [start] + [1] * (size(example) - start)
    ids = repeat(None) if batch.position_ids is None else batch.position_ids.split(sizes, dim=1)

    def both() -> tuple[Tensor, Tensor]:
        with trial.running():
            cache = model.new_cache(example.length)
            parts = zip(batch.tokens.split(sizes, dim=1), ids, strict=False)
            cached = torch.stack([extend(model, t, cache, i).float().clone() for t, i in parts], 1)
        return trial.outputs(examples)[:, start - 1 :], cached

    with needed_by(sample):
        differing = trial.differing(both)
    if any(differing):
        raise InputError(
            f"its cached decoding disagrees with forward, within {size(example):,} tokens. "
            "Mend new_cache and extend, or what a layer keeps from step to step. Or set "
            "caches = False to be decoded by forward."
        )
