"""Finds what a program has changed in torch, NumPy or outrange, which a worker would lack.

A worker imports them anew, and would train other weights under the same run's name. So the
program surveys its own definitions and settings, and a new worker compares them with its own.
"""

import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial, partialmethod
from importlib import import_module
from operator import attrgetter
from types import FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np
import torch

from outrange.studies.workers.outcomes import PatchedError
from outrange.usercode.libraries import is_library

Survey = dict[str, dict[str, str]]
"""What each name stands for, by the module or class that holds it. A class is `module:name`."""

_PACKAGES = ("torch", "numpy", "outrange")
# torch's other private modules are its compiler and its like, which change themselves as they run.
_PRIVATE_PARTS = ("_C", "_VF", "_tensor")
# These wrap torch's own functions once an optimizer is made or something is compiled.
_OWN_WRAPPERS = ("torch._compile", "torch._dynamo", "torch.optim.optimizer")
# No run needs these, so a worker does not import them just to compare them.
_ABOVE_RUNS = tuple(f"outrange.{name}" for name in ("bench", "cli", "exports", "report", "studies"))
_ANYTHING, _MUST_BE_THERE, _SETTINGS = "*", "!", "the settings"
_CPU_FLAGS = (
    *("mkldnn.enabled", "mkldnn.deterministic"),
    *(f"mkldnn.{kind}.fp32_precision" for kind in ("matmul", "conv", "rnn")),
)
# A run on CUDA sets TF32, cuDNN's benchmarking and deterministic algorithms by itself.
_CUDA_FLAGS = (
    *("cudnn.enabled", "cuda.matmul.allow_fp16_accumulation"),
    *(f"cuda.matmul.allow_{kind}_reduced_precision_reduction" for kind in ("fp16", "bf16")),
)
_OTHER_FLAGS = (
    *("opt_einsum.enabled", "opt_einsum.strategy", "mha.get_fastpath_enabled"),
    *(f"cuda.{kind}_sdp_enabled" for kind in ("flash", "mem_efficient", "math", "cudnn")),
    "cuda.fp16_bf16_reduction_math_sdp_allowed",
)
_IMMUTABLE = (NoneType, bool, int, float, str, tuple, frozenset)
_FUNCTION_IN = {
    **dict.fromkeys([classmethod, staticmethod, MethodType], attrgetter("__func__")),
    **dict.fromkeys([partial, partialmethod], attrgetter("func", "args", "keywords")),
    property: attrgetter("fget"),
    cached_property: attrgetter("func"),
}


def survey(device: str = "auto") -> Survey:
    """What a run on this device would find. Some settings are the calling thread's own."""
    found: Survey = {_SETTINGS: {name: str(value) for name, value in _settings(device)}}
    # Public names come first, so that a patch is called what its author would call it.
    watched = filter(_is_watched, list(sys.modules))
    for name in sorted(watched, key=lambda name: (name.startswith("outrange"), len(name))):
        if not issubclass(type(module := sys.modules[name]), ModuleType):
            continue
        found[name] = _members(module, name)
        for value in list(vars(module).values()):
            if issubclass(type(value), type):
                key = f"{(home := str(value.__module__))}:{value.__qualname__}"
                if key not in found and _is_watched(home):
                    found[key] = _members(value, home)
    return found


def check_unpatched(theirs: Survey) -> None:
    if patch := first_patch(theirs):
        raise PatchedError(f"this program has changed {patch}, and a worker would lack the change.")


def first_patch(theirs: Survey) -> str | None:
    """The first thing in a program's survey that is otherwise in this process."""
    for name in filter(_is_watched, theirs):
        if ":" not in name and name not in sys.modules and not name.startswith(_ABOVE_RUNS):
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                import_module(name)
    ours = survey()
    for holder in (holder for holder in theirs if holder in ours):
        for name, value in theirs[holder].items():
            own = ours[holder].get(name)
            if own is None and not value.startswith(_MUST_BE_THERE):
                continue  # libraries add names as they are used
            if own != value and not value.endswith(_ANYTHING):
                return name if holder == _SETTINGS else f"{holder.replace(':', '.')}.{name}"
    return None


def _is_watched(module: str) -> bool:
    package, part, *_ = *module.split("."), ""
    is_hidden = package == "torch" and part.startswith("_") and part not in _PRIVATE_PARTS
    return package in _PACKAGES and not is_hidden and "__main__" not in module


def _members(holder: ModuleType | type, module: str) -> dict[str, str]:
    bases = holder.__mro__[1:] if isinstance(holder, type) else ()
    members = {}
    for name, value in list(vars(holder).items()):
        is_code = callable(value) or type(value) in _FUNCTION_IN or type(value) is ModuleType
        if is_code or _is_constant(str(name), value, module, in_class=bool(bases)):
            members[name] = text = _describe(value)
            hidden = next((vars(base)[name] for base in bases if name in vars(base)), value)
            if _is_users(value) or (hidden is not value and _describe(hidden) != text):
                members[name] = _MUST_BE_THERE + text
    return members


def _is_constant(name: str, value: object, module: str, in_class: bool) -> bool:
    """Tells it by name and type from a library's state, which differs in every process."""
    kind, is_public = type(value), not name.startswith("_")
    if not module.startswith(("outrange.", "torch.nn.", "torch.optim.")):
        return is_public and kind is float
    if name.isupper():
        return kind is not set if is_public else kind in _IMMUTABLE
    return is_public and kind in (_IMMUTABLE if in_class else (int, float))


def _is_users(value: object) -> bool:
    if type(value) is not FunctionType:
        return False
    return not is_library(sys.modules.get(value.__globals__.get("__name__", "")))


def _describe(value: Any, depth: int = 4) -> str:
    """The same text for the same thing in any process. It runs no code of the value's own."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str, torch.dtype):
        return repr(value)
    if depth == 0:
        return ""
    if kind is FunctionType:
        return _describe_function(value, depth - 1)
    if kind in _FUNCTION_IN:
        return _describe(_FUNCTION_IN[kind](value), depth - 1)
    if kind in (tuple, list, dict, frozenset):
        parts = [_describe(part, depth - 1) for part in (value.items() if kind is dict else value)]
        # What is made from a set has another order in each process.
        return f"({', '.join(sorted(parts) if kind in (dict, frozenset) else parts)})"
    if issubclass(kind, type):
        return f"{value.__module__}.{value.__qualname__}"
    if issubclass(kind, ModuleType):
        return str(vars(value).get("__name__"))
    if kind.__module__ in ("builtins", "numpy", "functools") or "cython" in kind.__name__:
        names = (getattr(value, name, "") for name in ("__module__", "__name__"))
        return " ".join(map(str, (kind.__name__, *names)))
    return f"a {kind.__module__}.{kind.__qualname__}"


def _describe_function(function: FunctionType, depth: int) -> str:
    """By where its code is, since `functools.wraps` copies the name of the original."""
    home, code = str(function.__globals__.get("__name__")), function.__code__
    wrapped = vars(function).get("__wrapped__")
    if wrapped and home.startswith(_OWN_WRAPPERS):
        return _describe(wrapped, depth + 1)
    if home.startswith("torch._dynamo"):
        return _ANYTHING
    defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
    parts = [part for part in defaults if type(part) in _IMMUTABLE]  # a dict may be a cache
    given = _describe([*parts, wrapped], depth) if parts or wrapped else ""
    return f"{home} {code.co_qualname} {code.co_firstlineno} {function.__name__} {given}"


def _settings(device: str) -> Iterator[tuple[str, object]]:
    yield "torch's default dtype", torch.get_default_dtype()
    yield "torch's default device", torch.get_default_device()
    yield "torch's inference mode", torch.is_inference_mode_enabled()
    yield "torch's anomaly detection", torch.is_anomaly_enabled()
    yield "torch's autocast", [torch.is_autocast_enabled(kind) for kind in ("cpu", "cuda")]
    yield "torch's function modes", torch._C._len_torch_function_stack()
    yield "torch's dispatch modes", torch._C._len_torch_dispatch_stack()
    yield "the flushing of denormal numbers", sys.float_info.min / 2 == 0
    yield "NumPy's handling of errors", [k for k, how in np.geterr().items() if how == "raise"]
    flags = [*_OTHER_FLAGS, *(() if device == "cpu" else _CUDA_FLAGS)]
    if not device.startswith("cuda"):
        flags += _CPU_FLAGS
        yield "torch's deterministic algorithms", torch.are_deterministic_algorithms_enabled()
    for flag in flags:
        with suppress(AttributeError):  # releases differ in which they have
            value = attrgetter(flag)(torch.backends)
            yield f"torch.backends.{flag}", value() if callable(value) else value
    for module in "torch.nn.modules.module", "torch.optim.optimizer":
        for name, hooks in vars(sys.modules[module]).items():
            if name.startswith("_global_") and name.endswith("_hooks"):
                yield f"torch's {name.strip('_').replace('_', ' ')}", len(hooks)
