"""How many tokens a training pass can hold, and keeping freed memory for the next step."""

import ctypes
import os
import platform
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

# What a pass may keep for its backward pass. With the weights, their gradients, the optimizer and
# the backward pass's own needs, a step of each paper's model then stays under 4 GB.
CPU_BUDGET = 1.5e9
GPU_SHARE = 1 / 3
# Under this many parameters, a model is not measured and is taken to keep this much of a token.
SMALL_MODEL, SMALL_MODEL_BYTES = 500_000, 1 << 16

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_MAX_INT = 2**31 - 1
# glibc raises the two thresholds by itself as large blocks are freed, but never again after a call
# of mallopt. They are therefore put back to the values at which it would stop.
_USUAL_MALLOC = {
    _M_MMAP_MAX: ("mmap_max", 65536),
    _M_MMAP_THRESHOLD: ("mmap_threshold", 32 << 20),
    _M_TRIM_THRESHOLD: ("trim_threshold", 64 << 20),
}
_KEEPING = threading.Lock()


def budget(device: torch.device) -> float:
    if device.type == "cuda":
        return GPU_SHARE * int(torch.cuda.get_device_properties(device).total_memory)
    return CPU_BUDGET


def bytes_kept(model: nn.Module, forward: Callable[[], Tensor], device: torch.device) -> int:
    """What a forward pass in training keeps for its backward pass. It changes no state."""
    kept: dict[int, Tensor] = {}

    def note(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.detach()
        return tensor.detach()

    training, buffers = model.training, [buffer.clone() for buffer in model.buffers()]
    with (
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        torch.enable_grad(),
        torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor),
    ):
        model.train()
        forward()
    model.train(training)
    for buffer, before in zip(model.buffers(), buffers, strict=True):
        buffer.copy_(before)
    return sum(tensor.untyped_storage().nbytes() for tensor in kept.values())


@contextmanager
def keep_freed_memory() -> Iterator[None]:
    """Keeps what one step frees for the next, and gives it back to the system at the end.

    Otherwise glibc returns large blocks at once, and the next step faults every page in again.
    """
    # Where runs nest, or overlap in threads, the first one has the say.
    if platform.libc_ver()[0] != "glibc" or not _KEEPING.acquire(blocking=False):
        yield
        return
    libc = ctypes.CDLL(None)
    try:
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, _MAX_INT)
        yield
    finally:
        for number, (name, default) in _USUAL_MALLOC.items():
            libc.mallopt(number, _malloc_setting(name, default))
        libc.malloc_trim(0)
        _KEEPING.release()


def _malloc_setting(name: str, default: int) -> int:
    """What the environment asks of glibc, which has no call that reads a setting."""
    tuned = re.findall(rf"glibc\.malloc\.{name}=(\w+)", os.environ.get("GLIBC_TUNABLES", ""))
    text = tuned[-1] if tuned else os.environ.get(f"MALLOC_{name.upper()}_", "")
    try:
        return min(int(text, 0), _MAX_INT)
    except ValueError:
        return default
