"""AdamW, alone or with Muon on the hidden matrices, and the marks that a layer gives them."""

from collections.abc import Iterator
from typing import Any

import torch
from pydantic import BaseModel, NonNegativeFloat, ValidationError
from torch import Tensor, nn

from outrange.core.errors import InputError
from outrange.engine.settings import Beta, TrainSettings
from outrange.models.blocks import Matrices
from outrange.models.embeddings import TokenEmbedding
from outrange.models.mixers.linear import Decay

MUON_MOMENTUM = 0.95
# A matrix with a shorter side has too few directions for Muon to even out.
MIN_MUON_SIDE = 16

Group = dict[str, Any]


def new_optimizer(model: nn.Module, settings: TrainSettings) -> torch.optim.Optimizer:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    fused = all(parameter.is_floating_point() for parameter in trained)  # not if complex
    groups = _groups(model, settings)
    for group, parameter, changes in _marked(model, groups):
        group["params"] = [other for other in group["params"] if other is not parameter]
        own = {**group, **changes, "params": [parameter]}
        own["muon"] = group["muon"] and changes.keys() <= {"lr", "weight_decay"}
        groups.append(own | {"rate_factor": own["lr"] / settings.learning_rate})
    kind = AdamWithMuon if settings.optimizer == "muon" else torch.optim.AdamW
    return kind(groups, fused=fused)


def set_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    """A parameter with a rate of its own follows the same schedule, up to its own peak."""
    for group in optimizer.param_groups:
        group["lr"] = rate * group["rate_factor"]


def has_marks(model: nn.Module, settings: TrainSettings) -> bool:
    """Whether the marks on its parameters change how it is trained under these settings."""
    return bool(_marked(model, _groups(model, settings)))


def check_marks(model: nn.Module) -> None:
    """Refuse a mark that would not be followed."""
    _marks(model)


def _groups(model: nn.Module, settings: TrainSettings) -> list[Group]:
    """Checkpoints number the parameters in this order."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    spared = {p for p in trained if p.ndim < 2 and settings.weight_decay_on == "matrices"}
    decays = (part for part in model.modules() if isinstance(part, Decay))
    spared |= {p for part in decays for p in part.parameters(recurse=False) if p.requires_grad}
    hidden = _hidden_matrices(model) if settings.optimizer == "muon" else set()
    apart = spared | hidden
    usual = {
        "lr": settings.learning_rate,
        "betas": settings.betas,
        "weight_decay": settings.weight_decay,
        "rate_factor": 1.0,
        "muon": False,
    }
    groups: list[Group] = [{"params": [p for p in trained if p not in apart]}]
    if hidden:
        groups.append({"params": [p for p in trained if p in hidden], "muon": True})
    if spared:
        groups.append({"params": [p for p in trained if p in spared], "weight_decay": 0.0})
    return [usual | group for group in groups]


def _marked(model: nn.Module, groups: list[Group]) -> list[tuple[Group, Tensor, Group]]:
    """Each parameter whose marks ask for other values than its group has, with those values."""
    marks, found = _marks(model), []
    for group in groups:
        for parameter in group["params"]:
            asked = marks.get(parameter, {}).items()
            if changes := {key: value for key, value in asked if value != group.get(key)}:
                found.append((group, parameter, changes))
    return found


def _marks(model: nn.Module) -> dict[Tensor, Group]:
    """What parameters ask of the optimizer, as in Mamba (`_no_weight_decay`) and S4 (`_optim`)."""
    marks: dict[Tensor, Group] = {}
    for name, parameter in model.named_parameters():
        spared = {"weight_decay": 0.0} if getattr(parameter, "_no_weight_decay", False) else {}
        try:
            own = _OptimMark.model_validate(getattr(parameter, "_optim", None) or {})
        except ValidationError as error:
            raise InputError(
                f"its parameter {name} has _optim = {vars(parameter).get('_optim')!r}. Give a dict "
                "with any of lr, weight_decay, eps (each 0 or more) and betas (two below 1)."
            ) from error
        marks[parameter] = spared | own.model_dump(exclude_none=True)
    return marks


class _OptimMark(BaseModel, extra="forbid"):
    lr: NonNegativeFloat | None = None
    weight_decay: NonNegativeFloat | None = None
    eps: NonNegativeFloat | None = None
    betas: tuple[Beta, Beta] | None = None


def _hidden_matrices(model: nn.Module) -> set[Tensor]:
    look_ups = [part for part in model.modules() if isinstance(part, nn.Embedding | TokenEmbedding)]
    wide: Iterator[Tensor] = (
        p for p in model.parameters() if p.ndim == 2 and min(p.shape) >= MIN_MUON_SIDE
    )
    stacked = {part.weight for part in model.modules() if isinstance(part, Matrices)}
    return {p for p in wide if not p.is_complex()} - {part.weight for part in look_ups} | stacked


class AdamWithMuon(torch.optim.AdamW):
    """Muon moves the groups marked so. torch's own works in bf16, which most CPUs only emulate."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        groups = [group for group in self.param_groups if group["muon"]]
        for group, matrix in [(g, m) for g in groups for m in g["params"] if m.grad is not None]:
            gradient, matrix.grad = matrix.grad, None  # so that AdamW passes over it
            if "momentum" not in (state := self.state[matrix]):
                state.update(momentum=torch.zeros_like(matrix), step=torch.zeros(()))
            momentum = state["momentum"].lerp_(gradient, 1 - MUON_MOMENTUM)
            update = orthogonalize(gradient.lerp(momentum, MUON_MOMENTUM))
            # Scaled to the size of an AdamW step, so that both take the same rate.
            rate = group["lr"] * 0.2 * max(matrix.shape[-2:]) ** 0.5
            matrix.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=rate)
        super().step()


def orthogonalize(matrices: Tensor) -> Tensor:
    """The same singular vectors, with every singular value near 1: five Newton–Schulz steps."""
    rows, columns = matrices.shape[-2:]
    if rows > columns:
        return orthogonalize(matrices.mT).mT
    x: Tensor = matrices.reshape(-1, rows, columns)
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.view_as(matrices)
