"""Builds and steps an optimizer that a user names, and stores all of its state for resuming."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from outrange.core.errors import InputError, located
from outrange.core.formatting import some_of
from outrange.engine.checkpoints import changes_as_tensors, take_changes
from outrange.engine.layer_state import HeldValues
from outrange.engine.optimizers import parameter_groups, set_rate
from outrange.engine.settings import TrainSettings
from outrange.usercode import describe_fault, shown

MakeOptimizer = Callable[..., Any]
_SPELLED_APART = ("state", "param_groups")


class OwnOptimizer(Optimizer):
    """Stands for a user's optimizer in the loop, and spells its state as checkpoints need it.

    torch's `state_dict` would leave out a count that the optimizer keeps in an attribute, and its
    `load_state_dict` would cast the state to the parameters' type.
    """

    def __init__(self, make: MakeOptimizer, model: nn.Module, settings: TrainSettings) -> None:
        shared = {"weight_decay": settings.weight_decay, "betas": settings.betas}
        arguments = {key: value for key, value in shared.items() if key in _keywords_of(make)}
        arguments |= {"lr": settings.learning_rate, **settings.optimizer_options}
        groups = _groups_for(model, settings, "weight_decay" in arguments)
        # Some optimizers take parameters alone, so groups are given only where they differ.
        is_plain = len(groups) == 1 and len(groups[0]) == 1
        self._inner: Optimizer = make(groups[0]["params"] if is_plain else groups, **arguments)
        if not isinstance(self._inner, Optimizer):
            raise InputError("it is no optimizer. Derive it from torch.optim.Optimizer.")
        if hasattr(self._inner, "eval"):
            raise InputError(
                "it has other weights for testing than for training, which a run cannot store. "
                "Train it in your own loop, with outrange.loader."
            )
        self.param_groups = self._inner.param_groups
        for group in self.param_groups:
            group["rate_factor"] = float(group["lr"]) / settings.learning_rate
        self._model, self._parameters = model, list(model.parameters())
        self._built = HeldValues(self._held(), self._parameters[0].device)

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._model.zero_grad()

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        self._inner.step()

    @property
    def lost_state(self) -> list[str]:
        """What has changed in it and cannot be stored."""
        return self._built.changes(self._held()).lost

    def state_dict(self) -> dict[str, Any]:
        return {"state": {0: changes_as_tensors(self._built.changes(self._held()))}}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        held = self._held()
        self._built.apply(take_changes(state_dict["state"].get(0, {})), held)
        for name, part in self._parts():
            state = held[f"{name}.state"]
            part.state.clear()
            part.state.update(
                {self._parameters[k] if type(k) is int else k: v for k, v in state.items()}
            )
            for owner, _, key in (path.rpartition(".") for path in held):
                if owner == name and key not in _SPELLED_APART:
                    vars(part)[key] = held[f"{name}.{key}"]

    def _parts(self) -> Iterator[tuple[str, Optimizer]]:
        """Yield it and the optimizers that it wraps, each with a name."""
        parts = [(type(self._inner).__name__, self._inner)]
        for name, part in parts:
            yield name, part
            for key, value in vars(part).items():
                for number, inner in enumerate(_optimizers_in(value)):
                    if all(inner is not known for _, known in parts):
                        parts.append((f"{name}.{key}[{number}]", inner))

    def _held(self) -> dict[str, Any]:
        """Give all that it holds, by name. The parameters that key its state become numbers."""
        numbers = {id(parameter): number for number, parameter in enumerate(self._parameters)}
        held: dict[str, Any] = {}
        for name, part in self._parts():
            state = {numbers.get(id(key), key): value for key, value in part.state.items()}
            own = {**_attributes(part), "state": state, "param_groups": part.param_groups}
            held |= {f"{name}.{key}": value for key, value in own.items()}
        return held


def _attributes(optimizer: Optimizer) -> dict[str, Any]:
    own = vars(optimizer).items()
    return {k: v for k, v in own if k not in _SPELLED_APART and not _optimizers_in(v)}


def _optimizers_in(value: Any) -> list[Optimizer]:
    items = value.values() if isinstance(value, dict) else value
    items = items if isinstance(value, dict | list | tuple) else [value]
    return [item for item in items if isinstance(item, Optimizer)]


def _keywords_of(make: MakeOptimizer) -> set[str]:
    """Name the arguments that it takes, with those that `**kwargs` hands on to a base class."""
    names: set[str] = set()
    for part in make.__mro__ if isinstance(make, type) else [make]:
        parameters = inspect.signature(part).parameters.values()
        names |= {parameter.name for parameter in parameters}
        if part is Optimizer or not any(p.kind is p.VAR_KEYWORD for p in parameters):
            break
    return names


def _groups_for(model: nn.Module, settings: TrainSettings, decays: bool) -> list[dict[str, Any]]:
    """Gather the parameters by the values in which they differ from those of [train]."""
    usual = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay}
    found: dict[tuple[Any, ...], list[Tensor]] = {}
    for group in parameter_groups(model, settings):
        own = {key: group[key] for key in (*usual, "eps") if group.get(key) != usual.get(key)}
        own |= {"betas": group["betas"]} if group["betas"] != settings.betas else {}
        if own.get("weight_decay") and not decays:
            raise InputError(
                "it takes no weight_decay, which some parameters are given. Remove it."
            )
        found.setdefault(tuple(own.items()), []).extend(group["params"])
    return [{"params": held, **dict(own)} for own, held in found.items() if held]


def check_optimizer(make: MakeOptimizer, spare: nn.Module, settings: TrainSettings) -> list[str]:
    """Refuse an optimizer that cannot take a step, and say what it ignores. It spoils `spare`."""
    name = f"optimizer {shown(settings.optimizer)}"
    with located(name), torch.random.fork_rng([]):
        try:
            optimizer = OwnOptimizer(make, spare, settings)
            for parameter in spare.parameters():
                parameter.grad = torch.randn_like(parameter) if parameter.requires_grad else None
            optimizer.step()
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                "it is built as Name(parameters, lr=..., **optimizer_options), and stepped with no "
                f"closure. That fails: {describe_fault(error)}"
            ) from error
        return [f"the {name} {text}" for text in _ignored(make, optimizer, spare, settings)]


def _ignored(
    make: MakeOptimizer, built: OwnOptimizer, spare: nn.Module, settings: TrainSettings
) -> Iterator[str]:
    held = {parameter for group in built.param_groups for parameter in group["params"]}
    if left := [n for n, p in spare.named_parameters() if p.requires_grad and p not in held]:
        yield f"leaves {some_of(left)} out of its param_groups, so it may never train them."
    is_asked = settings.weight_decay and "weight_decay" in settings.model_fields_set
    if is_asked and "weight_decay" not in _keywords_of(make):
        yield "has no argument weight_decay, so train.weight_decay does nothing."
    before = [parameter.detach().clone() for parameter in spare.parameters()]
    with suppress(Exception):  # one that fails at a rate of 0 does read the rate
        set_rate(fresh := OwnOptimizer(make, spare, settings), 0.0)
        fresh.step()
        if any(
            (a - b).abs().gt(1e-6).any() for a, b in zip(before, spare.parameters(), strict=True)
        ):
            yield (
                "moves the weights at a rate of 0, so it may not follow the schedule. Let it read "
                "lr from its param_groups in each step, and hand that to any optimizer inside it."
            )
