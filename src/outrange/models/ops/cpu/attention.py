"""Causal attention with rotary positions and dropout. `ops/attention.py` has its definition.

Each head of each example goes through bands of 16 queries, which lie side by side in a vector. So
a softmax runs down the keys with no sums across lanes. The backward pass makes the weights again.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from outrange.models.layout import Layout
from outrange.models.ops.cpu.launching import Floats, Spans, helper, in_lanes, kernel, launch
from outrange.models.ops.cpu.vectors import (
    LANE_NUMBERS,
    LOG2_E,
    exp2,
    if_less,
    store,
    swap_pairs,
    total,
    uniform_short,
)
from outrange.models.ops.cpu.vectors import SHORT_LANES as BAND
from outrange.models.ops.cpu.vectors import filled_short as filled
from outrange.models.ops.cpu.vectors import load_short as load

# A weight below this power of two becomes zero, as that of a later key must.
LEAST_POWER = -60.0
_SECOND = LANE_NUMBERS % 2


def attend(qkv: Tensor, rotation: Tensor | None, layout: Layout, dropout: float) -> Tensor:
    """From tokens × 3 × heads × head width to tokens × heads × head width."""
    width = qkv.shape[-1]
    if rotation is not None and rotation.shape != (len(qkv), width / 2, 2):  # it checks no bounds
        raise ValueError(
            f"a rotation of the shape {tuple(rotation.shape)} does not fit {len(qkv)} tokens "
            f"with heads of width {width}"
        )
    turns = torch.empty(0, 0) if rotation is None else in_lanes(rotation.flatten(1), BAND)
    seed = int(torch.randint(1 << 32, ())) if dropout else 0
    given = layout, turns, width**-0.5, float(dropout), seed
    mixed: Tensor = _Attention.apply(in_lanes(qkv, BAND), *given)  # type: ignore[no-untyped-call]
    return (mixed if mixed.shape[-1] == width else mixed[..., :width]).to(qkv.dtype)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, qkv: Tensor, *given: Any) -> Tensor:
        ctx.given, mixed = given, qkv.new_empty(len(qkv), *qkv.shape[2:])
        ctx.save_for_backward(qkv)
        _launch(qkv, mixed, qkv[:0], *given)
        return mixed

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_mixed: Tensor) -> tuple[Tensor | None, ...]:
        (qkv,) = ctx.saved_tensors
        d_qkv = torch.empty_like(qkv)
        _launch(qkv, d_mixed.contiguous(), d_qkv, *ctx.given)
        return d_qkv, *[None] * len(ctx.given)


def _launch(qkv: Tensor, mixed: Tensor, d_qkv: Tensor, layout: Layout, *rest: Any) -> None:
    time, (heads, width) = layout.shape[1], qkv.shape[2:]
    rows = -(-time // BAND) * BAND
    launch(_both_ways, layout, len(qkv), heads * width * time, qkv, mixed, d_qkv, rows, *rest)


@helper
def _product(out: Floats, a: Floats, b: Floats, rows: int, inner: int, keep: np.bool_) -> None:
    """out[:rows] = a @ b[:inner], four rows at a time, on top of what is there if `keep`."""
    for column in range(0, b.shape[1], BAND):
        for row in range(0, rows, 4):
            y0 = y1 = y2 = y3 = filled(0)
            if keep:
                y0, y1 = load(out, (row, column)), load(out, (row + 1, column))
                y2, y3 = load(out, (row + 2, column)), load(out, (row + 3, column))
            for i in range(inner):
                x = load(b, (i, column))
                y0 += x * a[np.uintp(row), i]
                y1 += x * a[np.uintp(row + 1), i]
                y2 += x * a[np.uintp(row + 2), i]
                y3 += x * a[np.uintp(row + 3), i]
            store(out, (row, column), y0)
            store(out, (row + 1, column), y1)
            store(out, (row + 2, column), y2)
            store(out, (row + 3, column), y3)


@helper
def _turned(x: Any, turns: Floats, token: int, column: int, direction: float) -> Any:
    """Each pair as a complex number, times the token's cosine + i · direction · sine."""
    if not len(turns):
        return x
    pairs, is_second = load(turns, (token, column)), load(_SECOND, (0,))
    cos = if_less(is_second, 0.5, pairs, swap_pairs(pairs))
    sin = if_less(is_second, 0.5, 0 - swap_pairs(pairs), pairs)
    return x * cos + swap_pairs(x) * sin * direction


@helper
def _transpose(out: Floats, band: Floats) -> None:
    for column in range(band.shape[1]):
        for row in range(BAND):
            out[column, row] = band[row, column]


@kernel
def _both_ways(
    spans: Spans,
    qkv: Floats,  # tokens × 3 × heads × width
    mixed: Floats,  # tokens × heads × width: written forward; backward, it brings its gradient
    d_qkv: Floats,  # empty in the forward pass
    rows: int,
    turns: Floats,  # tokens × (cosine, sine of each pair); empty without rotary positions
    scale: float,
    dropout: float,
    seed: int,
) -> None:
    heads, width, is_backward = qkv.shape[2], qkv.shape[3], len(d_qkv) > 0
    k, v = np.empty((rows, width), np.float32), np.empty((rows, width), np.float32)
    d_k, d_v = np.empty((rows, width), np.float32), np.empty((rows, width), np.float32)
    q, y = np.empty((BAND, width), np.float32), np.empty((BAND, width), np.float32)
    across = np.empty((width, BAND), np.float32)
    p, d_p = np.empty((rows, BAND), np.float32), np.empty((rows, BAND), np.float32)
    kept = np.empty((rows, BAND), np.float32) if dropout else p
    for unit in range(len(spans) * heads):
        start, end, head = spans[unit // heads, 1], spans[unit // heads, 2], unit % heads
        time = end - start
        for t in range((time + 3) // 4 * 4):
            for c in range(0, width, BAND):
                key = value = filled(0)
                if t < time:
                    key = _turned(load(qkv, (start + t, 1, head, c)), turns, start + t, c, 1.0)
                    value = load(qkv, (start + t, 2, head, c))
                store(k, (t, c), key)
                store(v, (t, c), value)
                store(d_k, (t, c), filled(0))
                store(d_v, (t, c), filled(0))

        for first in range(0, time, BAND):
            count, base = min(BAND, time - first), start + first
            keys = first + count
            for t in range(BAND):
                for c in range(0, width, BAND):
                    query = d_y = filled(0)
                    if t < count:
                        query = _turned(load(qkv, (base + t, 0, head, c)), turns, base + t, c, 1.0)
                        d_y = load(mixed, (base + t, head, c))
                    store(q, (t, c), query)
                    store(y, (t, c), d_y)
            _transpose(across, q)
            _product(p, k, across, keys, width, np.bool_(False))

            greatest, mass = filled(-np.inf), filled(0)
            for j in range(keys):  # p is keys × queries
                score = if_less(load(LANE_NUMBERS, (0,)), j - first, -np.inf, load(p, (j, 0)))
                greatest = if_less(greatest, score, score, greatest)
                store(p, (j, 0), score)
            for j in range(keys):
                power = (load(p, (j, 0)) - greatest) * (scale * LOG2_E)
                weight = if_less(power, LEAST_POWER, 0, exp2(power))
                mass += weight
                store(p, (j, 0), weight)
            share, stream = 1 / mass, seed + (base * heads + head) * 0x9E3779B1
            for j in range(keys):
                weight = load(p, (j, 0)) * share
                store(p, (j, 0), weight)
                if dropout:
                    noise = uniform_short(stream, j)
                    store(kept, (j, 0), if_less(noise, dropout, 0, weight * (1 / (1 - dropout))))

            if is_backward:
                _product(d_v, kept, y, keys, count, np.bool_(True))
                _transpose(across, y)
                _product(d_p, v, across, keys, width, np.bool_(False))
                mean = filled(0)
                for j in range(keys):
                    mean += load(kept, (j, 0)) * load(d_p, (j, 0))
                for j in range(keys):
                    d_score = load(kept, (j, 0)) * load(d_p, (j, 0)) - load(p, (j, 0)) * mean
                    store(d_p, (j, 0), d_score * scale)
                _product(d_k, d_p, q, keys, count, np.bool_(True))
            weights, values = (d_p, k) if is_backward else (kept, v)
            _product(y, weights.T, values, count, keys, np.bool_(False))
            for t in range(count):
                for c in range(0, width, BAND):
                    if is_backward:
                        d_q = _turned(load(y, (t, c)), turns, base + t, c, -1.0)
                        store(d_qkv, (base + t, 0, head, c), d_q)
                    else:
                        store(mixed, (base + t, head, c), load(y, (t, c)))

        for t in range(time if is_backward else 0):
            for c in range(0, width, BAND):
                d_key = _turned(load(d_k, (t, c)), turns, start + t, c, -1.0)
                store(d_qkv, (start + t, 1, head, c), d_key)
                store(d_qkv, (start + t, 2, head, c), load(d_v, (t, c)))


def attend_newest(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Attend from one new token to the cached keys and values: a step of decoding.

    Each is examples × heads × time × width, in fp32 or bf16. The width is a multiple of 16.
    """
    examples, heads, time, width = k.shape
    mixed, layout = q.new_empty(examples, 1, heads, width).float(), Layout.rectangle(examples, 1)
    parts = (x.view(torch.int16) if x.dtype == torch.bfloat16 else x for x in (q, k, v))
    launch(_newest, layout, examples, 8 * heads * time * width, *parts, mixed)
    return mixed.to(q.dtype)


@kernel
def _newest(spans: Spans, q: Floats, k: Floats, v: Floats, mixed: Floats) -> None:
    _, heads, time, width = k.shape
    weights, scale = np.empty(time + BAND, np.float32), LOG2_E / np.sqrt(width)
    for unit in range(len(spans) * heads):
        example, head, greatest = spans[unit // heads, 0], unit % heads, np.float32(-np.inf)
        for j in range(time):
            products = filled(0)
            for c in range(0, width, BAND):
                products += load(q, (example, head, 0, c)) * load(k, (example, head, j, c))
            weights[j] = total(products)
            greatest = max(greatest, weights[j])
        store(weights, (time,), filled(-np.inf))
        mass = filled(0)
        for j in range(0, time, BAND):
            some = exp2((load(weights, (j,)) - greatest) * scale)
            mass += some
            store(weights, (j,), some)
        for c in range(0, width, BAND):
            y = filled(0)
            for j in range(time):
                y += load(v, (example, head, j, c)) * weights[j]
            store(mixed, (example, 0, head, c), y / total(mass))
