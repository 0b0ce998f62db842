"""95% intervals of a mean, which allow for the sampling of both examples and seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any, Self

from numpy.typing import NDArray
from scipy.special import stdtrit

Interval = tuple[float, float]
SHARE: Interval = (0.0, 1.0)
DIFFERENCE_OF_SHARES: Interval = (-1.0, 1.0)
ERROR_SIZE: Interval = (0.0, math.inf)
_Z = 1.959964


@dataclass(frozen=True)
class Moments:
    """The number, mean and variance of one seed's values, of which each example has one."""

    n: int
    mean: float
    variance: float

    @classmethod
    def of(cls, values: NDArray[Any]) -> Self:
        return cls(len(values), float(values.mean()), float(values.var()))


def mean_interval(
    seeds: Sequence[Moments], limits: Interval, same_examples: bool = False
) -> Interval | None:
    """Give the interval of a mean: the span of two, within the limits that the values can have.

    Each seed draws its own examples, so the t interval over seeds covers both sources of noise.
    But a few seeds can tie by chance, and one seed has none: the interval over all their examples
    is then the wider. With one seed, it says nothing of how other seeds would train.

    Where all seeds have the `same_examples`, those count once, and the two sources of noise add up.
    """
    means = [seed.mean for seed in seeds]
    mean, over_seeds = fmean(means), t_interval(means)
    if same_examples:
        seeds = [Moments(seeds[0].n, mean, fmean(seed.variance for seed in seeds))]
    over_examples = _over_examples(seeds, limits)
    found = [each for each in (over_seeds, over_examples) if each]
    if same_examples and over_seeds and over_examples:
        below, above = (math.hypot(over_seeds[1] - mean, end - mean) for end in over_examples)
        found = [(mean - below, mean + above)]
    ends = [end for interval in found for end in interval]
    if not ends or not all(map(math.isfinite, ends)):
        return None
    return max(limits[0], min(mean, *ends)), min(limits[1], max(mean, *ends))


def t_interval(values: Sequence[float]) -> Interval | None:
    """Give Student's t interval. A bootstrap would cover only about 74% at three seeds."""
    if len(values) < 2 or not all(map(math.isfinite, values)):
        return None
    half = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return fmean(values) - half, fmean(values) + half


def _over_examples(seeds: Sequence[Moments], limits: Interval) -> Interval | None:
    parts = [(float(seed.n), seed.mean, seed.variance) for seed in seeds]
    is_bounded = all(map(math.isfinite, limits))
    if is_bounded:
        # Made-up examples at each limit keep a perfect score from having no width. For values of
        # 0 and 1 this is Agresti and Coull's interval; a difference needs half as many.
        parts += [(_Z**2 / 2 / (limits[1] - limits[0]), limit, 0.0) for limit in limits]
    if (total := sum(n for n, _, _ in parts)) < 2:
        return None
    center = sum(n * mean for n, mean, _ in parts) / total
    spread = sum(n * (var + (mean - center) * (mean - center)) for n, mean, var in parts) / total
    if is_bounded:
        half = _Z * math.sqrt(spread / total)
    else:
        half = float(stdtrit(total - 1, 0.975)) * math.sqrt(spread / (total - 1))
    return center - half, center + half
