"""Random numbers with a shape: skewed, in long runs, or in a repeated pattern.

A task that draws from them gives unusual inputs by its own code. Each number is one that the
plain generator could have given, so each input is one that the task could have drawn.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Places = NDArray[np.int64]
Shape = Callable[[int, int, np.random.Generator], Places]
"""For rows × width numbers, it gives the place in its row whose number each one takes."""

# A task that draws again until it is content gets plain numbers after so many calls, and so ends.
MAX_SHAPED_CALLS = 200
# Numbers that are asked for one by one come from rows of this width.
STREAM_WIDTH = 128
NUDGE = 1e-9
LEAST_SHARE, SHORTEST_MEAN_RUN, LONGEST_PATTERN = 0.6, 4, 6


def _skewed(rows: int, width: int, rng: np.random.Generator) -> Places:
    is_taken = rng.random((rows, width)) < rng.uniform(LEAST_SHARE, 1, (rows, 1))
    return np.where(is_taken, rng.integers(width, size=(rows, 1)), np.arange(width))


def _in_runs(rows: int, width: int, rng: np.random.Generator) -> Places:
    means = SHORTEST_MEAN_RUN * max(width / SHORTEST_MEAN_RUN, 2) ** rng.random((rows, 1))
    begins = rng.random((rows, width)) < 1 / means
    return np.maximum.accumulate(begins * np.arange(width), axis=1)


def _in_patterns(rows: int, width: int, rng: np.random.Generator) -> Places:
    return np.arange(width) % rng.integers(1, LONGEST_PATTERN + 1, (rows, 1))


SHAPES: dict[str, Shape] = {
    "skewed shares": _skewed,
    "long runs": _in_runs,
    "repeated patterns": _in_patterns,
}


class ShapedGenerator(np.random.Generator):
    """A NumPy generator whose `integers`, `random` and `permuted` have a shape along their rows.

    `choice` has it too, since NumPy makes it from the first two. All else is left plain.
    """

    def __init__(self, shape: Shape, plain: np.random.Generator) -> None:
        super().__init__(plain.bit_generator)
        self._shape, self._plain, self._calls = shape, plain, 0
        self._streams: dict[object, list[Any]] = {}

    def integers(
        self, low: Any, high: Any = None, size: Any = None, *more: Any, **keys: Any
    ) -> Any:
        if np.ndim(low) or np.ndim(high):  # each place has its own range
            return self._plain.integers(low, high, size, *more, **keys)
        return self._draw(
            lambda size: self._plain.integers(low, high, size, *more, **keys),
            size,
            repr((low, high, more, keys)),
        )

    def random(self, size: Any = None, *more: Any, **keys: Any) -> Any:
        if more or keys:
            return self._plain.random(size, *more, **keys)
        return self._draw(self._plain.random, size, "random")

    def permuted(self, x: Any, *, axis: Any = None, out: Any = None) -> Any:
        rows = np.asarray(x)
        if out is not None or axis not in (-1, rows.ndim - 1):
            return self._plain.permuted(x, axis=axis, out=out)
        # Places that share a key take neighbors from `x`.
        ranks = self.random(rows.shape).argsort(kind="stable").argsort()
        return np.take_along_axis(rows, ranks, axis=-1)

    def _draw(self, plain: Callable[[Any], Any], size: Any, kind: object) -> Any:
        if size is not None and np.size(size):
            return self._shaped(plain(size))
        if not self._streams.get(kind):
            self._streams[kind] = list(self._shaped(plain(STREAM_WIDTH)))
        number = self._streams[kind].pop()
        return number if size is None else np.array(number)

    def _shaped(self, numbers: NDArray[Any]) -> NDArray[Any]:
        self._calls += 1
        if self._calls > MAX_SHAPED_CALLS or not numbers.size:
            return numbers
        rows = numbers.reshape(-1, numbers.shape[-1])
        places = self._shape(len(rows), rows.shape[1], self._plain)
        shaped = np.take_along_axis(rows, places, axis=1)
        if shaped.dtype.kind == "f":  # plain floats never tie, and a task may count on that
            shaped = shaped * (1 - NUDGE) + NUDGE * np.arange(rows.shape[1]) / rows.shape[1]
        return shaped.reshape(numbers.shape)
