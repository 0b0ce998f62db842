"""Several models of one shape as a single network, which computes with their own weights.

Its flat run of tokens holds an equal share for each model, one after the other. Attention has no
weights of its own, so it treats them all as one batch. torch.func.vmap would do this for any
model, but it is slower, and has no rule for a CPU's fused attention or for a GPU's packed one.
"""

import copy
from collections.abc import Sequence
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from outrange.models.embeddings import TokenEmbedding
from outrange.models.transformer import Transformer

ModelT = TypeVar("ModelT", bound=nn.Module)


class StackedLayer(nn.Module):
    """The same layer of each model."""

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self._stack("weight"), self._stack("bias")
        assert weight is not None
        return self.apply_each(x.unflatten(0, (len(weight), -1)), weight, bias).flatten(0, 1)

    def apply_each(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """All three have the models first."""
        raise NotImplementedError

    def _stack(self, name: str) -> Tensor | None:
        if getattr(self.layers[0], name, None) is None:
            return None
        return torch.stack([getattr(layer, name) for layer in self.layers])


class StackedLinear(StackedLayer):
    def apply_each(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return x @ weight.mT if bias is None else torch.baddbmm(bias[:, None], x, weight.mT)


class StackedNorm(StackedLayer):
    def apply_each(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        assert bias is not None
        return torch.addcmul(bias[:, None], F.layer_norm(x, x.shape[-1:]), weight[:, None])


class StackedEmbedding(StackedLayer):
    @property
    def num_embeddings(self) -> int:
        return len(self.layers[0].get_parameter("weight"))

    def apply_each(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        first_rows = weight.shape[1] * torch.arange(len(x), device=x.device)
        return F.embedding(x + first_rows[:, None], weight.flatten(0, 1))


_STACKED: dict[type[nn.Module], type[StackedLayer]] = {
    nn.Linear: StackedLinear,
    nn.LayerNorm: StackedNorm,
    nn.Embedding: StackedEmbedding,
    TokenEmbedding: StackedEmbedding,
}


def can_stack(model: nn.Module) -> bool:
    """False for a subclass that brings weights of another kind, or its own way through them."""
    if not (isinstance(model, Transformer) and model.options.can_batch and model.runs_its_blocks):
        return False
    return all(
        type(part) in _STACKED for part in model.modules() if list(part.parameters(recurse=False))
    )


def stack_models(models: Sequence[ModelT]) -> ModelT:
    if len(models) == 1:
        return models[0]
    network = copy.deepcopy(models[0])
    for name, layer in models[0].named_modules():
        if kind := _STACKED.get(type(layer)):
            network.set_submodule(name, kind([model.get_submodule(name) for model in models]))
    return network
