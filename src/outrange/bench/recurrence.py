"""The chunked recurrence alone, beside flash-linear-attention's forms that need no Triton."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from outrange.bench.baselines import Work
from outrange.core.errors import InputError
from outrange.models.layout import Layout
from outrange.models.ops.chunked import CHUNKED, Steps

EXAMPLES, LENGTH, HEADS, HEAD_WIDTH = 16, 256, 4, 32
# Of one example, by the definition: three products with the state a token, forward and backward.
OPERATIONS = LENGTH * HEADS * 3 * 6 * HEAD_WIDTH**2


class RecurrenceCase(NamedTuple):
    baseline: str
    function: str
    work: str = "the gated delta rule"


RECURRENCE_CASES = {
    "chunked": RecurrenceCase("fla's recurrent form", "naive_recurrent_gated_delta_rule"),
    "chunked-naive": RecurrenceCase("fla's naive chunks", "naive_chunk_gated_delta_rule"),
}


@cache
def fla_naive(folder: str) -> ModuleType:
    """Loaded by its path, since importing fla.ops needs Triton."""
    try:
        path = distribution("fla-core").locate_file(f"fla/ops/{folder}/naive.py")
        spec = spec_from_file_location(f"fla_naive_{folder}", str(path))
        assert spec
        assert spec.loader
        spec.loader.exec_module(module := module_from_spec(spec))
    except (PackageNotFoundError, ModuleNotFoundError) as error:
        raise InputError("it needs fla-core. Run: pip install fla-core") from error
    return module


def our_work(device: torch.device) -> Work:
    return _work(_ours, device)


def their_work(case: RecurrenceCase, device: torch.device) -> Work:
    return _work(getattr(fla_naive("gated_delta_rule"), case.function), device)


def _work(forward: Callable[..., tuple[Tensor, object]], device: torch.device) -> Work:
    """Forward and backward in fp32. Each form gets the same numbers, and gives the gradients."""
    noise = torch.Generator().manual_seed(0)
    q, k, v, upstream = torch.randn(4, EXAMPLES, LENGTH, HEADS, HEAD_WIDTH, generator=noise)
    beta, decay = torch.rand(2, EXAMPLES, LENGTH, HEADS, generator=noise)
    drawn = {"q": q, "k": F.normalize(k, dim=-1), "v": v, "g": -0.1 * decay, "beta": beta}
    inputs = {name: x.to(device).requires_grad_() for name, x in drawn.items()}
    upstream = upstream.to(device)
    return lambda: torch.autograd.grad(forward(**inputs)[0], list(inputs.values()), upstream)


def _ours(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> tuple[Tensor, None]:
    layout = Layout.rectangle(EXAMPLES, LENGTH)
    q, k, v, g, beta = map(layout.flatten, (q * HEAD_WIDTH**-0.5, k, v, g, beta))
    steps = Steps(q, k[:, None], v[:, None], g[..., None], beta[:, None, :, None])
    return layout.restore(CHUNKED.on("portable", x=v)(steps, layout, None)[0]), None
