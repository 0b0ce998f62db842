"""results.csv: one row for each task, model, seed, split and metric."""

import csv
import io
import json
from collections.abc import Iterator, Sequence

from outrange.report.summary import GroupSummary

COLUMNS = (
    *("task", "model", "seed", "split", "metric", "value", "baseline"),
    *("verdict", "parameters", "examples_seen", "train_seconds", "run"),
)


def results_csv(groups: Sequence[GroupSummary]) -> str:
    text = io.StringIO()
    facts = list(dict.fromkeys(name for group in groups for name in group.facts))
    rows = (
        [_as_text(cell) for cell in (*row, *map(group.facts.get, facts))]
        for group in groups
        for row in _rows(group)
    )
    csv.writer(text).writerows([[*COLUMNS, *(f"fact_{name}" for name in facts)], *rows])
    return text.getvalue()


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
            yield (group.task, group.model, run.seed, *score, run.verdict, *cost, run.run)


def _as_text(cell: object) -> object:
    """Keeps a spreadsheet from running a user's label as a formula."""
    if isinstance(cell, list | dict):
        return json.dumps(cell)
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula else cell
