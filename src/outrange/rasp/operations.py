"""RASP-L's operations on many sequences at once.

Axis 0 is the position; any other axes are a batch. Each result has the narrowest integer type that
is sure to hold it, which is both the speed and the guard against wrapping.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from outrange.core.errors import InputError
from outrange.rasp.language import Semantics

Values = NDArray[Any]

_WIDTHS = [(np.iinfo(kind).max, kind) for kind in (np.int8, np.int16, np.int32, np.int64)]
_OPERATORS = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply}
_COMPARISONS: dict[str, Callable[[Any, Any], Values]] = {
    "is_equal": np.equal,
    "less_than": np.less,
}
_CONNECTIVES: dict[str, Callable[[Any, Any], Values]] = {
    "intersection": np.bitwise_and,
    "union": np.bitwise_or,
    "xunion": np.bitwise_xor,
}


class RaspOverflowError(InputError):
    """A value does not fit in 64 bits."""


def _magnitude(values: Values) -> int:
    return max(-int(values.min()), int(values.max()))


def _holding(magnitude: int) -> type[Any]:
    """Past 64 bits, Python's own integers."""
    return next((kind for limit, kind in _WIDTHS if magnitude <= limit), object)


def narrow(values: Values) -> Values:
    kind = _holding(_magnitude(values))
    try:
        return values.astype(np.int64 if kind is object else kind, copy=False)
    except OverflowError:
        raise RaspOverflowError("a value overflows 64 bits") from None


def indices(like: Values) -> Values:
    column = np.arange(len(like), dtype=_holding(len(like)))
    return np.broadcast_to(column.reshape(-1, *[1] * (like.ndim - 1)), like.shape)


def full(like: Values, constant: int) -> Values:
    return np.full(like.shape, constant, np.int8)


def combine(left: Values, right: Values, operator: str) -> Values:
    a, b = _magnitude(left), _magnitude(right)
    kind = _holding(max(a, b, a * b) if operator == "multiply" else a + b)
    result = _OPERATORS[operator](left.astype(kind, copy=False), right.astype(kind, copy=False))
    return narrow(result)


class Selector:
    """Row i selects position j where predicate(keys[j], queries[i]). No matrix is ever stored."""

    def __init__(self, keys: Values, queries: Values, predicate: str, semantics: Semantics) -> None:
        if predicate in _CONNECTIVES:
            keys, queries = keys != 0, queries != 0
        kind = np.result_type(keys, queries)
        self.keys, self.queries = keys.astype(kind, copy=False), queries.astype(kind, copy=False)
        self.holds = (_COMPARISONS | _CONNECTIVES)[predicate]
        self.causal = semantics == "causal"
        self.length = len(keys)

    @cached_property
    def width(self) -> Values:
        return self._fold(np.add, np.ones(self.keys.shape, _holding(self.length)), 0)

    def reduce(self, values: Values, reduction: str) -> Values:
        """Over the selected positions. Rows that select none are left for `with_default`."""
        if reduction == "aggr_max":
            return self._fold(np.maximum, values, values.min())
        if reduction == "aggr_min":
            return self._fold(np.minimum, values, values.max())
        total = self._fold(np.add, values.astype(_holding(_magnitude(values) * self.length)), 0)
        count = np.maximum(self.width, 1)
        return narrow(np.sign(total) * (abs(total) // count) if self.causal else total // count)

    def with_default(self, reduced: Values, reduction: str, default: int) -> Values:
        if not self.causal and reduction != "aggr_mean":
            bound = np.maximum if reduction == "aggr_max" else np.minimum
            with_unselected = bound(reduced, full(reduced, default))
            reduced = _choose(self.width < self.length, with_unselected, reduced)
        return _choose(self.width > 0, reduced, default)

    def _fold(self, join: np.ufunc, values: Values, neutral: Any) -> Values:
        result = np.zeros(self.keys.shape, values.dtype)
        low, high = int(self.queries.min()), int(self.queries.max())
        if high - low < self.length // 8:
            # Rows with equal queries select alike, so few queries take few passes.
            for query in range(low, high + 1):
                asked = np.full(self.keys.shape[1:], query, self.keys.dtype)
                kept = _choose(self.holds(self.keys, asked), values, neutral)
                if self.causal:
                    for i in range(1, self.length):  # far quicker than accumulate along axis 0
                        join(kept[i - 1 : i], kept[i : i + 1], out=kept[i : i + 1])
                else:
                    kept = join.reduce(kept, dtype=kept.dtype, keepdims=True)
                result += (self.queries == asked) * kept
            return result
        for i in range(self.length):
            seen = slice(i + 1 if self.causal else None)
            kept = _choose(self.holds(self.keys[seen], self.queries[i]), values[seen], neutral)
            result[i] = join.reduce(kept, dtype=kept.dtype)
        return result


def _choose(condition: Values, chosen: Values, other: Any) -> Values:
    """As np.where, but without its branches, which cost several times as much."""
    result: Values = (chosen ^ other) * condition
    result ^= other
    return result
