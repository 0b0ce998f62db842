"""Hands each new point of the curves to a user's logger, and to TensorBoard."""

import re
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from outrange.core.errors import first_line, import_extra
from outrange.runs.progress import CurveNews, Reporter
from outrange.studies.budgets import possible_runs
from outrange.studies.spec.groups import Group

Logger = Callable[[dict[str, Any]], object]
"""It gets task, model, seed, run, step and steps, and values such as `val/loss`."""


class Logbook:
    """Listens to a reporter. Workers' news comes on several threads, and is passed on in turn."""

    def __init__(
        self,
        groups: Sequence[Group],
        seeds: Sequence[int],
        loggers: Sequence[Logger],
        reporter: Reporter,
    ) -> None:
        self.loggers, self.reporter, self._turn = list(loggers), reporter, threading.Lock()
        self._runs = {
            setup.run_name(seed): (group, seed, setup.task.headline)
            for group in reversed(groups)
            for setup, seed in possible_runs(group, seeds)
        }

    def __call__(self, news: CurveNews) -> None:
        group, seed, metric = self._runs[news["run"]]
        row = {"task": group.task_label, "model": group.model_label, "seed": seed}
        row |= {key: news[key] for key in ("run", "step", "steps")}
        for split, loss, headline in news["points"]:
            row[f"{split}/loss"] = loss
            if headline is not None:
                row[f"{split}/{metric}"] = headline
        with self._turn:
            for logger in list(self.loggers):
                try:
                    logger(dict(row))
                except Exception as error:  # the curves are stored, so training is worth more
                    self.loggers.remove(logger)
                    self.reporter.note(
                        f"a logger failed, and is not called again: {type(error).__name__}: "
                        f"{first_line(error)}"
                    )


def tensorboard_logger(folder: Path) -> Logger:
    import_extra("tensorboard", "tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    def log(row: dict[str, Any]) -> None:
        names = row["task"], row["model"], f"seed {row['seed']} {row['run'][:6]}"
        place = folder.joinpath(*(re.sub(r"[^\w=,() -]", "_", name)[:80] for name in names))
        # A file for each point, since a run may end at any of them and a study has many runs.
        with SummaryWriter(place, filename_suffix=f".{row['step']}") as writer:
            for key in filter(lambda key: "/" in key, row):
                writer.add_scalar(key, row[key], row["step"])

    return log
