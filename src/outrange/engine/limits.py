"""The cores and the memory that this process may use, and how a training step keeps within them.

They can be far less than the machine's. A container, a Slurm job and a systemd unit set their
limits in control groups. These nest, each level can have a limit, and their versions 1 and 2 name
the files differently.
"""

import ctypes
import math
import os
import platform
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import loky
import psutil
import torch
from torch import Tensor, nn

CGROUPS, OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")

# What a pass may keep for its backward pass. With the weights, their gradients, the optimizer and
# the backward pass's own needs, a step of each paper's model then stays under 4 GB.
CPU_BUDGET = 1.5e9
GPU_SHARE = 1 / 3
# Under this many parameters, a model is not measured and is taken to keep this much of a token.
SMALL_MODEL, SMALL_MODEL_BYTES = 500_000, 1 << 16
_gpu_sharers = 1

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


def cores_at_hand() -> int:
    counts: list[int] = [loky.cpu_count()]  # it knows the affinity, and the outermost quota only
    for group in _groups("cpu"):
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            match _numbers(group, *names):
                case [quota, period] if period:
                    counts.append(math.ceil(quota / period))
    return max(1, min(counts))


def memory_at_hand() -> int:
    """How many more bytes can be had, beside what is in use now."""
    free: list[int] = [psutil.virtual_memory().available]
    for group in _groups("memory"):
        used = sum(_numbers(group, "memory.current", "memory.usage_in_bytes")) - _cached(group)
        limits = _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
        free += [limit - max(used, 0) for limit in limits]
    # Some clusters hold a job to its memory by watching it, with no control group.
    if (megabytes := os.environ.get("SLURM_MEM_PER_NODE", "")).isdecimal() and int(megabytes):
        free.append((int(megabytes) << 20) - psutil.Process().memory_info().rss)
    return max(0, min(free))


def _groups(controller: str) -> list[Path]:
    """The folders of this process's group and of those above it. A container sees only some."""
    folders = []
    for line in _read(OWN_CGROUP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 names none
            own = Path(path.lstrip("/"))
            folders += [CGROUPS / controllers / group for group in (own, *own.parents)]
    return folders


def _cached(group: Path) -> int:
    """The bytes of cached files. They count as used, but are given up on demand."""
    words = _read(group / "memory.stat").split()
    counts = dict(zip(words[::2], map(int, words[1::2]), strict=False))
    kinds = "active_file", "inactive_file"
    return sum(counts.get(f"total_{kind}", counts.get(kind, 0)) for kind in kinds)


def _numbers(group: Path, *names: str) -> list[int]:
    """It leaves out files that are missing, and "max" and "-1", which mean no limit."""
    words = [word for name in names for word in _read(group / name).split()]
    return [int(word) for word in words if word.isdecimal()]


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""


def share_gpu(processes: int) -> None:
    """Keep this process's passes to their part of a GPU that so many processes use."""
    global _gpu_sharers
    _gpu_sharers = processes


def budget(device: torch.device) -> float:
    """Give the bytes that a training pass may keep for its backward pass."""
    if device.type == "cuda":
        return GPU_SHARE * int(torch.cuda.get_device_properties(device).total_memory) / _gpu_sharers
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
