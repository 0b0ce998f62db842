"""The recurrences of the linear layers and of RWKV-7, a write at a time.

`ops/chunked.py` and `ops/wkv.py` have their definitions. With S as values × keys, both are

S ← S diag(w) + new keyᵀ − found eraseᵀ        found = S find        y = S q

The delta rule has find = w ⊙ k, new = v − found and key = β k, and erases nothing more. S lies in
tiles of 16 × 16. No value's row depends on another's, so each row of tiles is run by itself.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from outrange.models.layout import Layout
from outrange.models.ops.chunked import CHUNKED, MIN_EXPONENT, Result, Steps
from outrange.models.ops.cpu.launching import (
    CHUNK,
    Floats,
    Spans,
    add_to,
    aligned,
    empty,
    from_tiles,
    helper,
    in_tiles,
    launch,
    needs_gradient,
    room_for_checkpoints,
    strided_kernel,
    zeros_in_lanes,
)
from outrange.models.ops.cpu.stages import Computed, run
from outrange.models.ops.cpu.vectors import (
    LOG2_E,
    TILE,
    across,
    column_sums,
    down,
    exp2,
    filled_tile,
    if_less,
    load_tile,
    load_within,
    row_sums,
    store,
    store_within,
    total,
)
from outrange.models.ops.cpu.vectors import SHORT_LANES as LANES
from outrange.models.ops.cpu.vectors import filled_short as filled
from outrange.models.ops.cpu.vectors import load_short as load
from outrange.models.ops.wkv import WKV

# Adding this and taking it away zeroes a gradient before it decays into slow, denormal numbers.
NEGLIGIBLE = 1e-20
# A larger state does not stay in the nearest cache, and chunks in matrix products are faster.
MAX_STATE = 64 * 128
_NO_STATE = np.empty((0, 0, 0, 0, 0), np.float32)


def recur(steps: Steps, layout: Layout, state: Tensor | None) -> Result:
    q, k, v, log_decay, beta = steps
    heads, values = v.shape[2:]
    if k.shape[-1] * values > MAX_STATE or (state is not None and needs_gradient(state, *steps)):
        return CHUNKED.portable(steps, layout, state)
    if q.shape[1] < heads:
        q, k = q.expand(-1, heads, -1), k.expand(-1, -1, heads, -1)
    outputs, last = _from(None if state is None else state.mT, layout, q, k, v, log_decay, beta)
    return outputs, None if last is None else last.mT


def wkv(parts: Sequence[Tensor], layout: Layout, state: Tensor | None) -> Result:
    if state is not None and needs_gradient(state, *parts):
        return WKV.portable(parts, layout, state)
    r, log_w, k, v, kappa, a = parts
    if state is None:  # decoding goes on from the last state
        state = torch.zeros(layout.shape[0], *r.shape[1:], r.shape[2])
    return _from(state, layout, r, k[:, None], v[:, None], log_w, None, kappa, kappa * a)


def _from(state: Tensor | None, layout: Layout, q: Tensor, *parts: Tensor | None) -> Result:
    """Run on from a state of examples × heads × values × keys, or from zeros."""
    tiles = _NO_STATE if state is None else in_tiles(state).numpy()
    given = (None if x is None else x.float() for x in parts)
    outputs = run(q.float(), [(_recurrence, (layout, tiles, needs_gradient(q, *parts), *given))])
    return outputs, None if state is None else from_tiles(tiles, state.shape)


def _recurrence(
    q: Floats,  # tokens × heads × keys
    layout: Layout,
    state: Floats,  # examples × heads × tiles × tiles × TILE, or empty. It is moved on.
    learns: bool,
    k: Floats,  # tokens × writes × heads × keys
    v: Floats,  # tokens × writes × heads × values
    log_decay: Floats | None,  # like q, or with one key for all
    beta: Floats | None,  # tokens × writes × heads × 1
    find: Floats | None = None,  # like q, as is the next
    erase: Floats | None = None,
) -> Computed:
    (tokens, writes, heads, values), keys = v.shape, q.shape[2]
    rows, columns = -(-values // LANES), -(-keys // LANES)
    shapes = q.shape[:2], k.shape[:3], *(x.shape[:2] for x in (log_decay, find) if x is not None)
    if k.shape[3] != keys or not set(shapes) <= {(tokens, heads), v.shape[:3]}:
        raise ValueError("the parts of a recurrence differ in their shapes")  # it checks no bounds
    optional = (log_decay, q), (beta, k), (find, q), (erase, q)
    gates = k, *(like[:0] if x is None else x for x, like in optional)
    kept = room_for_checkpoints(layout, tokens, learns, (heads, rows, columns, TILE))
    found, outputs = empty(tokens, writes, heads, rows * LANES), empty(tokens, heads, values)
    work = writes * heads * keys * values
    launch(_forward, layout, tokens, work, q, v, *gates, kept, found, state, outputs)

    def backward(d_outputs: Floats) -> Sequence[Floats | None]:
        d_q, *d_gates = (
            zeros_in_lanes(x.shape) if x.shape[-1] > 1 else np.zeros(x.shape, np.float32)
            for x in (q, *gates)
        )
        d_v = empty(*v.shape)
        given = q, v, *gates, kept, found, d_outputs, d_q, d_v, *d_gates
        launch(_backward, layout, tokens, 3 * work, *given)
        d_k, *others = (
            d_x[..., : x.shape[-1]] if len(x) else None
            for d_x, x in zip(d_gates, gates, strict=True)
        )
        return d_q[..., :keys], d_k, d_v, *others

    return outputs, backward


@helper
def _decay(log_decay: Floats, t: int, write: int, h: int, c: int) -> Any:
    """A token decays the state at its first write."""
    if write or not len(log_decay):
        return filled(1)
    is_shared = log_decay.shape[2] == 1
    power = filled(log_decay[t, h, 0]) if is_shared else load_within(log_decay, (t, h, c))
    return exp2(if_less(power, MIN_EXPONENT, MIN_EXPONENT, power) * LOG2_E)


@helper
def _written(s: Any, w: Any, new: Any, key: Any, found: Any, erase: Floats, at: Any) -> Any:
    now = s * across(w) + down(new) * across(key)
    return now - down(found) * across(load_within(erase, at)) if len(erase) else now


@strided_kernel
def _forward(
    spans: Spans,
    q: Floats,
    v: Floats,
    k: Floats,
    log_decay: Floats,  # this and the next three are empty if there is none
    beta: Floats,
    find: Floats,
    erase: Floats,
    kept: Floats,  # chunks × heads × tiles × tiles × TILE
    founds: Floats,  # like v
    state: Floats,
    outputs: Floats,
) -> None:
    (_, heads, rows, columns, _), writes = kept.shape, k.shape[1]
    s = aligned(columns * TILE)
    for unit in range(len(spans) * heads * rows):
        span, h, row = unit // (heads * rows), unit // rows % heads, unit % rows
        example, start, end = spans[span, 0], spans[span, 1], spans[span, 2]
        for c in range(columns):
            first = load_tile(state, (example, h, row, c, 0)) if len(state) else filled_tile(0)
            store(s, (c * TILE,), first)
        for t in range(start, end):
            if len(kept) and (t - start) % CHUNK == 0:
                for c in range(columns):
                    store(kept, (t // CHUNK + example, h, row, c, 0), load_tile(s, (c * TILE,)))
            y = filled(0)
            for j in range(writes):
                new, found, rate = load_within(v, (t, j, h, row * LANES)), filled(0), np.float32(1)
                for c in range(columns if len(beta) or len(find) else 0):
                    if len(beta):
                        w = _decay(log_decay, t, j, h, c * LANES)
                        probe = w * load_within(k, (t, j, h, c * LANES))
                    else:
                        probe = load_within(find, (t, h, c * LANES))
                    found += row_sums(load_tile(s, (c * TILE,)) * across(probe))
                store(founds, (t, j, h, row * LANES), found)
                if len(beta):
                    new, rate = new - found, beta[t, j, h, 0]
                for c in range(columns):
                    at, w = (t, h, c * LANES), _decay(log_decay, t, j, h, c * LANES)
                    key = rate * load_within(k, (t, j, h, c * LANES))
                    now = _written(load_tile(s, (c * TILE,)), w, new, key, found, erase, at)
                    store(s, (c * TILE,), now)
                    if j == writes - 1:
                        y += row_sums(now * across(load_within(q, at)))
            store_within(outputs, (t, h, row * LANES), y)
        for c in range(columns if len(state) else 0):
            store(state, (example, h, row, c, 0), load_tile(s, (c * TILE,)))


@strided_kernel
def _backward(
    spans: Spans,
    q: Floats,
    v: Floats,
    k: Floats,
    log_decay: Floats,
    beta: Floats,
    find: Floats,
    erase: Floats,
    kept: Floats,
    founds: Floats,
    d_outputs: Floats,
    d_q: Floats,  # all but d_v start as zeros, and are added to
    d_v: Floats,
    d_k: Floats,
    d_log_decay: Floats,
    d_beta: Floats,
    d_find: Floats,
    d_erase: Floats,
) -> None:
    (_, heads, rows, columns, _), writes = kept.shape, k.shape[1]
    size = columns * TILE
    s, d_s = aligned((CHUNK * writes + 1) * size), aligned(size)  # s: before each write of a chunk
    for unit in range(len(spans) * heads * rows):
        span, h, row = unit // (heads * rows), unit // rows % heads, unit % rows
        example, start, end = spans[span, 0], spans[span, 1], spans[span, 2]
        for c in range(columns):
            store(d_s, (c * TILE,), filled_tile(0))
        for first in range(end - 1 - (end - 1 - start) % CHUNK, start - 1, -CHUNK):
            stop, place = min(first + CHUNK, end), 0
            for c in range(columns):
                store(s, (c * TILE,), load_tile(kept, (first // CHUNK + example, h, row, c, 0)))
                store(d_s, (c * TILE,), load_tile(d_s, (c * TILE,)) + NEGLIGIBLE - NEGLIGIBLE)
            for t in range(first, stop):
                for j in range(writes):
                    new, rate = load_within(v, (t, j, h, row * LANES)), np.float32(1)
                    found = load(founds, (t, j, h, row * LANES))
                    if len(beta):
                        new, rate = new - found, beta[t, j, h, 0]
                    for c in range(columns):
                        at, w = (t, h, c * LANES), _decay(log_decay, t, j, h, c * LANES)
                        key = rate * load_within(k, (t, j, h, c * LANES))
                        now = _written(load_tile(s, (place,)), w, new, key, found, erase, at)
                        store(s, (place + size,), now)
                        place += TILE
                        if j == writes - 1:
                            d_y = load_within(d_outputs, (t, h, row * LANES))
                            add_to(d_q, at, column_sums(now * down(d_y)))

            for t in range(stop - 1, first - 1, -1):
                d_y = load_within(d_outputs, (t, h, row * LANES))
                for j in range(writes - 1, -1, -1):
                    place -= size
                    new, rate = load_within(v, (t, j, h, row * LANES)), np.float32(1)
                    found = load(founds, (t, j, h, row * LANES))
                    if len(beta):
                        new, rate = new - found, beta[t, j, h, 0]
                    d_new = d_found = filled(0)
                    for c in range(columns):
                        at, d_now = (t, h, c * LANES), load_tile(d_s, (c * TILE,))
                        d_now += down(d_y) * across(load_within(q, at))
                        store(d_s, (c * TILE,), d_now)
                        d_new += row_sums(d_now * across(load_within(k, (t, j, h, c * LANES))))
                        if len(erase):
                            d_found -= row_sums(d_now * across(load_within(erase, at)))
                    d_y, d_new = filled(0), rate * d_new  # only a token's last write is read
                    store_within(d_v, (t, j, h, row * LANES), d_new)
                    if len(beta):
                        d_found = 0 - d_new
                    for c in range(columns):
                        at, by_write = (t, h, c * LANES), (t, j, h, c * LANES)
                        w, key = _decay(log_decay, t, j, h, c * LANES), load_within(k, by_write)
                        d_now, before = (
                            load_tile(d_s, (c * TILE,)),
                            load_tile(s, (place + c * TILE,)),
                        )
                        d_key = column_sums(d_now * down(new))
                        d_w = column_sums(d_now * before) if len(log_decay) else filled(0)
                        probe = filled(0)
                        if len(beta):
                            probe, d_probe = w * key, column_sums(before * down(d_found))
                            d_beta[t, j, h, 0] += total(key * d_key)
                            d_key, d_w = rate * d_key + w * d_probe, d_w + key * d_probe
                        elif len(find):
                            probe = load_within(find, at)
                            add_to(d_find, at, column_sums(before * down(d_found)))
                            add_to(d_erase, at, 0 - column_sums(d_now * down(found)))
                        add_to(d_k, by_write, d_key)
                        store(d_s, (c * TILE,), d_now * across(w) + down(d_found) * across(probe))
                        if len(log_decay) and j == 0:
                            if log_decay.shape[2] == 1:
                                d_log_decay[t, h, 0] += total(w * d_w)
                            else:
                                add_to(d_log_decay, at, w * d_w)
