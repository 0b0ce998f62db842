"""Raw numbers to a forecaster's batches, and forecasts by feeding it its own estimates."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from outrange.models.auxiliary import output_of
from outrange.models.layout import to_device
from outrange.models.numeric.forecaster import Forecaster, ForecasterOptions, WindowBatch
from outrange.tasks.numeric.windows import Floats, Frame

# Forecasts stop growing this many times short of overflow, so a further step stays finite.
HEADROOM = 1e6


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
