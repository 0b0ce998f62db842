"""The `sample` command."""

import json
from typing import Annotated

import typer

import outrange
from outrange.cli.arguments import TaskName, TaskOptions
from outrange.cli.streams import results_alone
from outrange.readers.toml import parse_assignments


def sample(
    task: TaskName,
    split: Annotated[str, typer.Option(help="train, val, id, or an outside split.")] = "train",
    n: Annotated[int, typer.Option("-n", help="How many examples.")] = 10,
    seed: Annotated[int, typer.Option(help="A run with this seed gets the same examples.")] = 0,
    assignments: TaskOptions = None,
) -> None:
    """Print examples of a split as JSON Lines."""
    with results_alone() as output:
        rule = outrange.make_task(task, parse_assignments(assignments or []))
        for example in rule.stream(split, n, seed):
            print(json.dumps(example.as_row()), file=output)
