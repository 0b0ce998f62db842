"""Operations on many rows of tokens at once."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.signedinteger[Any]]
Marks = NDArray[np.bool_]
NONE = -1


def distinct(count: int, size: int, among: int, rng: np.random.Generator) -> Integers:
    """Draw `count` rows of `size` different integers below `among`, in random order.

    Floyd's method costs nothing for the integers that are not chosen, unlike a shuffle.
    """
    rows = np.empty((count, size), np.int64)
    for place, top in enumerate(range(among - size, among)):
        drawn = rng.integers(top + 1, size=count)
        rows[:, place] = np.where((rows[:, :place] == drawn[:, None]).any(axis=1), top, drawn)
    return rng.permuted(rows, axis=1)


def first_places(rows: Integers) -> Integers:
    """Find, for each entry, the first place in its row that holds the same integer."""
    order = np.argsort(rows, axis=1, kind="stable")
    ordered = take(rows, order)
    is_first = np.diff(ordered, axis=1, prepend=ordered[:, :1] - 1) != 0
    firsts = np.empty_like(order)
    np.put_along_axis(firsts, order, take(order, latest(is_first)), axis=1)
    return firsts


def latest(marks: Marks) -> Integers:
    """Find, for each entry, the last marked place up to it, or 0."""
    return np.maximum.accumulate(marks * np.arange(marks.shape[-1]), axis=-1)


def take(rows: Integers, places: Integers) -> Integers:
    """Pick each row's entries at these places. Places past its end give its last entry."""
    return np.take_along_axis(rows, np.minimum(places, rows.shape[1] - 1), axis=1)


def commonest_so_far(values: Integers) -> Integers:
    """Find, for each entry of one row, the commonest integer up to it."""
    counts, leaders = Counter[int](), [int(values[0])]
    for value in values.tolist():
        counts[value] += 1
        leaders.append(value if counts[value] >= counts[leaders[-1]] else leaders[-1])
    return np.array(leaders[1:])
