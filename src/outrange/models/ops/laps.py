"""Heads that go round the prompt in laps, and read the next place that they visit at each step.

A head's track is all places of its first lap, then all of its second, and so on. It stops at
each with that place's chance `visits`. Past the last, it begins again with the chance `wraps`, and
otherwise reads zeros from then on.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from outrange.models.layout import Layout
from outrange.models.ops.backends import has_cpu_kernels


class Track(NamedTuple):
    visits: Tensor  # places × laps × heads, where the heads are a multiple of 16
    wraps: Tensor  # heads
    values: Tensor  # places × value width × heads


def read_in_laps(track: Track, places: Layout, steps: Layout, is_plain: bool = False) -> Tensor:
    """Give what the heads read: steps × value width × heads."""
    if is_plain or track.values.dtype == torch.float64 or not has_cpu_kernels():
        values = places.restore(track.values)
        return steps.flatten(torch.einsum("esph,epvh->esvh", _walk(track, places, steps), values))
    from outrange.models.ops.cpu.laps import fused

    return fused([part.cpu() for part in track], places, steps).to(track.values.device)


def _walk(track: Track, places: Layout, steps: Layout) -> Tensor:
    """Where each head is: examples × steps × places × heads."""
    visits = places.restore(track.visits).transpose(1, 2).flatten(1, 2)  # examples × track × heads

    def seek(entering: Tensor, leaving: Tensor) -> tuple[Tensor, Tensor]:
        """Where what leaves each place stops next, and how much runs off the end."""
        stopping = []
        for visit, left in zip(visits.unbind(1), leaving.unbind(1), strict=True):
            stopping.append(entering * visit)
            entering = entering * (1 - visit) + left
        return torch.stack(stopping, dim=1), entering

    first, _ = seek(torch.ones_like(visits[:, 0]), torch.zeros_like(visits))
    path = [first]
    for _ in range(steps.shape[1] - 1):
        onward, off = seek(torch.zeros_like(visits[:, 0]), path[-1])
        path.append(onward + (track.wraps * off)[:, None] * first)
    by_lap: Tensor = torch.stack(path, dim=1).unflatten(2, (-1, places.shape[1]))
    return by_lap.sum(2)
