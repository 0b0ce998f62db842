"""The ladder of round lengths on which a model's reach is measured, and each rung's examples."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from outrange.core.errors import InputError
from outrange.core.examples import Example
from outrange.core.randomness import derive_rng
from outrange.tasks.base import Task
from outrange.tasks.position_ids import with_position_ids

# A rung has two neighboring lengths, since round ones are all even, and a rule may be easier there.
LENGTHS_IN_A_RUNG = 2
LENGTHS_TRIED = 8
# A round length above this share of a split's longest would only repeat that rung.
NEARLY = 7 / 8
# How much of a split is drawn, for a task that cannot draw at a given length.
BLOCKS_SEARCHED = 4


@dataclass(frozen=True)
class Rung:
    """One length of the ladder, and a source of examples that have it or are a little shorter."""

    length: int
    draw: Callable[[int, int], list[Example]]
    """It gives up to so many examples after those that were given before: `draw(before, count)`."""


def has_ladder(task: Task[Any]) -> bool:
    """Say whether the task has lengths, and can draw new examples. One of stored rows cannot."""
    return task.length_axis is not None and task.example_source.size("id") is None


def length_of(task: Task[Any], example: Example) -> int:
    return int(example.coordinates[task.length_axis or ""])


def longest_length(task: Task[Any], split: str) -> int:
    """Give a split's greatest length. It is the same for every seed."""
    if list(task.axes) == [task.length_axis] and (cells := task.cells(split)):
        return max(length for (length,) in cells)
    return max(length_of(task, example) for example in task.example_source.block(split, 0, 0))


def round_lengths(above: int, longest: int) -> list[int]:
    """List those of 2, 3, 4, 6, 8, 12, … that lie between two lengths, and then the longer one."""
    rounds = (factor << power for power in range(longest.bit_length()) for factor in (2, 3))
    return [*(length for length in rounds if above < length <= NEARLY * longest), longest]


def rungs_of(task: Task[Any], split: str, longest: dict[str, int], seed: int) -> Iterator[Rung]:
    """Give a split's part of the ladder: from the end of the next shorter split to its own end.

    `longest` has the greatest length of `id` and of each outside split.
    """
    if (top := longest[split]) <= longest["id"]:
        return
    below = max(length for length in longest.values() if length < top)
    drawn: list[Example] | None = None
    for length in round_lengths(below, top):
        rung = _drawn_at(task, below, length, seed)
        if rung is None:
            drawn = drawn or _many(task, split, seed)
            rung = _picked_from(task, drawn, below, length)
        if rung:
            yield rung
        below = length


def longest_lengths(task: Task[Any]) -> dict[str, int]:
    """Give the greatest length of `id` and of each outside split that can be drawn."""
    found = {}
    for split in ("id", *task.outside_splits):
        with suppress(InputError):  # a study can leave such a split out of its tests
            found[split] = longest_length(task, split)
    return found


def _drawn_at(task: Task[Any], below: int, length: int, seed: int) -> Rung | None:
    """Make a rung from the task's own `draw_at_length`, if that gives anything."""
    tried = range(length, max(below, length - LENGTHS_TRIED), -1)
    possible = [n for n in tried if _draw(task, n, seed, 0, 1)][:LENGTHS_IN_A_RUNG]

    def draw(before: int, count: int) -> list[Example]:
        each = partial(_draw, task, seed=seed, before=before, count=-(-count // len(possible)))
        return list(chain.from_iterable(map(each, possible)))

    return Rung(possible[0], draw) if possible else None


def _draw(task: Task[Any], length: int, seed: int, before: int, count: int) -> list[Example]:
    rng = derive_rng(seed, f"ladder/{length}", before)
    # No split may have this length, so a user's task may refuse it in any way.
    with suppress(Exception):
        if examples := task.draw_at_length(length, count, rng):
            own = [example for example in examples if length_of(task, example) == length]
            return with_position_ids(task, own)
    return []


def _many(task: Task[Any], split: str, seed: int) -> list[Example]:
    """Draw other examples of a split than its tests, with the longest first."""
    own_seed = int(derive_rng(seed, "ladder").integers(2**31))
    blocks = (task.example_source.block(split, n, own_seed) for n in range(BLOCKS_SEARCHED))
    return sorted(chain.from_iterable(blocks), key=lambda example: -length_of(task, example))


def _picked_from(task: Task[Any], drawn: list[Example], below: int, length: int) -> Rung | None:
    """Make a rung from the longest of the `drawn` examples that do not pass its length."""
    own = [example for example in drawn if below < length_of(task, example) <= length]
    if not own:
        return None
    top = length_of(task, own[0])
    near = [example for example in own if length_of(task, example) >= NEARLY * top]
    return Rung(top, lambda before, count: near[before : before + count])
