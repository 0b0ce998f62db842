"""The examples that a model is checked on, and the changes that are made to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from outrange.core.examples import Example
from outrange.core.randomness import derive_rng
from outrange.tasks.base import Task
from outrange.tasks.position_ids import with_position_ids

# Fewer are drawn from a split whose examples are so long that these would take seconds.
DRAWN, FEWEST_DRAWN, DRAWN_TOKENS = 256, 4, 100_000
# A shorter example has too few places for a leak to show.
SHORT = 16


@dataclass(frozen=True)
class CheckSample:
    """An example to check on, with the split that a refusal names."""

    split: str
    example: Example


def draw(task: Task[Any], split: str) -> list[Example]:
    """A few examples, of which one is as long as any in the split."""
    longest = task.longest(split)
    count = min(DRAWN, max(FEWEST_DRAWN, DRAWN_TOKENS // longest))
    examples = with_position_ids(
        task, list(task.draw(split, count, derive_rng(0, f"checks/{split}")))
    )
    found = max(examples, key=lambda example: example.length)
    if found.length < longest and task.is_spelled:
        examples.append(resized(found, longest))
    return examples


def choose(splits: Mapping[str, Sequence[Example]]) -> list[CheckSample]:
    """From short to long: a short example, one for each doubling, and each split's longest."""
    every = [
        CheckSample(split, example) for split, examples in splits.items() for example in examples
    ]
    every.sort(key=lambda sample: sample.example.length)
    short = next((sample for sample in every if sample.example.length >= SHORT), every[-1])
    by_doubling = {size(sample.example).bit_length(): sample for sample in every}
    chosen = [s for s in by_doubling.values() if s.example.length > short.example.length]
    longest = {sample.split: sample for sample in every}
    by_length = {s.example.length: s for s in [short, *chosen, *longest.values()]}
    return [by_length[length] for length in sorted(by_length)]


def size(example: Example) -> int:
    """How many tokens the model reads."""
    return example.length - example.is_fed_back


def resized(example: Example, length: int) -> Example:
    """The same form at another length. Tokens are repeated or left out, so its labels are wrong."""
    end = example.prompt_end
    rest = example.length - end
    new_rest = max(1, round(rest * length / example.length)) if rest else 0

    def spread(old: int, new: int) -> Any:
        return np.linspace(old - 1, 0, new).round().astype(int)[::-1]

    head = spread(end, length - new_rest)
    if example.positions is None:
        answer = example.answer[spread(rest, new_rest)]
        return replace(example, prompt=example.prompt[head], answer=answer)
    places = np.concatenate([head, end + spread(rest, new_rest)])
    labeled = np.isin(places, example.positions)
    labeled[-1] |= not labeled.any()
    answer = np.resize(example.answer, labeled.sum())
    prompt, positions = example.prompt[places], np.flatnonzero(labeled)
    return replace(example, prompt=prompt, answer=answer, positions=positions, blanks=new_rest)


def prefix(example: Example, tokens: int) -> Example:
    """What is left if the model reads so many tokens. They must reach the first label."""
    kept = example.label_positions < tokens
    if example.positions is None:
        return replace(example, answer=example.answer[kept])
    return replace(
        example,
        prompt=example.prompt[:tokens],
        answer=example.answer[kept],
        positions=example.positions[kept],
        blanks=max(0, tokens - example.prompt_end),
    )


def changed_from(example: Example, time: int, symbols: int) -> Example:
    """With another token at each place from `time` on."""
    prompt, answer = example.prompt.copy(), example.answer.copy()
    for part, start in (prompt, time), (answer, max(0, time - len(prompt))):
        part[start:] = (part[start:] + 1) % symbols
    return replace(example, prompt=prompt, answer=answer if example.is_fed_back else example.answer)


def cuts(first: int, last: int) -> list[int]:
    """The places from first to last, with those first at which a leak is likeliest to show.

    A leak across the border of a chunk shows only in a cut at that border. The roundest numbers of
    the upper half are borders for the most sizes of chunk. Any other shows one within a chunk.
    """
    upper = sorted(range(last // 2 + 1, last + 1), key=lambda place: place // (place & -place))
    ordered = [*upper[:1], (first + last) // 2 | 1, last, first, *upper, *range(first, last)]
    return [place for place in dict.fromkeys(ordered) if first <= place <= last]
