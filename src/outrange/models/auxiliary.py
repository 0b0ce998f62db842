"""Finds the losses that a user's layer or model asks to have added to the task's.

Such a loss is a scalar that needs a gradient. A layer or a model returns it after its output, or
any module keeps it as `aux_loss`.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge

_KEPT = "aux_loss"
_collecting: ContextVar["AuxiliaryLosses | None"] = ContextVar("auxiliary losses", default=None)


def output_of(returned: Any) -> Any:
    """What a model returned, without the scalars that follow its output."""
    if isinstance(returned, tuple | list) and returned and all(map(_may_be_loss, returned[1:])):
        return returned[0]
    return returned


def _may_be_loss(value: object) -> bool:
    """Whether it can be a loss, or the None or 0 that a model gives for one out of training."""
    return (
        value.numel() == 1 if isinstance(value, Tensor) else isinstance(value, float | int | None)
    )


def is_users(module: nn.Module) -> bool:
    """Whether its class comes from neither outrange nor torch."""
    return not type(module).__module__.startswith(("outrange.", "torch."))


class AuxiliaryLosses:
    """The losses of one forward pass. Those of all layers, and of all uses of a block, add up."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.share = 1.0
        """The share of the pass's tokens that the running layer was given."""
        self.terms: list[tuple[Tensor, float]] = []
        """Each loss, with its share."""
        self._outputs: list[Tensor] = []
        # A loss that an earlier pass left behind is none of this one's.
        self._known = {id(loss): loss for loss in _kept_in(model)}

    @staticmethod
    def current() -> "AuxiliaryLosses | None":
        """Give the losses of the running training pass, or None outside one."""
        return _collecting.get()

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Collect the losses of the one pass of the model that is made inside."""
        with ExitStack() as stack:
            stack.callback(_collecting.reset, _collecting.set(self))
            for module in filter(is_users, self.model.modules()):
                stack.enter_context(module.register_forward_hook(self._after_call))
            yield
        self._add(_kept_in(self.model))
        # A layer that adds to its last loss would otherwise reach into a finished pass.
        for own in (vars(module) for module in self.model.modules()):
            if isinstance(own.get(_KEPT), Tensor):
                own[_KEPT] = own[_KEPT].detach()

    def _after_call(self, module: nn.Module, arguments: object, returned: object) -> None:
        """Take a call's losses at once, since a second call would overwrite `aux_loss`."""
        if torch.compiler.is_compiling():
            return
        self._add([getattr(module, _KEPT, None)])
        if module is self.model and isinstance(returned, tuple | list):
            self._add(filter(_may_be_loss, returned[1:]))

    def add_from(self, layer: nn.Module, returned: Any, may_have_axis: bool) -> None:
        """Takes the losses of a mixer's call. With `may_have_axis`, the shape (1,) counts too."""
        output, *rest = returned if isinstance(returned, tuple | list) else [returned]
        shapes = [(), (1,)] if may_have_axis else [()]
        self._add(value for value in rest if isinstance(value, Tensor) and value.shape in shapes)
        self._add(_kept_in(layer))
        self._outputs.append(output)

    def _add(self, values: Iterable[object]) -> None:
        for value in values:
            if isinstance(value, Tensor) and value.requires_grad and id(value) not in self._known:
                self._known[id(value)] = value
                self.terms.append((value, self.share))

    def total(self) -> Tensor | None:
        """Add up the losses, if there are any. One that is part of another counts only there."""
        if not self.terms:
            return None
        parts = _sources([loss for loss, _ in self.terms], self._outputs)
        whole = [share * x.float().mean() for x, share in self.terms if _edge(x) not in parts]
        return torch.stack(whole).sum()


def _kept_in(model: nn.Module) -> list[object]:
    return [vars(module)[_KEPT] for module in model.modules() if _KEPT in vars(module)]


def _edge(tensor: Tensor) -> tuple[Any, int]:
    edge = get_gradient_edge(tensor)
    return edge.node, edge.output_nr


def _sources(results: list[Tensor], ends: list[Tensor]) -> set[tuple[Any, int]]:
    """Find all that the results were computed from, as far back as `ends`."""
    found = {_edge(end) for end in ends if end.requires_grad}
    waiting = [result.grad_fn for result in results] if len(results) > 1 else []
    while waiting:
        if (node := waiting.pop()) is not None:
            new = set(node.next_functions) - found
            found |= new
            waiting += [earlier for earlier, _ in new]
    return found
