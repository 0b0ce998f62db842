"""Which device and precision a run uses, and a record of the machine."""

import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.metadata import version

import torch
from torch import nn

import outrange
from outrange.core.errors import InputError
from outrange.engine.devices.determinism import deterministic
from outrange.engine.devices.limits import cores_at_hand
from outrange.engine.devices.memory import keep_freed_memory
from outrange.models.ops.backends import cpu_kernels
from outrange.store.records.training import CodePath, Environment

# With smaller matrices, a CPU loses more to casts and to preparing a kernel for each new batch
# shape than it gains from bf16.
MIN_MATRIX_FOR_CPU_BF16 = 512 * 512


def available_devices() -> list[str]:
    """`auto` takes the first. MPS is last: it is untested, and keeps a graph for every shape."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    mps = ["mps"] if torch.backends.mps.is_available() else []
    return [*(["cuda", *gpus] if gpus else []), "cpu", *mps]


def choose_device(name: str) -> str:
    devices = available_devices()
    if name.lower() not in ("auto", *devices):
        raise InputError(
            f"the device {name!r} is not available here. Choose from: auto, {', '.join(devices)}."
        )
    return devices[0] if name.lower() == "auto" else name.lower()


def cpu_has_bf16() -> bool:
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def choose_code_path(device: str, precision: str, model: nn.Module) -> CodePath:
    if precision == "auto":
        precision = "bf16" if _gains_from_bf16(device, model) else "fp32"
    threads = min(torch.get_num_threads(), cores_at_hand())  # torch knows of no CPU quota
    return CodePath(device=device, precision=precision, threads=threads)


def _gains_from_bf16(device: str, model: nn.Module) -> bool:
    if device.startswith("cuda"):
        with torch.cuda.device(device):
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    matrices = [part.weight.numel() for part in model.modules() if isinstance(part, nn.Linear)]
    wide = max(matrices, default=0) >= MIN_MATRIX_FOR_CPU_BF16
    return device == "cpu" and wide and cpu_has_bf16()


def has_kernels(path: CodePath) -> bool:
    """Whether layers take their CUDA kernels. A GPU that has bf16 also has flash attention."""
    return path.tuned and path.device.startswith("cuda") and path.precision == "bf16"


def autocast(path: CodePath) -> AbstractContextManager[object]:
    kind = torch.device(path.device).type
    return torch.autocast(kind, torch.bfloat16, enabled=path.precision == "bf16")


@contextmanager
def running_on(path: CodePath) -> Iterator[None]:
    """Use the run's threads, and repeat. The caller gets its settings and random state back."""
    device, threads = torch.device(path.device), torch.get_num_threads()
    torch.set_num_threads(path.threads)
    memory = keep_freed_memory() if path.tuned and device.type == "cpu" else nullcontext()
    try:
        forked = torch.random.fork_rng([device] if device.type == "cuda" else [])
        with memory, forked, deterministic(path, strict=False), cpu_kernels(path.tuned):
            yield
    finally:
        torch.set_num_threads(threads)


def describe_environment(path: CodePath) -> Environment:
    hardware = str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())
    if path.device.startswith("cuda"):
        hardware = f"{torch.cuda.get_device_name(path.device)}, {hardware}"
    versions = {"outrange": outrange.__version__} | {n: version(n) for n in ("torch", "numpy")}
    versions |= {"python": platform.python_version(), "system": platform.system()}
    return Environment(code_path=path, hardware=hardware, versions=versions)
