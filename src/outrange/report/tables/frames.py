"""Every tested example and every point of the curves, as pandas frames."""

import warnings
from collections.abc import Iterable
from os import PathLike

import pandas as pd

from outrange.core.errors import InputError
from outrange.verdicts.results import Results, StoredGroup, StoredRun, load_results


def examples_frame(*folders: str | PathLike[str]) -> pd.DataFrame:
    """A row for each tested example of one or more study folders.

    After `task`, `model`, `seed` and `split` come its `input` and `target`, the model's `pred`,
    its coordinates, such as `length`, and its scores.
    """
    results = load_results(folders)
    tables = (
        _led_by(run.examples(split), **_whose(group, run), split=split)
        for group in results.groups
        for run in group.runs
        for split in run.tests
    )
    return _joined(tables, results, "examples", ["split", "input", "target", "pred"])


def curves_frame(*folders: str | PathLike[str]) -> pd.DataFrame:
    """A row for each logged step and split, with its `loss` and its `headline` score.

    It is current while a study runs. `headline` is NaN where it was not measured.
    """
    results, columns = load_results(folders), ["split", "step", "loss", "headline"]
    tables = (
        _led_by(curves[columns], **_whose(group, run))
        for group in results.groups
        for run in group.runs
        if (curves := run.folder.curves()) is not None
    )
    return _joined(tables, results, "curves", columns)


def _whose(group: StoredGroup, run: StoredRun) -> dict[str, str | int]:
    return {"task": group.task.label, "model": group.model, "seed": run.entry.seed}


def _led_by(table: pd.DataFrame, **first: str | int) -> pd.DataFrame:
    """A task's coordinate may have one of these names."""
    own = table.rename(columns={name: f"example_{name}" for name in first})
    return own.assign(**first)[[*first, *own.columns]]


def _joined(
    tables: Iterable[pd.DataFrame], results: Results, what: str, columns: list[str]
) -> pd.DataFrame:
    found = [table for table in tables if len(table)]
    if lost := next((group for group in results.groups if group.earlier), None):
        missing = f"files are missing from {lost.study.path / 'runs'}"
        if not found:
            raise InputError(
                f"{missing}, and only they hold the {what}. Get the whole folder, or use "
                "results_frame, which has the scores."
            )
        warnings.warn(f"{missing}, so the frame lacks some {what}", stacklevel=3)
    if not found:
        return pd.DataFrame(columns=["task", "model", "seed", *columns])
    return pd.concat(found, ignore_index=True)
