"""Forecasts from a trained hybrid model: the one that ships in the package, or a user's run."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from outrange.core.errors import InputError, located
from outrange.core.options import revision_of
from outrange.engine.checkpoints import load_weights
from outrange.engine.objectives.forecasting import roll_out
from outrange.models.hybrid import WINDOW, Hybrid, HybridOptions
from outrange.store.folders import RunFolder
from outrange.store.records import RunConfig
from outrange.tasks import make_task

SHIPPED = Path(__file__).parent / "data" / "hybrid"
ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class HybridForecaster:
    model: Hybrid
    window: int = WINDOW
    """How many values it needs."""

    def forecast(self, histories: NDArray[np.float64], horizon: int) -> NDArray[np.float64]:
        """From sequences × at least `window` values to sequences × horizon, family unknown."""
        histories = np.asarray(histories, np.float64)
        if histories.ndim != 2 or histories.shape[1] < self.window:
            raise InputError(
                f"the hybrid model needs rows of at least {self.window} values, and got the shape "
                f"{histories.shape}. Give more values, or choose another method."
            )
        windows = histories[:, -self.window :]
        if not np.isfinite(windows).all():
            raise InputError("the hybrid model needs finite values. Remove the others.")
        if horizon < 1:
            raise InputError(f"the horizon is {horizon}. Ask for at least 1.")
        forecasts = np.repeat(windows[:, -1:], horizon, axis=1)
        # A flat window has no deviation to scale an estimate by, so it stays as it is.
        moving = np.flatnonzero((windows != windows[:, -1:]).any(axis=1))
        for start in range(0, len(moving), ROWS_AT_ONCE):
            rows = moving[start : start + ROWS_AT_ONCE]
            unknown = np.zeros(len(rows), np.int64)
            forecasts[rows] = roll_out(
                self.model, windows[rows], unknown, horizon, torch.device("cpu")
            )
        return forecasts


def load_hybrid(run: Path | None = None) -> HybridForecaster:
    """The model of a run's folder; by default, the shipped one."""
    return _shipped() if run is None else _load(RunFolder(Path(run)))


@cache
def _shipped() -> HybridForecaster:
    return _load(RunFolder(SHIPPED))


def _load(folder: RunFolder) -> HybridForecaster:
    config = _finished_config(folder)
    with located(folder.path):
        options = HybridOptions.parse(config.model.options)
        if options.normalize_by == "sequence":
            raise InputError(
                "its model is normalized by the whole sequence, so it needs the future. "
                'Train one with normalize_by = "window".'
            )
        if options.family_embedding and not options.unknown_share:
            raise InputError(
                "its model must be told the family. Train one with an unknown_share above 0."
            )
        # A user's task would have to be executed, and all it decides is the number of families.
        if config.task.name != "numeric":
            raise InputError(f"it was trained on {config.task.name}. Name a run of numeric.")
        vocabulary = make_task(config.task.name, config.task.options).vocabulary
    with torch.random.fork_rng([]):
        model = Hybrid(options, vocabulary)
    load_weights(folder.weights, model)
    return HybridForecaster(model.eval())


def _finished_config(folder: RunFolder) -> RunConfig:
    config = folder.finished_config()
    if config.model.name != "hybrid":
        raise InputError(f"{folder.path} is a run of {config.model.name}. Name a run of hybrid.")
    folder.check_revision(config.model, revision_of(Hybrid))
    return config
