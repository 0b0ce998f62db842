"""How a score changes with length within a split, where a mean would hide a failing long end."""

import numpy as np
from scipy.special import betainc

from outrange.verdicts.tested import Values

# Every stretch that reaches the longest length is tried, so each test is strict: one in 1,000.
_LEVEL, _Z = 0.001, 3.09
_MIN_FOR_ESTIMATE = 30


def failing_end(lengths: Values, scores: Values, needed: float) -> tuple[int, float] | None:
    """Where the longest examples start to score under `needed`, and their mean from there on.

    They fail if they are under it by more than sampling explains. They fail too if they clearly
    score less than the shorter ones, and are so many that their own mean can stand for them.
    """
    values, counts, sums = _by_length(lengths, scores)
    n, right = counts[::-1].cumsum()[::-1][1:], sums[::-1].cumsum()[::-1][1:]
    mean, rest = right / n, (sums.sum() - right) / (len(scores) - n)
    # The binomial chance of so few right answers; it errs on the safe side for part scores.
    chance = betainc(np.maximum(n - right, 1e-9), right + 1, np.clip(1 - needed, 0, 1))
    noise = np.sqrt(scores.var() * (1 / n + 1 / (len(scores) - n)))
    is_worse = (rest - mean > _Z * noise) & (n >= _MIN_FOR_ESTIMATE)
    fails = (mean < needed - 1e-9) & ((chance < _LEVEL) | is_worse)
    if not fails.any():
        return None
    start = int(np.argmax(np.where(fails, needed * n - right, -np.inf)))
    return int(values[start + 1]), float(mean[start])


def last_kept(lengths: Values, scores: Values, needed: float, least: int) -> int | None:
    """In a split that falls short: the length after which it does, if `least` examples show it."""
    values, counts, sums = _by_length(lengths, scores)
    surplus = np.cumsum(sums - (needed - 1e-9) * counts)[:-1]
    if not len(surplus):
        return None
    best = int(np.argmax(surplus))
    return int(values[best]) if surplus[best] > 0 and counts[: best + 1].sum() >= least else None


def _by_length(lengths: Values, scores: Values) -> tuple[Values, Values, Values]:
    """Each length in rising order, with its number of examples and the sum of their scores."""
    values, places = np.unique(lengths, return_inverse=True)
    return values, np.bincount(places).astype(float), np.bincount(places, scores).astype(float)
