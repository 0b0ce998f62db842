"""Which device and precision a run uses, how it is made to repeat, and a record of the machine."""

import platform
import re
import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from importlib.metadata import version
from typing import Any

import torch
from torch import nn

import outrange
from outrange.core.errors import InputError, first_line
from outrange.engine.limits import cores_at_hand, keep_freed_memory
from outrange.models.ops.backends import cpu_kernels
from outrange.store.records import CodePath, Environment

# With smaller matrices, a CPU loses more to casts and to preparing a kernel for each new batch
# shape than it gains from bf16.
MIN_MATRIX_FOR_CPU_BF16 = 512 * 512


def available_devices() -> list[str]:
    """List the devices, best first. MPS is last: it is untested, and keeps a graph per shape."""
    count = 0 if gpu_obstacle() else torch.cuda.device_count()
    gpus = [f"cuda:{index}" for index in range(count)]
    mps = ["mps"] if torch.backends.mps.is_available() else []
    return [*(["cuda", *gpus] if gpus else []), "cpu", *mps]


def gpu_obstacle() -> str | None:
    """Why torch cannot use this machine's NVIDIA GPUs. None if it can, or if there are none."""
    with warnings.catch_warnings(action="ignore"):  # they would say the same at length
        # torch counts by asking the driver, so it also counts GPUs that it cannot start.
        if not (count := torch.cuda.device_count()):
            lacks_cuda = shutil.which("nvidia-smi") and not torch.backends.cuda.is_built()
            return "this torch was built without CUDA" if lacks_cuda else None
        if not torch.cuda.is_available():
            try:
                torch.cuda.init()
            except (RuntimeError, AssertionError) as error:
                return f"torch cannot start CUDA: {first_line(error)}"
            return "torch says that CUDA is not available"
        built_for = re.findall(r"(?:sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
        if built_for:
            major, minor = max(map(torch.cuda.get_device_capability, range(count)))
            if 10 * major + minor < min(map(int, built_for)):
                return f"this torch has no kernels for compute capability {major}.{minor}"
    return None


def choose_device(name: str, notify: Callable[[str], None] = lambda text: None) -> str:
    """The device that a user's word means here. `notify` hears why `auto` skips a GPU."""
    devices, word, obstacle = available_devices(), name.lower(), gpu_obstacle()
    if word == "auto":
        if obstacle:
            notify(f"the GPU is skipped and the CPU is used, since {obstacle}")
        return devices[0]
    if word not in devices:
        why = f", since {obstacle}" if obstacle and word.startswith("cuda") else ""
        raise InputError(
            f"the device {name!r} is not available here{why}. "
            f"Choose from: auto, {', '.join(devices)}."
        )
    return word


def cpu_has_bf16() -> bool:
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def choose_code_path(device: str, precision: str, model: nn.Module) -> CodePath:
    if precision == "auto":
        precision = "bf16" if _gains_from_bf16(device, model) else "fp32"
    threads = min(torch.get_num_threads(), cores_at_hand())  # torch knows of no CPU quota
    return CodePath(device=device, precision=precision, threads=threads)


def has_bf16(device: str) -> bool:
    if device.startswith("cuda"):
        with torch.cuda.device(device):
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device == "cpu" and cpu_has_bf16()


def _gains_from_bf16(device: str, model: nn.Module) -> bool:
    matrices = [part.weight.numel() for part in model.modules() if isinstance(part, nn.Linear)]
    wide = max(matrices, default=0) >= MIN_MATRIX_FOR_CPU_BF16
    return (wide or device != "cpu") and has_bf16(device)


def has_kernels(path: CodePath) -> bool:
    """Whether layers take their CUDA kernels. A GPU that has bf16 also has flash attention."""
    return path.tuned and path.device.startswith("cuda") and path.precision == "bf16"


@contextmanager
def running_on(path: CodePath) -> Iterator[None]:
    """Use the run's threads, and repeat. The caller gets its settings and random state back."""
    device, threads = torch.device(path.device), torch.get_num_threads()
    torch.set_num_threads(path.threads)
    memory = keep_freed_memory() if path.tuned and device.type == "cpu" else nullcontext()
    try:
        forked = torch.random.fork_rng([device] if device.type == "cuda" else [])
        with (
            memory,
            forked,
            deterministic(path, strict=False),
            without_tf32(path),
            cpu_kernels(path.tuned),
        ):
            yield
    finally:
        torch.set_num_threads(threads)


def autocast(path: CodePath) -> AbstractContextManager[object]:
    kind = torch.device(path.device).type
    return torch.autocast(kind, torch.bfloat16, enabled=path.precision == "bf16")


@contextmanager
def without_tf32(path: CodePath) -> Iterator[None]:
    """Makes fp32 on CUDA real. By default, cuDNN rounds its inputs to TF32, which has 11 bits."""
    if not path.device.startswith("cuda"):
        yield
        return
    backends: Any = torch.backends
    cudnn, matmul = backends.cudnn, backends.cuda.matmul
    parts = matmul, cudnn.conv, cudnn.rnn, backends.mkldnn.matmul
    with ExitStack() as undo:
        for part in parts:
            undo.callback(setattr, part, "fp32_precision", part.fp32_precision)
        # torch has older switches too. They must agree with these, and cannot be read otherwise.
        with suppress(RuntimeError):
            undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        cudnn.allow_tf32 = False
        torch.set_float32_matmul_precision("highest")
        for part in parts:
            part.fp32_precision = "ieee"
        yield


def needs_determinism(path: CodePath) -> bool:
    """Only CUDA has to be asked to repeat: a CPU does so by itself, and MPS cannot."""
    return path.device.startswith("cuda")


@contextmanager
def deterministic(path: CodePath, strict: bool) -> Iterator[None]:
    """Inside, torch takes its deterministic algorithms; after, the caller has its settings back.

    Only if `strict` does an operation without one raise, and only then does attention's
    backward pass take its own.
    """
    if not needs_determinism(path):
        yield
        return
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    cudnn = torch.backends.cudnn
    memory: Any = torch.utils.deterministic
    before = cudnn.benchmark, memory.fill_uninitialized_memory
    torch.use_deterministic_algorithms(True, warn_only=not strict)
    # Benchmarking picks kernels by the clock, and filling new tensors only costs time.
    cudnn.benchmark = memory.fill_uninitialized_memory = False
    try:
        if strict:
            yield
        else:
            with warnings.catch_warnings():  # the loop says it once, in its own words
                warnings.filterwarnings("ignore", ".*deterministic (implementation|algorithm)")
                yield
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)
        cudnn.benchmark, memory.fill_uninitialized_memory = before


def is_refusal_of_nondeterminism(error: Exception) -> bool:
    return isinstance(error, RuntimeError) and "use_deterministic_algorithms" in str(error)


def describe_environment(path: CodePath) -> Environment:
    hardware = str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())
    if path.device.startswith("cuda"):
        hardware = f"{torch.cuda.get_device_name(path.device)}, {hardware}"
    versions = {"outrange": outrange.__version__} | {n: version(n) for n in ("torch", "numpy")}
    versions |= {"python": platform.python_version(), "system": platform.system()}
    return Environment(code_path=path, hardware=hardware, versions=versions)
