"""Gives scores, examples, curves and trials as pandas frames, and the scores as results.csv."""

import csv
import io
import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike

import pandas as pd

from outrange.core.errors import InputError
from outrange.core.escaping import for_spreadsheet
from outrange.verdicts.groups import summarize_group
from outrange.verdicts.results import Results, StoredGroup, StoredRun, load_results
from outrange.verdicts.summary import GroupSummary

COLUMNS = (
    *("task", "model", "seed", "split", "metric", "value", "baseline"),
    *("verdict", "parameters", "examples_seen", "train_seconds", "run", "holds_to"),
    *("state_size", "state_length", "examples_needed"),
)
# A column keeps its type where seeds have no scores yet.
_TYPES = {
    **dict.fromkeys(["value", "baseline", "train_seconds"], "float64"),
    **dict.fromkeys(["parameters", "examples_seen", "examples_needed", "holds_to"], "Int64"),
    **dict.fromkeys(["state_size", "state_length"], "Int64"),
}


def results_frame(*folders: str | PathLike[str]) -> pd.DataFrame:
    """Read study folders into a frame with a row for each task, model, seed, split and metric.

    It is read from the runs, so it is current even while a study is running. Nothing is written.
    Where runs are missing, their scores come from the folder's report.
    """
    header, *rows = _table([summarize_group(group) for group in load_results(folders).groups])
    return pd.DataFrame(rows, columns=header).astype(_TYPES)


def examples_frame(*folders: str | PathLike[str]) -> pd.DataFrame:
    """Read study folders into a frame with a row for each tested example.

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
    """Read study folders into a frame with a row for each logged step and split.

    A row has the `loss`, and the `headline` score, which is NaN where it was not measured. The
    frame is current while a study runs.
    """
    results, columns = load_results(folders), ["split", "step", "loss", "headline"]
    tables = (
        _led_by(curves[columns], **_whose(group, run))
        for group in results.groups
        for run in group.runs
        if (curves := run.folder.curves()) is not None
    )
    return _joined(tables, results, "curves", columns)


def trials_frame(*folders: str | PathLike[str]) -> pd.DataFrame:
    """Read study folders into a frame with a row for each trial of [tune], the losers included.

    A row has the trial's values as `tune_NAME`, whether it was `chosen`, its `val_loss`, whether
    it `diverged`, its `steps`, and its `run`. A trial that has not finished has no loss.
    """
    rows = []
    for group in load_results(folders).groups:
        for trial in group.entry.trials:
            fit = group.study.run(trial.run).fit()
            rows.append(
                {
                    "task": group.task.label,
                    "model": group.model,
                    "run": trial.run,
                    **(fit.model_dump(include={"val_loss", "diverged", "steps"}) if fit else {}),
                    **{f"tune_{name}": value for name, value in trial.values.items()},
                    "chosen": trial.chosen,
                }
            )
    tuned = dict.fromkeys(name for row in rows for name in row if name.startswith("tune_"))
    types = {"chosen": "bool", "val_loss": "float64", "diverged": "boolean", "steps": "Int64"}
    return pd.DataFrame(rows, columns=["task", "model", *tuned, *types, "run"]).astype(types)


def results_csv(groups: Sequence[GroupSummary]) -> str:
    """Write results.csv, which has a row for each seed, split and metric."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [for_spreadsheet(cell) if isinstance(cell, str) else cell for cell in row]
        for row in _table(groups)
    )
    return text.getvalue()


def _table(groups: Sequence[GroupSummary]) -> Iterator[list[object]]:
    """Give the header, and then the rows."""
    facts = list(dict.fromkeys(name for group in groups for name in group.facts))
    axes = list(dict.fromkeys(name for group in groups for name in group.grid))
    yield [*COLUMNS, *(f"fact_{name}" for name in facts), *(f"grid_{name}" for name in axes)]
    for group in groups:
        values = [*map(group.facts.get, facts), *map(group.grid.get, axes)]
        cells = [json.dumps(v) if isinstance(v, list | dict) else v for v in values]
        yield from ([*row, *cells] for row in _rows(group))


def _rows(group: GroupSummary) -> Iterator[tuple[object, ...]]:
    for run in group.runs:
        scores: list[tuple[object, ...]] = [
            (split, metric, value, run.baselines[split][metric])
            for split, metrics in run.splits.items()
            for metric, value in metrics.items()
        ]
        scores += [
            (split, f"cause:{cause}", share, None)
            for split, shares in run.causes.items()
            for cause, share in shares.items()
        ]
        scores += [
            row
            for family, own in group.families.items()
            for split, cell in own.splits.items()
            if (seed := cell.seeds.get(run.seed))
            for row in [
                (split, f"squared_error:{family}", seed.error, seed.baseline),
                (split, f"skill:{family}", seed.skill, None),
            ]
        ]
        # A seed without scores keeps a row, so that none is dropped.
        for score in scores or [(None,) * 4]:
            cost = (run.parameters, run.examples_seen, run.train_seconds)
            whose = (group.task, group.model, run.seed)
            later = (run.state_size, run.state_length, run.examples_needed)
            yield (*whose, *score, run.verdict.value, *cost, run.run, run.holds_to, *later)


def _whose(group: StoredGroup, run: StoredRun) -> dict[str, str | int]:
    return {"task": group.task.label, "model": group.model, "seed": run.entry.seed}


def _led_by(table: pd.DataFrame, **first: str | int) -> pd.DataFrame:
    """Put some columns first, renaming any of a task's coordinates that has such a name."""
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
