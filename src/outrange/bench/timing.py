"""Times two ways of doing the same work, turn by turn, so that both meet the same machine."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import torch

Work = Callable[[], object]
"""Does the next step, or the same decoding again."""

MATRIX_SIDES = {"cuda": 8192}
CPU_MATRIX_SIDE = 1536


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        return cls(median(values), min(values), max(values))


def seconds_of(work: Work, times: int, device: torch.device) -> float:
    def now() -> float:
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        return time.perf_counter()

    started = now()
    for _ in range(times):
        work()
    return now() - started


def matrix_rate(device: torch.device, precision: str) -> float:
    """Operations a second in the best of eight large matrix products."""
    side = MATRIX_SIDES.get(device.type, CPU_MATRIX_SIDE)
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    return 2.0 * side**3 / min(seconds_of(lambda: matrix @ matrix, 1, device) for _ in range(8))
