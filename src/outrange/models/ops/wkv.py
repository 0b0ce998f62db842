"""RWKV-7's recurrence for each head.

S[t] = S[t − 1] (diag(w[t]) − κ[t] (κ[t] ⊙ a[t])ᵀ) + v[t] k[t]ᵀ        y[t] = S[t] r[t]
"""

from collections.abc import Sequence
from importlib import import_module

import torch
from torch import Tensor

from outrange.models.layout import Layout, offsets_of
from outrange.models.ops.backends import Operation

# Within a chunk, keys are divided by the decay so far. At 64 steps that is at most 1e17.
CHUNK = 32
# A call of the recurrence takes about this many times the operations of one of attention.
CALL_WEIGHT = 4

Result = tuple[Tensor, Tensor | None]


def _by_steps(parts: Sequence[Tensor], layout: Layout, state: Tensor | None) -> Result:
    """The parts are r, log w, k, v, κ and a, each tokens × heads × head width, in fp32.

    The state, examples × heads × values × keys, is only for decoding: all lengths are then equal.
    """
    heads, width = parts[0].shape[1:]
    if state is None:
        state = parts[0].new_zeros(layout.shape[0], heads, width, width)
    steps, outputs = (layout.restore(part)[..., None].unbind(1) for part in parts), []
    with torch.autocast(state.device.type, enabled=False):
        for r, log_w, k, v, kappa, a in zip(*steps, strict=True):
            state = state * log_w.exp().mT - (state @ kappa) @ (kappa * a).mT + v @ k.mT
            outputs.append((state @ r)[..., 0])
    return layout.flatten(torch.stack(outputs, 1)), state


def _fla(parts: Sequence[Tensor], layout: Layout, state: Tensor | None) -> Result:
    assert layout.offsets is not None
    r, log_w, k, v, kappa, a = parts
    r, k, v, probe, erase = (x[None].bfloat16() for x in (r, k, v, -kappa, kappa * a))
    on_host = torch.from_numpy(offsets_of(layout.lengths)).long()  # or it waits on the device
    y: Tensor = import_module("fla.ops.rwkv7").chunk_rwkv7(
        r, log_w[None], k, v, probe, erase, cu_seqlens=layout.offsets.long(), cu_seqlens_cpu=on_host
    )[0]
    return y[0].float(), None


def _in_chunks(parts: Sequence[Tensor], layout: Layout, state: Tensor | None) -> Result:
    """A chunk of steps at a time, in matrix products."""
    blocks, outputs, last = layout.blocks(parts[0].flatten(1), CALL_WEIGHT), [], state
    with torch.autocast(parts[0].device.type, enabled=False):
        for block in zip(*map(blocks.split, parts), strict=True):
            last, pieces = state, []
            for chunk in zip(*(x.transpose(1, 2).split(CHUNK, dim=2) for x in block), strict=True):
                piece, last = _chunk(last, *chunk)
                pieces.append(piece)
            outputs.append(torch.cat(pieces, dim=2).transpose(1, 2))
    return blocks.join(outputs), last


def _chunk(state: Tensor | None, *parts: Tensor) -> tuple[Tensor, Tensor]:
    r, log_w, k, v, kappa, a = parts
    total = log_w.cumsum(-2)
    decay, growth = total.exp(), (-total).exp()
    read, probe = r * decay, -kappa * (total - log_w).exp()
    write, erase = k * growth, kappa * a * growth
    # What a step erases depends on what the earlier ones wrote and erased: a triangular system.
    found, output = (probe @ write.mT).tril(-1) @ v, (read @ write.mT).tril() @ v
    if state is not None:
        found, output = found + probe @ state.mT, output + read @ state.mT
    erased = torch.linalg.solve_triangular(
        -(probe @ erase.mT).tril(-1), found, upper=False, unitriangular=True
    )
    change = erased.mT @ erase + v.mT @ write
    state = change if state is None else state + change
    return output + (read @ erase.mT).tril() @ erased, state * decay[..., -1:, :]


WKV = Operation(_by_steps, _in_chunks, cuda=_fla, cpu="outrange.models.ops.cpu.wkv:wkv")
