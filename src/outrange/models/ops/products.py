"""Matrix products in fp32, through whichever library is fastest on this CPU.

The choice follows from the CPU, the shapes and the threads, and never from a timing, so that a
run repeats bit for bit.
"""

import torch
from torch import Tensor

from outrange.models.ops.backends import fits_cpu_kernels, has_own_products

# For fewer multiplications, leaving torch costs more than it saves.
MIN_WORK = 1 << 19


def product(
    a: Tensor, b: Tensor, start: Tensor | None = None, *, keep: float = 1.0, scale: float = 1.0
) -> Tensor:
    """Give keep × start + scale × a @ b, for stacks of matrices that need no gradient.

    All have three dimensions and any strides, and `start` has the result's shape.
    """
    (count, rows, inner), columns = a.shape, b.shape[2]
    given = (a, b) if start is None else (a, b, start)
    fits = b.shape[:2] == (count, inner) and (
        start is None or start.shape == (count, rows, columns)
    )
    fits = fits and all(x.dtype == torch.float32 and not x.requires_grad for x in given)
    if not (
        fits and a.numel() * columns >= MIN_WORK and has_own_products() and fits_cpu_kernels(a)
    ):
        if start is None:
            return a @ b if scale == 1 else (a @ b).mul_(scale)
        return torch.baddbmm(start, a, b, beta=keep, alpha=scale)
    from outrange.models.ops.cpu import launching, products

    if products.suits_kernel(rows * inner * columns):
        added = None if start is None else launching.rows_of(start)
        return torch.from_numpy(products.multiply_each(a.numpy(), b.numpy(), added, keep, scale))
    each = map(products.multiply, a.numpy(), b.numpy())
    result = torch.stack(list(map(torch.from_numpy, each))).mul_(scale)
    return result if start is None else result.add_(start, alpha=keep)
