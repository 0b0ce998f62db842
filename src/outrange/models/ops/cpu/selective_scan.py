"""Mamba's recurrence, in tiles of 16 states × 16 channels.

`ops/selective_scan.py` has its definition.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from outrange.models.layout import Layout
from outrange.models.ops.cpu.launching import (
    CHUNK,
    Floats,
    Spans,
    add_to,
    aligned,
    from_tiles,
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
    load_tile,
    load_within,
    row_sums,
    store,
)
from outrange.models.ops.cpu.vectors import SHORT_LANES as LANES
from outrange.models.ops.selective_scan import SELECTIVE_SCAN


def scan(
    steps: Tensor,
    inputs: Tensor,
    write: Tensor,
    read: Tensor,
    rates: Tensor,
    layout: Layout,
    state: Tensor | None,
    lowest: float = 0.0,
) -> tuple[Tensor, Tensor | None]:
    parts = steps, inputs, write, read, rates
    if state is not None and needs_gradient(state, *parts):
        return SELECTIVE_SCAN.portable(*parts, layout, state, lowest)
    first = torch.zeros(layout.shape[0], *rates.shape) if state is None else state
    tiles = in_tiles(first).numpy()
    others = *(x.float() for x in parts[1:4]), in_tiles(rates)
    given = *others, layout, tiles, float(lowest), needs_gradient(*parts)
    outputs = run(steps.float(), [(_scan, given)])
    return outputs, from_tiles(tiles, rates.shape)


def _scan(
    steps: Floats,  # tokens × channels, like the next
    inputs: Floats,
    write: Floats,  # tokens × states, like the next
    read: Floats,
    rates: Floats,  # tiles of states × tiles of channels × TILE
    layout: Layout,
    state: Floats,  # examples × the same. It is moved on.
    lowest: float,
    learns: bool,
) -> Computed:
    parts, (tokens, channels) = (steps, inputs, write, read), steps.shape
    if any(len(x) != tokens for x in parts):  # a kernel checks no bounds
        raise ValueError("the parts of a scan differ in their numbers of tokens")
    kept, outputs = (
        room_for_checkpoints(layout, tokens, learns, rates.shape),
        zeros_in_lanes(steps.shape),
    )
    launch(_forward, layout, tokens, rates.size, *parts, rates, lowest, kept, state, outputs)

    def backward(d_outputs: Floats) -> Sequence[Floats]:
        d_parts = [zeros_in_lanes(x.shape) for x in parts]
        d_rates = np.empty((layout.shape[0], *rates.shape), np.float32)  # by example
        given = *parts, rates, lowest, kept, d_outputs, *d_parts, d_rates
        launch(_backward, layout, tokens, 3 * rates.size, *given)
        return *(d[:, : x.shape[1]] for d, x in zip(d_parts, parts, strict=True)), d_rates.sum(0)

    return outputs[:, :channels], backward


@strided_kernel
def _forward(
    spans: Spans,
    steps: Floats,
    inputs: Floats,
    write: Floats,
    read: Floats,
    rates: Floats,
    lowest: float,
    kept: Floats,
    state: Floats,
    outputs: Floats,
) -> None:
    rows, columns, _ = rates.shape
    for unit in range(len(spans) * rows * columns):
        span, row, column = unit // (rows * columns), unit // columns % rows, unit % columns
        example, start, end = spans[span, 0], spans[span, 1], spans[span, 2]
        n, c = row * LANES, column * LANES
        h = load_tile(state, (example, row, column, 0))
        for t in range(start, end):
            if len(kept) and (t - start) % CHUNK == 0:
                store(kept, (t // CHUNK + example, row, column, 0), h)
            step = across(load_within(steps, (t, c)) * LOG2_E)
            decay = lowest + (1 - lowest) * exp2(step * load_tile(rates, (row, column, 0)))
            h = decay * h + down(load_within(write, (t, n))) * across(load_within(inputs, (t, c)))
            add_to(outputs, (t, c), column_sums(h * down(load_within(read, (t, n)))))
        store(state, (example, row, column, 0), h)


@strided_kernel
def _backward(
    spans: Spans,
    steps: Floats,
    inputs: Floats,
    write: Floats,
    read: Floats,
    rates: Floats,
    lowest: float,
    kept: Floats,
    d_outputs: Floats,
    d_steps: Floats,  # this and the next three start as zeros, and are added to
    d_inputs: Floats,
    d_write: Floats,
    d_read: Floats,
    d_rates: Floats,
) -> None:
    rows, columns, _ = rates.shape
    before, decays = aligned(CHUNK * TILE), aligned(CHUNK * TILE)  # at each step of a chunk
    for unit in range(len(spans) * rows * columns):
        span, row, column = unit // (rows * columns), unit // columns % rows, unit % columns
        example, start, end = spans[span, 0], spans[span, 1], spans[span, 2]
        n, c = row * LANES, column * LANES
        d_h, d_rate = filled_tile(0), filled_tile(0)
        for first in range(end - 1 - (end - 1 - start) % CHUNK, start - 1, -CHUNK):
            stop = min(first + CHUNK, end)
            h = load_tile(kept, (first // CHUNK + example, row, column, 0))
            for t in range(first, stop):
                step = across(load_within(steps, (t, c)) * LOG2_E)
                decay = lowest + (1 - lowest) * exp2(step * load_tile(rates, (row, column, 0)))
                store(before, ((t - first) * TILE,), h)
                store(decays, ((t - first) * TILE,), decay)
                u = across(load_within(inputs, (t, c)))
                h = decay * h + down(load_within(write, (t, n))) * u
                add_to(d_read, (t, n), row_sums(h * across(load_within(d_outputs, (t, c)))))
            for t in range(stop - 1, first - 1, -1):
                d_h += down(load_within(read, (t, n))) * across(load_within(d_outputs, (t, c)))
                add_to(d_write, (t, n), row_sums(d_h * across(load_within(inputs, (t, c)))))
                add_to(d_inputs, (t, c), column_sums(d_h * down(load_within(write, (t, n)))))
                decay = load_tile(decays, ((t - first) * TILE,))
                d_power = d_h * load_tile(before, ((t - first) * TILE,)) * (decay - lowest)
                add_to(d_steps, (t, c), column_sums(d_power * load_tile(rates, (row, column, 0))))
                d_rate += d_power * across(load_within(steps, (t, c)))
                d_h = d_h * decay
        store(d_rates, (example, row, column, 0), d_rate)
