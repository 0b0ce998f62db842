"""Under autocast, keeps in fp32 the operations of a user's code that 16 bits would break.

CUDA's autocast leaves FFTs, complex numbers and solvers to fail on bf16, and runs torch's
recurrent layers in fp16, whose gradients underflow without loss scaling.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_FAMILIES = ("fft_", "linalg_", "special_", "gru", "lstm", "rnn_")
_OTHERS = {
    *("complex", "polar", "view_as_complex", "stft", "istft"),
    *("cholesky", "cholesky_solve", "det", "inverse", "logdet", "matrix_exp", "triangular_solve"),
    *("cumsum", "cumprod", "logcumsumexp"),  # a running total stops growing at 256
}


def widened(x: Tensor) -> Tensor:
    """Give x in fp32 at least: 16 bits cannot tell a slow decay from none, or a length from 1."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def guard_precision(model: nn.Module, device_type: str) -> AbstractContextManager[object]:
    """Guard calls of a user's model inside autocast. Built-in ones choose their own types."""
    return nullcontext() if is_built_in(model) else fragile_in_fp32(device_type)


def is_built_in(model: nn.Module) -> bool:
    return type(model).__module__.startswith("outrange.")


def fragile_in_fp32(device_type: str) -> AbstractContextManager[object]:
    return _FragileInFp32(device_type) if torch.is_autocast_enabled(device_type) else nullcontext()


class _FragileInFp32(TorchFunctionMode):
    def __init__(self, device_type: str) -> None:
        super().__init__()
        self.device_type = device_type

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if not (name in _OTHERS or name.startswith(_FAMILIES)):
            return func(*args, **kwargs)
        with torch.autocast(self.device_type, enabled=False):
            return func(*_widen(args), **{key: _widen(value) for key, value in kwargs.items()})


def _widen(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_widen, value))
    narrow = isinstance(value, Tensor) and value.dtype in (torch.bfloat16, torch.float16)
    return value.float() if narrow else value
