"""Uncertainty over seeds."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from scipy.special import stdtrit


def t_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """The 95% t interval of the mean. A bootstrap would cover only about 74% at three seeds."""
    if len(values) < 2:
        return None
    half = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return fmean(values) - half, fmean(values) + half
