"""Fits users' layers into a model: a plain module is wrapped, and a `Mixer` is guarded."""

from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from outrange.core.errors import InputError
from outrange.models.auxiliary import AuxiliaryLosses, is_users
from outrange.models.context import Context, State
from outrange.models.mixers.base import Mixer
from outrange.models.mixers.calling import USUAL_AXES, Axes, Call, find_call
from outrange.models.precision import fragile_in_fp32

MAX_CHUNK = 256
_SHAPE_FAULTS = (RuntimeError, ValueError, AssertionError)


class WrongAxesError(InputError):
    """A layer fails because of the order of its axes, and so at every length."""


def inferences(model: nn.Module) -> list[str]:
    """Say what was inferred about each kind of plain layer, beyond the names of its arguments."""
    plain = [module for module in model.modules() if isinstance(module, PlainMixer)]
    return list({type(m.layer): m.inferred for m in reversed(plain) if m.inferred}.values())


def is_users_mixer(module: nn.Module) -> bool:
    """Whether it is a user's layer, of either kind."""
    return isinstance(module, PlainMixer) or (isinstance(module, Mixer) and is_users(module))


def guard(mixer: Mixer) -> None:
    """Treat a user's `Mixer` as a plain layer is treated: in its precision, losses and shape."""
    # A wrapper would give its weights other names than those of a built-in mixer.
    mixer.forward = partial(_guarded_forward, mixer)  # type: ignore[method-assign]


def _guarded_forward(mixer: Mixer, x: Tensor, context: Context) -> Tensor:
    with fragile_in_fp32(x.device.type):
        returned = type(mixer).forward(mixer, x, context)
    mixed = _checked(returned[0] if isinstance(returned, tuple | list) else returned, x)
    if losses := AuxiliaryLosses.current():
        losses.share = 1.0 if context.counted is None else int(context.counted.sum()) / len(x)
        losses.add_from(mixer, returned, may_have_axis=True)
        losses.share = 1.0
    return mixed


class PlainMixer(Mixer):
    """Lets any module from examples × time × width to the same serve as a mixer."""

    def __init__(self, layer: object, width: int, axes: Axes, built_as: str = "") -> None:
        """`built_as` shows the constructor's call, where more than a name was inferred for it."""
        super().__init__()
        if not isinstance(layer, nn.Module):
            raise InputError("the mixer is not a torch module. Derive it from torch.nn.Module.")
        if isinstance(layer, Mixer):
            raise InputError(
                "a Mixer cannot come from a function or a partial. Name its class as the mixer, "
                "and give its options in mixer_options."
            )
        self.layer, self.call = layer, find_call(layer, width, axes)
        said = [f"is built as {built_as}"] if built_as else []
        said += [f"is given {self.call}"] if str(self.call) else []
        self.inferred = f"the mixer {type(layer).__name__} {', and '.join(said)}" if said else ""
        self.caches = callable(getattr(layer, "decode_step", None))
        self.chunk = 1
        """The layer is given lengths that are a multiple of this."""
        self.has_loss = False
        """The layer has given an auxiliary loss, which padding would distort."""

    def forward(self, x: Tensor, context: Context) -> Tensor:
        with fragile_in_fp32(x.device.type):
            if context.cache:
                return self._decode(context.layout.restore(x), context.state(self)).flatten(0, 1)
            losses = AuxiliaryLosses.current()
            if losses and self.has_loss:
                return self._mix_for_loss(x, context, losses)
            blocks, before = context.layout.blocks(x), len(losses.terms) if losses else 0
            mixed = blocks.join([self._mix(block) for block in blocks.split(x)])
        if losses is None or len(losses.terms) == before:
            return mixed
        del losses.terms[before:]
        self.has_loss = True
        return self.forward(x, context)

    def _mix_for_loss(self, x: Tensor, context: Context, losses: AuxiliaryLosses) -> Tensor:
        """Call the layer for each length, and weigh its loss by that share of the tokens."""
        layout, mixed = context.layout, []
        sizes = [examples * length for examples, length in layout.groups]
        if context.counted is not None:
            sizes = [int(group.sum()) for group in layout.split(context.counted)]
        for group, size in zip(layout.split(x), sizes, strict=True):
            losses.share = size / len(x)
            mixed.append(self._mix(group))
        losses.share = 1.0
        return layout.join(mixed)

    def _mix(self, x: Tensor) -> Tensor:
        time = x.shape[1]
        try:
            return self._call(_lengthened(x, time + -time % self.chunk))[:, :time]
        except _SHAPE_FAULTS as error:
            if self.chunk > 1 or time % (chunk := self._find_chunk(x)) == 0:
                if axes := self._better_axes(x):
                    raise WrongAxesError(
                        f"the mixer seems to want {axes.replace('-', ' × ')}, and was given "
                        f'{self.call.axes.replace("-", " × ")}. Set mixer_axes = "{axes}".'
                    ) from error
                raise
        self.chunk = chunk
        return self._mix(x)

    @torch.no_grad()
    def _find_chunk(self, x: Tensor) -> int:
        """The least length whose multiples the layer takes; 1 if padding is no mend."""
        with torch.random.fork_rng([x.device] if x.is_cuda else []):
            for chunk in range(1, MAX_CHUNK + 1):
                try:
                    for count in 1, 2, 3:
                        self._call(_lengthened(x[:2], count * chunk))
                except _SHAPE_FAULTS:
                    continue
                return chunk
        return 1

    @torch.no_grad()
    def _better_axes(self, x: Tensor) -> Axes | None:
        """Give the other place of the width, if the layer takes short inputs only with that."""

        def runs(call: Call, time: int) -> bool:
            short = _lengthened(x[:2], time)
            try:
                _checked(call.run(self.layer, short)[0], short)
            except _SHAPE_FAULTS:
                return False
            return True

        axes: Axes = USUAL_AXES if self.call.axes == "batch-width-time" else "batch-width-time"
        other, times = replace(self.call, axes=axes), {7, 8} - {x.shape[2]}
        return axes if all(runs(other, n) and not runs(self.call, n) for n in times) else None

    def _call(self, x: Tensor) -> Tensor:
        output, returned = self.call.run(self.layer, x)
        mixed = _checked(output, x)
        if losses := AuxiliaryLosses.current():
            # For a lone example, the shape (1,) may also be a state with one number for each.
            losses.add_from(self.layer, returned, may_have_axis=len(x) > 1 or self.has_loss)
        return mixed

    def _decode(self, x: Tensor, state: State) -> Tensor:
        # Which dimension of the layer's state counts examples is unknown, so finished ones stay.
        live, examples = len(x), state.setdefault("examples", len(x))
        (kept,), outputs = state.get("layer", (None,)), []
        for token in F.pad(x, (0, 0, 0, 0, 0, examples - live)).split(1, dim=1):
            returned = self.layer.decode_step(self.call.swap(token), kept)  # type: ignore[operator]
            if not (isinstance(returned, tuple) and len(returned) == 2):
                raise InputError("the mixer's decode_step must return a pair: (output, state).")
            outputs.append(_checked(self.call.swap(returned[0]), token))
            kept = returned[1]
        state["layer"] = (kept,)
        return torch.cat(outputs, dim=1)[:live]


def _lengthened(x: Tensor, time: int) -> Tensor:
    """Pad by repeating the last token, since a layer that normalizes zeros could spread a NaN."""
    if time == x.shape[1]:
        return x
    return x[:, torch.arange(time, device=x.device).clamp(max=x.shape[1] - 1)]


def _checked(mixed: object, x: Tensor) -> Tensor:
    if isinstance(mixed, Tensor) and mixed.shape == x.shape:
        return mixed
    given = tuple(mixed.shape) if isinstance(mixed, Tensor) else f"a {type(mixed).__name__}"
    rows = "tokens" if x.ndim == 2 else "batch × time"
    raise InputError(
        f"the mixer was given a tensor of shape {tuple(x.shape)} and returned {given}. "
        f"Return one tensor of the same shape: {rows} × width."
    )
