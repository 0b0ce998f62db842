"""Goes through the lengths of a study, and makes as many comparisons as a budget allows."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from outrange.core.errors import InputError
from outrange.core.examples import Example
from outrange.engine.checks import tokens
from outrange.engine.checks.cost import Cost
from outrange.engine.checks.samples import Sample, resized
from outrange.engine.checks.trial import Trial, needed_by
from outrange.engine.objectives.base import MAX_TOKENS
from outrange.models.base import TokenModel

# In the seconds of cost.py: what each kind of comparison may take at the greatest length.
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


def check_outputs(trial: Trial, samples: Sequence[Sample], is_trained: bool) -> None:
    """Samples come from short to long. Trained weights are checked on each, at any cost."""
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


def _compare(
    trial: Trial, sample: Sample, shorter: Example, whole: Tensor, cost: Cost, budget: float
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
    tokens.check_causal(trial, sample, rows, shorter if has_room else None)
    if not (is_random or model.sees_length):
        tokens.check_prefixes(trial, example, whole, _clip(budget / cost.of(1), 1, MOST_PREFIXES))
    if has_room and not is_random:
        _check_alone(trial, sample, shorter, shorter.label_positions.tolist())
    if trial.training or not example.is_fed_back:
        return
    if not model.sees_answer:
        tokens.check_ignores_answer(trial, example)
    elif model.caches:
        step = cost.per_pass + 4 * cost.per_example / example.length
        steps = _clip(budget / 2 / step, 2, MOST_STEPS)
        tokens.check_cache(trial, sample, 2 if has_room else 1, steps)


def _compare_once(trial: Trial, sample: Sample, whole: Tensor, cost: Cost) -> None:
    """For a costly untrained model. A prefix is cheapest, and shows a leak into it as well."""
    example = sample.example
    has_prefix = len(example.answer) > 1 and not (trial.model.sees_length or trial.training)
    if not has_prefix or cost.of(1) <= LARGE_MODEL * example.length:
        tokens.check_causal(trial, sample, 1, None)
    if has_prefix:
        tokens.check_prefixes(trial, example, whole, 1)


def _check_repeats(trial: Trial, sample: Sample) -> bool:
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


def _check_alone(trial: Trial, sample: Sample, example: Example, places: slice | list[int]) -> None:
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


def _as_far_as_affordable(trial: Trial, last: Sample, cost: Cost, wanted: Sample) -> Sample:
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


def _measure(trial: Trial, sample: Sample) -> tuple[Tensor, Cost]:
    with needed_by(sample):
        return trial.measure(sample.example)


def _clip(count: float, least: int, most: int) -> int:
    return min(max(int(count), least), most)
