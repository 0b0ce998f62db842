"""The one place that chooses among the forms of a heavy operation."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pkgutil import resolve_name
from sys import modules
from typing import Any, Generic, Literal, ParamSpec, TypeVar

import torch
from torch import Tensor, nn

from outrange.core.errors import first_line

Backend = Literal["reference", "portable", "cuda"]

P = ParamSpec("P")
R = TypeVar("R")

_CPU_KERNELS = ContextVar("cpu_kernels", default=True)


@dataclass(frozen=True, eq=False)
class Operation(Generic[P, R]):
    reference: Callable[P, R]
    """As its definition reads. Tests hold the others to it."""
    portable: Callable[P, R]
    """Fast in plain torch, on any device."""
    cuda: Callable[P, R]
    """A kernel over a whole packed run. It needs the layout's offsets, and does not decode."""
    cpu: str | None = None
    """The import path of a form that is fused in numba. On a CPU it replaces the portable one."""

    def on(
        self, backend: Backend, kernel_obstacle: str | None = None, x: Tensor | None = None
    ) -> Callable[P, R]:
        """Choose the form that runs on this backend, for a layer whose input is `x`."""
        if backend == "reference":
            return self.reference
        if backend == "cuda" and not kernel_obstacle:
            return self._noted if _LISTENERS else self.cuda
        if self.cpu and x is not None and fits_cpu_kernels(x):
            fused: Callable[P, R] = resolve_name(self.cpu)
            return fused
        return self.portable

    def _noted(self, *arguments: P.args, **named: P.kwargs) -> R:
        _LISTENERS[-1].append((self, arguments))
        return self.cuda(*arguments, **named)


KernelCall = tuple[Operation[..., Any], tuple[Any, ...]]
_LISTENERS: list[list[KernelCall]] = []


@contextmanager
def kernel_calls() -> Iterator[list[KernelCall]]:
    """Gives a list that gets each call of a CUDA kernel inside, with its arguments."""
    _LISTENERS.append([])
    try:
        yield _LISTENERS[-1]
    finally:
        _LISTENERS.pop()


def fits_cpu_kernels(x: Tensor) -> bool:
    """Whether numba's kernels can take x: they are fp32, and opaque to compilers and torch.func."""
    is_plain = not torch.compiler.is_compiling() and torch.func.debug_unwrap(x) is x
    return is_plain and x.is_cpu and x.dtype != torch.float64 and has_cpu_kernels()


@contextmanager
def cpu_kernels(allowed: bool) -> Iterator[None]:
    """Turns the numba kernels on or off for every layer that runs inside, a user's included."""
    if torch.compiler.is_compiling():  # it cannot trace the switch, and takes no kernels anyway
        yield
        return
    before = _CPU_KERNELS.set(allowed)
    try:
        yield
    finally:
        _CPU_KERNELS.reset(before)


def has_cpu_kernels() -> bool:
    return _CPU_KERNELS.get() and _numba_compiles()


@cache
def _numba_compiles() -> bool:
    try:
        from numba.core import config

        if not vars(config)["DISABLE_JIT"]:
            return True
        obstacle = "NUMBA_DISABLE_JIT is set"
    except (ImportError, OSError) as error:  # as beside a NumPy that is newer than it knows
        obstacle = f"numba cannot be imported: {first_line(error)}"
    logging.getLogger("outrange").warning(
        "layers take their forms in torch, which are slower and round differently, since %s",
        obstacle,
    )
    return False


@cache
def has_own_products() -> bool:
    """Whether this is a CPU of AMD's with AVX-512, which torch's usual library leaves idle."""
    features = torch.cpu.get_capabilities()
    is_amd = features.get("sse4a")  # no CPU of Intel's has it
    return bool(is_amd and features.get("avx512_f")) and torch.backends.mkldnn.is_available()


def has_kernel_layers(model: nn.Module) -> bool:
    """Whether any of its layers would take a CUDA kernel when asked to."""
    return any(getattr(layer, "kernel_obstacle", "") is None for layer in model.modules())


def kernel_obstacles(model: nn.Module) -> list[str]:
    """Why some of its layers would take the portable form when asked for the CUDA one."""
    found = (getattr(layer, "kernel_obstacle", None) for layer in model.modules())
    return list(dict.fromkeys(filter(None, found)))


def fla_obstacle() -> str | None:
    if "fla" in modules or find_spec("fla"):
        return None
    return "fla-core is not installed, so its recurrence takes the plain path"
