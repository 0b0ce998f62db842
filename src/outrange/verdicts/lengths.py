"""How far a model holds: scores by length, where a mean would hide a failing long end."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import betainc

from outrange.verdicts.tested import Ladder, SplitEvidence, Values

# Every stretch that reaches the longest length is tried, so each test is strict: one in 1,000.
_LEVEL, _Z = 0.001, 3.09
_MIN_FOR_ESTIMATE = 30
POOLS_IN_A_SPLIT = 10


class Reach(NamedTuple):
    """How far upward from the training range a model keeps the skill that generalizing needs."""

    holds_to: int | None = None
    """The greatest tested length that keeps it."""
    fails_at: int | None = None
    """The next tested length, if it is not kept there."""

    @classmethod
    def between(cls, lengths: Sequence[tuple[int, bool]]) -> Self:
        """Find the reach from lengths, each with whether it kept the skill."""
        # Splits may share lengths, and one that passes does not make up for one that fails.
        fails_at = min((n for n, is_kept in lengths if not is_kept), default=None)
        return cls(max(n for n, _ in lengths if fails_at is None or n < fails_at), fails_at)


def reach_of_most(seeds: Sequence[Reach]) -> Reach:
    """Give the greatest reach that more than half of the seeds have at least."""
    return sorted(seeds, key=lambda seed: seed.holds_to or 0)[(len(seeds) - 1) // 2]


def pools_of(cells: Sequence[tuple[int, ...]]) -> list[list[int]]:
    """Cut a split's lengths into a few stretches, since each length alone has few examples."""
    lengths = [length for (length,) in cells]
    count = min(len(lengths), POOLS_IN_A_SPLIT)
    return [pool.tolist() for pool in np.array_split(lengths, count)] if count else []


def rungs_kept(
    ladder: Ladder, split: SplitEvidence, skill: float, uninformative: float
) -> Iterator[tuple[int, bool]]:
    """Give the length of each rung that can show something, and whether it keeps this skill.

    It does not if the split's own examples since the rung before clearly fall short.
    """
    before = ladder.trained
    for rung in ladder.rungs:
        needed = rung.baseline + skill * (1 - rung.baseline)
        is_kept = rung.score >= needed - 1e-9
        if split.scores is not None and split.lengths is not None:
            between = split.scores[(split.lengths > before) & (split.lengths <= rung.length)]
            is_kept &= bool(_chance_of_so_few(len(between), between.sum(), needed) >= _LEVEL)
        if rung.baseline < uninformative:
            yield rung.length, is_kept
        before = rung.length


def _chance_of_so_few(n: Values | int, right: Values | float, needed: float) -> Values:
    """Give the binomial chance of so few right answers. For part scores it errs high."""
    chance = betainc(np.maximum(n - right, 1e-9), right + 1, np.clip(1 - needed, 1e-9, 1))
    return np.asarray(chance, np.float64)


def failing_end(lengths: Values, scores: Values, needed: float) -> tuple[int, float] | None:
    """Find where the longest examples start to score under `needed`, and their mean from there.

    They fail if they are under it by more than sampling explains. They fail too if they clearly
    score less than the shorter ones, and are so many that their own mean can stand for them.
    """
    values, counts, sums = _by_length(lengths, scores)
    n, right = counts[::-1].cumsum()[::-1][1:], sums[::-1].cumsum()[::-1][1:]
    mean, rest = right / n, (sums.sum() - right) / (len(scores) - n)
    chance = _chance_of_so_few(n, right, needed)
    noise = np.sqrt(scores.var() * (1 / n + 1 / (len(scores) - n)))
    is_worse = (rest - mean > _Z * noise) & (n >= _MIN_FOR_ESTIMATE)
    fails = (mean < needed - 1e-9) & ((chance < _LEVEL) | is_worse)
    if not fails.any():
        return None
    start = int(np.argmax(np.where(fails, needed * n - right, -np.inf)))
    return int(values[start + 1]), float(mean[start])


def last_kept(lengths: Values, scores: Values, needed: float, least: int) -> int | None:
    """Find the length after which a failing split falls short, if `least` examples show it."""
    values, counts, sums = _by_length(lengths, scores)
    surplus = np.cumsum(sums - (needed - 1e-9) * counts)[:-1]
    if not len(surplus):
        return None
    best = int(np.argmax(surplus))
    return int(values[best]) if surplus[best] > 0 and counts[: best + 1].sum() >= least else None


def _by_length(lengths: Values, scores: Values) -> tuple[Values, Values, Values]:
    """List the lengths in rising order, each with its count of examples and sum of scores."""
    values, places = np.unique(lengths, return_inverse=True)
    return values, np.bincount(places).astype(float), np.bincount(places, scores).astype(float)
