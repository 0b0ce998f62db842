"""The tidy table, as a frame and as results.csv: a row for each seed, split and metric."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from os import PathLike

import pandas as pd

from outrange.core.escaping import for_spreadsheet
from outrange.verdicts.groups import summarize_group
from outrange.verdicts.results import load_results
from outrange.verdicts.summary import GroupSummary

COLUMNS = (
    *("task", "model", "seed", "split", "metric", "value", "baseline"),
    *("verdict", "parameters", "examples_seen", "train_seconds", "run", "holds_to"),
    *("state_size", "state_length"),
)
# A column keeps its type where seeds have no scores yet.
_TYPES = {
    **dict.fromkeys(["value", "baseline", "train_seconds"], "float64"),
    **dict.fromkeys(
        ["parameters", "examples_seen", "holds_to", "state_size", "state_length"], "Int64"
    ),
}


def results_frame(*folders: str | PathLike[str]) -> pd.DataFrame:
    """A row for each task, model, seed, split and metric of one or more study folders.

    It is read from the runs, so it is current even while a study is running. Nothing is written.
    Where runs are missing, their scores come from the folder's report.
    """
    header, *rows = _table([summarize_group(group) for group in load_results(folders).groups])
    return pd.DataFrame(rows, columns=header).astype(_TYPES)


def results_csv(groups: Sequence[GroupSummary]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(
        [for_spreadsheet(cell) if isinstance(cell, str) else cell for cell in row]
        for row in _table(groups)
    )
    return text.getvalue()


def _table(groups: Sequence[GroupSummary]) -> Iterator[list[object]]:
    """The header, and then the rows."""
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
            state = (run.state_size, run.state_length)
            yield (*whose, *score, run.verdict, *cost, run.run, run.holds_to, *state)
