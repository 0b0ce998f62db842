"""The objective `forecast`: train on the next value, and predict by rolling out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outrange.core.examples import Example, Prediction
from outrange.engine.objectives.base import Objective, Pass
from outrange.models.auxiliary import output_of
from outrange.models.forecaster import Forecaster, ForecasterOptions, WindowBatch
from outrange.models.layout import to_device
from outrange.tasks.numeric.windows import Floats, Frame, Window, squared_errors

# Forecasts stop growing this many times short of overflow, so a further step stays finite.
HEADROOM = 1e6


@dataclass(frozen=True)
class WindowPass(Pass):
    error_units: Tensor  # examples × 1
    """One of the model's units, in the deviations that the task measures errors in."""


class Forecasting(Objective):
    def _arrays(self, examples: Sequence[Example]) -> tuple[Floats, NDArray[np.int64], Frame]:
        """The windows, their families, and the frame that the model has them in."""
        own, options = cast(Sequence[Window], examples), self.model.options
        windows = known = np.array([example.prompt for example in own], float)
        if options.normalize_by == "sequence":
            known = np.array([example.sequence for example in own], float)
        return windows, np.array([example.family for example in own]), frame_of(known, options)

    def collate(self, examples: Sequence[Example]) -> WindowPass:
        windows, families, frame = self._arrays(examples)
        targets = frame.normalize(np.array([e.answer[:1] for e in examples], frame.center.dtype))
        units = np.array([[example.unit] for example in cast(Sequence[Window], examples)])
        columns = targets, np.ones_like(targets), frame.scale / units
        return WindowPass(
            window_batch(windows, frame, families, self.device),
            *(to_device(column.astype(np.float32), self.device) for column in columns),
        )

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square()

    def loss_sum(self, one: Pass) -> Tensor:
        """Out of training it is the task's error at one step, so that models' curves compare."""
        if not self.model.training:
            units = cast(WindowPass, one).error_units
            return (self.losses(self.outputs(one.batch), one.targets) * units.square()).sum()
        with self.precision():
            losses: Tensor = self.model.loss(one.batch, one.targets)
        return (losses * one.weights).sum()

    @torch.no_grad()
    def predict_pass(self, examples: Sequence[Example]) -> list[Prediction]:
        windows, families, frame = self._arrays(examples)
        horizon = len(examples[0].answer)
        fixed = frame if self.model.options.normalize_by == "sequence" else None
        with self.precision():
            forecasts = roll_out(self.model, windows, families, horizon, self.device, fixed)
            gate = self.model.gate_weights(window_batch(windows, frame, families, self.device))
        weights = {name: column.tolist() for name, column in gate.items()}
        return [
            Prediction(
                self.task.spell(forecast),
                loss=_loss(forecast.tolist(), cast(Window, examples[row])),
                gate={name: column[row] for name, column in weights.items()},
            )
            for row, forecast in enumerate(forecasts)
        ]


def frame_of(rows: Floats, options: ForecasterOptions) -> Frame:
    return Frame.of(rows.astype(options.arithmetic), options.deviation_floor)


def window_batch(
    windows: Floats, frame: Frame, families: NDArray[np.int64], device: torch.device
) -> WindowBatch:
    windows = windows.astype(frame.center.dtype)
    levels = Frame(0 * frame.center, frame.scale).normalize(windows[:, -1:])
    arrays = frame.normalize(windows).astype(np.float32), levels.astype(np.float32), families
    return WindowBatch(*(to_device(array, device) for array in arrays))


@torch.no_grad()
def roll_out(
    model: Forecaster[Any],
    windows: Floats,
    families: NDArray[np.int64],
    horizon: int,
    device: torch.device,
    fixed: Frame | None = None,
) -> NDArray[np.float64]:
    """examples × horizon. Each step is normalized from its own window, unless a frame is fixed."""
    size, limit = windows.shape[1], float(np.finfo(model.options.arithmetic).max) / HEADROOM
    values = np.hstack([windows.clip(-limit, limit), np.zeros((len(windows), horizon))])
    for step in range(horizon):
        window = values[:, step : step + size]
        frame = fixed or frame_of(window, model.options)
        batch = window_batch(window, frame, families, device)
        estimates = output_of(model(batch)).float().cpu().numpy()
        with np.errstate(over="ignore"):
            values[:, step + size] = frame.restore(estimates)[:, 0].clip(-limit, limit)
    return values[:, size:]


def _loss(forecast: list[float], example: Window) -> float:
    """The logarithm keeps one wild Collatz step from deciding a tuning."""
    if any(map(math.isnan, forecast)):
        return math.nan
    return math.log1p(fmean(squared_errors(forecast, example.answer.tolist(), example.unit)))
