"""Matrix products for CPUs on which torch's usual library leaves out AVX-512.

Small ones take a kernel that holds 8 × 48 results in
registers. Large ones take oneDNN, which is as fast but first prepares for each new shape.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from llvmlite import ir
from numba import types
from numba.core import cgutils

from outrange.models.ops.backends import has_own_products
from outrange.models.ops.cpu.launching import Floats, aligned, empty, strided_kernel
from outrange.models.ops.cpu.vectors import (
    FUSE,
    Place,
    copy_transposed,
    intrinsic,
    load_within,
    spread,
    store,
)
from outrange.models.ops.cpu.vectors import SHORT_LANES as LANES

ROWS, COLUMNS = 8, 3 * LANES
# This many rows of COLUMNS floats stay in the nearest cache.
DEPTH = 128
# From this many multiplications on, oneDNN makes up for its preparing.
MIN_FOR_ONEDNN = 1 << 27
_NOTHING = np.zeros((1, 1, 1), np.float32)


def multiply(a: Floats, b: Floats, bias: Floats | None = None) -> Floats:
    """Give a @ b for two matrices with any strides, with the bias added to each row."""
    if a.shape[1] != len(b) or (bias is not None and bias.shape != b.shape[1:]):
        raise RuntimeError(f"matrices of the shapes {a.shape} and {b.shape} cannot be multiplied")
    if suits_kernel(work := a.size * b.shape[1]):
        start = None if bias is None else bias[None, None]
        return multiply_each(a[None], b[None], start)[0, :]
    given = torch.from_numpy(a), torch.from_numpy(b.T), None if bias is None else torch.tensor(bias)
    if work < MIN_FOR_ONEDNN or not has_own_products():
        with torch.autocast("cpu", enabled=False):
            return F.linear(*given).numpy()
    large: Floats = torch.ops.mkldnn._linear_pointwise(*given, "none", [], "").numpy()
    return large


def suits_kernel(multiplications: int) -> bool:
    """Whether the kernel is the quickest. It has one thread, and so gives way to torch's many."""
    return has_own_products() and multiplications * torch.get_num_threads() ** 2 < MIN_FOR_ONEDNN


def multiply_each(
    a: Floats, b: Floats, start: Floats | None, keep: float = 1.0, scale: float = 1.0
) -> Floats:
    """Give keep × start + scale × a @ b for stacks of matrices. `start` may have one row each."""
    out = empty(len(a), a.shape[1], b.shape[2])
    is_transposed = b.strides[2] != b.itemsize
    if is_transposed:
        b = b.mT if b.strides[1] == b.itemsize else b.mT.copy()
    start, keep = (_NOTHING, 0.0) if start is None else (start, keep)
    _multiply(a, b, is_transposed, start, float(keep), float(scale), out)
    return out


def _tile(vectors: int) -> Any:
    """Make the step that computes ROWS rows of this many vectors.

    Rows past the last one repeat it, so they read and write nothing new.
    """

    @intrinsic
    def tile(
        _: Any, a: Any, corner: Any, panel: Any, start: Any, out: Any, place: Any, how: Any
    ) -> Any:
        def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
            left, kept, written = (
                Place(
                    context, builder, (signature.args[n], signature.args[at]), (given[n], given[at])
                )
                for n, at in ((0, 1), (3, 5), (4, 5))
            )
            count, keep, scale = cgutils.unpack_tuple(builder, given[6])
            one, floats = ir.FloatType(), ir.VectorType(ir.FloatType(), LANES)
            packed = context.make_array(panel)(context, builder, given[2]).data
            packed = builder.bitcast(packed, floats.as_pointer())
            cells = [(row, part) for row in range(ROWS) for part in range(vectors)]
            sums = {cell: cgutils.alloca_once_value(builder, floats(0.0)) for cell in cells}

            def add(cell: tuple[int, int], x: Any, y: Any) -> None:
                term = builder.fmul(x, y, flags=FUSE)
                builder.store(builder.fadd(builder.load(sums[cell]), term, flags=FUSE), sums[cell])

            with cgutils.for_range(builder, count) as loop:
                first = builder.mul(loop.index, count.type(COLUMNS // LANES))
                places = (builder.add(first, count.type(part)) for part in range(vectors))
                right = [builder.load(builder.gep(packed, [at]), align=4) for at in places]
                for row in range(ROWS):
                    x = spread(builder, builder.load(left.address(one, row, loop.index)), LANES)
                    for part in range(vectors):
                        add((row, part), x, right[part])
            for total in sums.values():
                scaled = builder.fmul(builder.load(total), spread(builder, scale, LANES))
                builder.store(scaled, total)
            with builder.if_then(builder.fcmp_ordered("!=", keep, one(0.0))):
                for row, part in cells:
                    before = kept.load_within(row, part * LANES)
                    add((row, part), before, spread(builder, keep, LANES))
            for row, part in cells:
                written.store_within(builder.load(sums[row, part]), row, part * LANES)

        return types.void(a, corner, panel, start, out, place, how), generate

    return tile


_narrow, _middling, _wide = map(_tile, (1, 2, 3))


@strided_kernel
def _multiply(
    a: Floats,  # matrices × rows × inner
    b: Floats,  # matrices × inner × columns, or transposed
    is_transposed: bool,
    start: Floats,
    keep: float,
    scale: float,
    out: Floats,  # matrices × rows × columns
) -> None:
    (matrices, rows, columns), inner = out.shape, a.shape[2]
    panel = aligned(DEPTH * COLUMNS).reshape(DEPTH, COLUMNS)  # a part of b
    for n in range(matrices):
        for first in range(0, inner, DEPTH):
            count, column = min(DEPTH, inner - first), 0
            source = out if first else start
            how = count, np.float32(1 if first else keep), np.float32(scale)
            while column < columns:
                left = columns - column
                width = 2 * LANES if COLUMNS < left <= 4 * LANES else min(left, COLUMNS)
                for c in range(0, width, LANES):
                    if is_transposed:
                        for i in range(0, count, LANES):
                            copy_transposed(b, (n, column + c, first + i), panel, (i, c))
                    else:
                        for i in range(count):
                            store(panel, (i, c), load_within(b, (n, first + i, column + c)))
                for row in range(0, rows, ROWS):
                    corner, place = (n, row, first), (n, row, column)
                    if width > 2 * LANES:
                        _wide(a, corner, panel, source, out, place, how)
                    elif width > LANES:
                        _middling(a, corner, panel, source, out, place, how)
                    else:
                        _narrow(a, corner, panel, source, out, place, how)
                column += width
