"""The inputs on which the enumerator tells programs apart."""

from itertools import product

import numpy as np

from outrange.core.randomness import derive_rng
from outrange.rasp.operations import Values

LONG_LENGTHS = (30, 21, 15, 10)


class Probes:
    """Every binary string up to `length`, and `long` seeded random ones.

    A behavior is a program's outputs on all of them, end to end in one column.
    """

    def __init__(self, length: int, long: int, seed: int) -> None:
        strings = {n: list(product((0, 1), repeat=n)) for n in range(1, length + 1)}
        for number in range(long):
            n, rng = LONG_LENGTHS[number % len(LONG_LENGTHS)], derive_rng(seed, "probes", number)
            # Strings of uneven density reach the counts that fair coins almost never give.
            strings.setdefault(n, []).append(tuple(rng.random(n) < rng.random()))
        groups = [np.array(group, np.int8).T for group in strings.values()]
        self._shapes = [group.shape for group in groups]
        self._cuts = np.cumsum([group.size for group in groups])[:-1]
        self.inputs = self.join([group[..., None] for group in groups])
        rng = derive_rng(0, "behavior hash")
        self._weights = rng.integers(-(2**63), 2**63, len(self.inputs), np.int64)

    def split(self, behaviors: Values) -> list[Values]:
        """For each length, positions × probes × programs."""
        parts = np.split(behaviors, self._cuts)
        return [part.reshape(*shape, -1) for part, shape in zip(parts, self._shapes, strict=True)]

    def join(self, groups: list[Values]) -> Values:
        return np.concatenate([group.reshape(-1, group.shape[-1]) for group in groups])

    def hashes(self, behaviors: Values) -> list[int]:
        """A random linear hash mod 2**64, which is the same whatever the integer type."""
        hashes: list[int] = np.einsum("v,vp->p", self._weights, behaviors).tolist()
        return hashes
