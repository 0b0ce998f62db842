"""The cores and the memory that this process may use, which can be far less than the machine's.

A container, a Slurm job and a systemd unit set their limits in control groups. These nest, each
level can have a limit, and their versions 1 and 2 name the files differently.
"""

import math
import os
from pathlib import Path

import loky
import psutil

CGROUPS, OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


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
