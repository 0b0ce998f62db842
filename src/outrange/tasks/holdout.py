"""Keeps the inputs of `train`, `val` and `id` apart without storing any of them.

A hash gives every possible input to one of the three. So even an endless training stream never
holds a test input, and the training data do not depend on how many tests are drawn.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

_BUCKETS = {"id": (0, 1), "val": (1, 2), "train": (2, 16)}  # sixteenths of the inputs
# A sixteenth of fewer inputs would be a skewed sample. They are shared, and the report says so.
MIN_INPUTS_TO_DIVIDE = 1000
# A share can be empty where nearly every input is likely. The report then gives the overlap.
MAX_REDRAWS = 100


def draw_held_apart(
    split: str, lengths: NDArray[np.int64], symbols: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Draw uniform strings from the split's share of all. Row i is lengths[i] symbols long."""
    strings = rng.integers(symbols, size=(len(lengths), lengths.max()))
    if split not in _BUCKETS:
        return strings
    rows = np.flatnonzero(lengths * np.log(symbols) >= np.log(MIN_INPUTS_TO_DIVIDE - 0.5))
    while len(rows):
        rows = rows[~in_share(split, strings[rows], lengths[rows])]
        strings[rows] = rng.integers(symbols, size=(len(rows), strings.shape[1]))
    return strings


def hold_apart(
    split: str,
    count: int,
    draw: Callable[[int], NDArray[np.int64]],
    log_chance: Callable[[NDArray[np.int64]], NDArray[np.float64] | float],
) -> NDArray[np.int64]:
    """Draw `count` rows from any distribution, and keep its unlikely rows to the split's share.

    A likely row is shared: given to one split, it would make up too much of that one.
    """

    def unlikely(rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        return np.broadcast_to(log_chance(rows) <= -np.log(MIN_INPUTS_TO_DIVIDE - 0.5), len(rows))

    def allowed(rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        return in_share(split, rows, np.full(len(rows), rows.shape[1]))

    strings = draw(count)
    if split not in _BUCKETS:
        return strings
    low, high = _BUCKETS[split]
    places = np.flatnonzero(unlikely(strings) & ~allowed(strings))
    for _ in range(MAX_REDRAWS):
        if not len(places):
            break
        more = draw((len(places) + 4) * 24 // (high - low))
        more = more[unlikely(more) & allowed(more)][: len(places)]
        strings[places[: len(more)]], places = more, places[len(more) :]
    return strings


def in_share(
    split: str, strings: NDArray[np.int64], lengths: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Say whether each row may be in the split. An outside split has its range to itself."""
    low, high = _BUCKETS.get(split, (0, 16))
    bucket = _bucket(strings, lengths)
    return (low <= bucket) & (bucket < high)


def _bucket(strings: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.uint64]:
    places = np.arange(strings.shape[1])
    terms = np.where(places < lengths[:, None], strings + 1, 0).astype(np.uint64)
    total = (terms * scramble(places.astype(np.uint64) + np.uint64(1))).sum(axis=1)
    return scramble(total) >> np.uint64(60)


def scramble(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Mix bits by SplitMix64's finalizer, so that each input bit reaches each output bit."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))
