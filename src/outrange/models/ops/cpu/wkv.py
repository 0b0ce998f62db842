"""RWKV-7's recurrence, for 64 values at a time. `ops/wkv.py` has its definition.

Here the state is keys × values. No value's column depends on another's, so they fill the lanes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from outrange.models.layout import Layout
from outrange.models.ops.cpu.launching import (
    CHUNK,
    Floats,
    Spans,
    in_lanes,
    kernel,
    launch,
    room_for_checkpoints,
)
from outrange.models.ops.cpu.vectors import LANES, filled, load, store, total


def wkv(
    parts: Sequence[Tensor], layout: Layout, state: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    r, log_w, k, v, kappa, a = parts
    heads, width = r.shape[1:]
    start = torch.zeros(layout.shape[0], heads, width, width) if state is None else state.mT.clone()
    by_key = (x.float().contiguous() for x in (r, log_w.exp(), k, kappa, kappa * a))
    last = in_lanes(start)
    outputs = _Wkv.apply(layout, last, in_lanes(v), *by_key)  # type: ignore[no-untyped-call]
    return outputs[..., :width], last[..., :width].mT


class _Wkv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layout: Layout, state: Tensor, *parts: Tensor) -> Tensor:
        """It moves `state` on to each example's end."""
        found, outputs = torch.empty_like(parts[0]), torch.empty_like(parts[0])
        kept = room_for_checkpoints(state, len(outputs), any(ctx.needs_input_grad))
        launch(
            _forward, layout, len(outputs), state[0].numel(), *parts, kept, found, state, outputs
        )
        ctx.layout = layout
        ctx.save_for_backward(*parts, kept, found)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        *parts, kept, found = ctx.saved_tensors
        d_parts = list(map(torch.zeros_like, parts))
        given = *parts, kept, found, d_outputs.contiguous(), *d_parts
        launch(_backward, ctx.layout, len(found), 3 * kept[0].numel(), *given)
        return None, None, *d_parts


@kernel
def _forward(
    spans: Spans,
    v: Floats,  # tokens × heads × values
    r: Floats,  # tokens × heads × keys, like the next four
    w: Floats,
    k: Floats,
    kappa: Floats,
    erase: Floats,
    kept: Floats,  # chunks × heads × keys × values
    found: Floats,  # tokens × heads × values: what the state held under κ
    state: Floats,  # examples × heads × keys × values
    outputs: Floats,  # tokens × heads × values
) -> None:
    _, heads, keys, values = state.shape
    s = np.empty((keys, LANES), np.float32)
    for row in range(len(spans)):
        example, start, end = spans[row, 0], spans[row, 1], spans[row, 2]
        for h in range(heads):
            for c in range(0, values, LANES):
                held = filled(0)
                for j in range(keys):
                    store(s, (j, 0), load(state, (example, h, j, c)))
                    held += kappa[start, h, j] * load(s, (j, 0))
                for t in range(start, end):
                    if len(kept) and (t - start) % CHUNK == 0:
                        for j in range(keys):
                            store(kept, (t // CHUNK + example, h, j, c), load(s, (j, 0)))
                    store(found, (t, h, c), held)
                    value, old, y, held = load(v, (t, h, c)), held, filled(0), filled(0)
                    following = min(t + 1, end - 1)  # one pass over the state serves its κ too
                    for j in range(keys):
                        now = k[t, h, j] * value - erase[t, h, j] * old
                        now += w[t, h, j] * load(s, (j, 0))
                        store(s, (j, 0), now)
                        y += r[t, h, j] * now
                        held += kappa[following, h, j] * now
                    store(outputs, (t, h, c), y)
                for j in range(keys):
                    store(state, (example, h, j, c), load(s, (j, 0)))


@kernel
def _backward(
    spans: Spans,
    v: Floats,
    r: Floats,
    w: Floats,
    k: Floats,
    kappa: Floats,
    erase: Floats,
    kept: Floats,
    found: Floats,
    d_outputs: Floats,
    d_v: Floats,
    d_r: Floats,
    d_w: Floats,
    d_k: Floats,
    d_kappa: Floats,
    d_erase: Floats,
) -> None:
    _, heads, keys, values = kept.shape
    s = np.empty((CHUNK + 1, keys, LANES), np.float32)  # before each step, and after the last
    d_s = np.empty_like(s[0])
    for row in range(len(spans)):
        example, start, end = spans[row, 0], spans[row, 1], spans[row, 2]
        for h in range(heads):
            for c in range(0, values, LANES):
                for j in range(keys):
                    store(d_s, (j, 0), filled(0))
                for first in range(end - 1 - (end - 1 - start) % CHUNK, start - 1, -CHUNK):
                    count = min(CHUNK, end - first)
                    for j in range(keys):
                        store(s, (0, j, 0), load(kept, (first // CHUNK + example, h, j, c)))
                    for i in range(count):
                        t = first + i
                        value, old = load(v, (t, h, c)), load(found, (t, h, c))
                        d_y = load(d_outputs, (t, h, c))
                        for j in range(keys):
                            now = k[t, h, j] * value - erase[t, h, j] * old
                            now += w[t, h, j] * load(s, (i, j, 0))
                            store(s, (i + 1, j, 0), now)
                            d_r[t, h, j] += total(d_y * now)
                    for i in range(count - 1, -1, -1):
                        t = first + i
                        value, old = load(v, (t, h, c)), load(found, (t, h, c))
                        d_y, d_value, d_old = load(d_outputs, (t, h, c)), filled(0), filled(0)
                        for j in range(keys):
                            d_now = load(d_s, (j, 0)) + r[t, h, j] * d_y
                            store(d_s, (j, 0), d_now)
                            d_value += k[t, h, j] * d_now
                            d_old -= erase[t, h, j] * d_now
                            d_k[t, h, j] += total(d_now * value)
                            d_erase[t, h, j] -= total(d_now * old)
                        store(d_v, (t, h, c), d_value)
                        for j in range(keys):
                            d_now, before = load(d_s, (j, 0)), load(s, (i, j, 0))
                            store(d_s, (j, 0), w[t, h, j] * d_now + kappa[t, h, j] * d_old)
                            d_w[t, h, j] += total(d_now * before)
                            d_kappa[t, h, j] += total(d_old * before)
