"""The linear layers' recurrence, a write at a time. `ops/chunked.py` has its definition.

The forward pass sums over keys and holds values in its lanes. The backward pass sums mostly over
values, so it holds the state transposed.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from outrange.models.layout import Layout
from outrange.models.ops.chunked import CHUNKED, MIN_EXPONENT, Result, Steps
from outrange.models.ops.cpu.launching import (
    CHUNK,
    Floats,
    Spans,
    in_lanes,
    kernel,
    launch,
    room_for_checkpoints,
)
from outrange.models.ops.cpu.vectors import SHORT_LANES as LANES
from outrange.models.ops.cpu.vectors import filled_short as filled
from outrange.models.ops.cpu.vectors import load_short as load
from outrange.models.ops.cpu.vectors import store, total

# Adding this and taking it away zeroes a gradient before it decays into slow, denormal numbers.
NEGLIGIBLE = 1e-20
# A larger state does not stay in the nearest cache, and chunks in matrix products are faster.
MAX_STATE = 64 * 128


def recur(steps: Steps, layout: Layout, state: Tensor | None) -> Result:
    q, k, v, log_decay, beta = steps
    tokens, writes, heads, values = v.shape
    if (keys := k.shape[-1]) * values > MAX_STATE:
        return CHUNKED.portable(steps, layout, state)
    log_decay = torch.zeros(tokens, 1, 1) if log_decay is None else log_decay.float()
    q, log_decay = q[:, None], log_decay.clamp(min=MIN_EXPONENT)[:, None]
    if writes > 1:  # a token decays at its first write, and reads at its last
        q = F.pad(q, (0, 0, 0, 0, writes - 1, 0))
        log_decay = F.pad(log_decay, (0, 0, 0, 0, 0, writes - 1))
        layout = Layout.packed(layout.lengths * writes, v.device)
    by_key = (x.flatten(0, 1).expand(-1, heads, keys) for x in (q, k, log_decay.exp()))
    q, k, decay, v = (in_lanes(x, LANES) for x in (*by_key, v.flatten(0, 1)))
    beta = torch.empty(0, heads) if beta is None else beta.float().reshape(-1, heads).contiguous()
    first = torch.zeros(len(layout.lengths), heads, keys, values) if state is None else state
    first = in_lanes(F.pad(first, (0, 0, 0, -keys % LANES)), LANES)
    outputs, last = _Recurrence.apply(layout, first, q, k, decay, v, beta)  # type: ignore[no-untyped-call]
    outputs = outputs[writes - 1 :: writes, :, :values]
    return outputs, None if state is None else last[..., :keys, :values]


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layout: Layout, first: Tensor, *parts: Tensor) -> tuple[Tensor, Tensor]:
        q, k, decay, v, beta = parts
        state, news, outputs = first.clone(), torch.empty_like(v), torch.empty_like(v)
        kept = room_for_checkpoints(state, len(v), any(ctx.needs_input_grad))
        launch(_forward, layout, len(v), state[0].numel(), *parts, kept, news, state, outputs)
        ctx.layout = layout
        ctx.save_for_backward(q, k, decay, beta, kept, news)
        return outputs, state

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor, d_last: Tensor) -> tuple[Tensor | None, ...]:
        q, k, decay, beta, kept, news = ctx.saved_tensors
        d_state = d_last.mT.clone(memory_format=torch.contiguous_format)
        d_q, d_k, d_decay, d_v, d_beta = map(torch.empty_like, (q, k, decay, news, beta))
        given = q, k, decay, beta, kept.mT.contiguous(), news, d_outputs.contiguous()
        filled_in = d_state, d_q, d_k, d_decay, d_v, d_beta
        launch(_backward, ctx.layout, len(q), 3 * kept[0].numel(), *given, *filled_in)
        return None, d_state.mT, d_q, d_k, d_decay, d_v, d_beta


@kernel
def _forward(
    spans: Spans,
    q: Floats,  # writes × heads × keys, like the next two
    k: Floats,
    decay: Floats,
    v: Floats,  # writes × heads × values
    beta: Floats,  # writes × heads, or empty without the delta rule
    kept: Floats,  # chunks × heads × keys × values
    news: Floats,  # like v: the value, less what the delta rule found under its key
    state: Floats,  # examples × heads × keys × values
    outputs: Floats,  # like v
) -> None:
    _, heads, keys, values = state.shape
    for unit in range(len(spans) * heads):
        (example, start, end), h = spans[unit // heads], unit % heads
        s = state[example, h]
        for t in range(start, end):
            is_kept = len(kept) > 0 and (t - start) % CHUNK == 0
            for c in range(0, values, LANES):
                if is_kept:
                    for j in range(keys):
                        store(kept, (t // CHUNK + example, h, j, c), load(s, (j, c)))
                new = written = load(v, (t, h, c))
                if len(beta):
                    found = filled(0)
                    for j in range(keys):
                        found += k[t, h, j] * decay[t, h, j] * load(s, (j, c))
                    new = new - found
                    written = beta[t, h] * new
                y = filled(0)
                for j in range(keys):
                    now = decay[t, h, j] * load(s, (j, c)) + k[t, h, j] * written
                    store(s, (j, c), now)
                    y += q[t, h, j] * now
                store(news, (t, h, c), new)
                store(outputs, (t, h, c), y)


@kernel
def _backward(
    spans: Spans,
    q: Floats,
    k: Floats,
    decay: Floats,
    beta: Floats,
    kept: Floats,  # chunks × heads × values × keys
    news: Floats,
    d_outputs: Floats,
    d_state: Floats,  # examples × heads × values × keys: of the last, and then of the first
    d_q: Floats,
    d_k: Floats,
    d_decay: Floats,
    d_v: Floats,
    d_beta: Floats,
) -> None:
    _, heads, values, keys = kept.shape
    s = np.empty((CHUNK + 1, values, keys), np.float32)  # before each write, and after the last
    erases = np.float32(len(beta) > 0)
    for unit in range(len(spans) * heads):
        (example, start, end), h = spans[unit // heads], unit % heads
        d_s = d_state[example, h]
        for first in range(end - 1 - (end - 1 - start) % CHUNK, start - 1, -CHUNK):
            stop = min(first + CHUNK, end)
            for c in range(0, keys, LANES):
                for i in range(values):
                    store(s, (0, i, c), load(kept, (first // CHUNK + example, h, i, c)))
                    store(d_s, (i, c), load(d_s, (i, c)) + NEGLIGIBLE - NEGLIGIBLE)
                for t in range(first, stop):
                    rate = beta[t, h] if erases else np.float32(1)
                    key, w, read = rate * load(k, (t, h, c)), load(decay, (t, h, c)), filled(0)
                    for i in range(values):
                        now = w * load(s, (t - first, i, c)) + news[t, h, i] * key
                        store(s, (t - first + 1, i, c), now)
                        read += d_outputs[t, h, i] * now
                    store(d_q, (t, h, c), read)
            for t in range(stop - 1, first - 1, -1):
                rate, d_rate = beta[t, h] if erases else np.float32(1), np.float32(0)
                for i in range(values):
                    d_y, d_written = d_outputs[t, h, i], filled(0)
                    for c in range(0, keys, LANES):
                        d_now = load(d_s, (i, c)) + d_y * load(q, (t, h, c))
                        store(d_s, (i, c), d_now)
                        d_written += d_now * load(k, (t, h, c))
                    d_v[t, h, i] = rate * total(d_written)
                    d_rate += news[t, h, i] * total(d_written)
                if erases:
                    d_beta[t, h] = d_rate
                for c in range(0, keys, LANES):
                    key, w = erases * load(k, (t, h, c)), load(decay, (t, h, c))
                    by_writing, by_finding, d_w = filled(0), filled(0), filled(0)
                    for i in range(values):
                        d_now, before = load(d_s, (i, c)), load(s, (t - first, i, c))
                        by_writing += news[t, h, i] * d_now
                        by_finding += d_v[t, h, i] * before
                        d_decayed = d_now - d_v[t, h, i] * key
                        d_w += d_decayed * before
                        store(d_s, (i, c), w * d_decayed)
                    store(d_k, (t, h, c), rate * by_writing - erases * w * by_finding)
                    store(d_decay, (t, h, c), d_w)
