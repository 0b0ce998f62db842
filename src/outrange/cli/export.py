"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer

import outrange
from outrange.cli.arguments import TaskName, TaskOptions
from outrange.cli.streams import results_alone
from outrange.readers.toml import parse_assignments


def export(
    task: TaskName,
    out: Annotated[Path, typer.Option(help="The folder for the files.", metavar="DIR")],
    format: Annotated[str, typer.Option(help="jsonl, parquet or lm-eval.")] = "jsonl",
    splits: Annotated[
        list[str] | None,
        typer.Option("--split", help="A split to export; repeat it. By default, all but far."),
    ] = None,
    n: Annotated[
        int | None,
        typer.Option("-n", help="Examples in each split. By default 1,000, and all of train."),
    ] = None,
    seed: Annotated[int, typer.Option(help="A run with this seed gets the same examples.")] = 0,
    assignments: TaskOptions = None,
    shots: Annotated[
        int | None, typer.Option(help="For lm-eval: worked examples in each prompt. By default 8.")
    ] = None,
    instruction: Annotated[
        str | None, typer.Option(help="For lm-eval: text before the worked examples.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="For lm-eval: its name there. By default outrange_TASK.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files that hold something else.")
    ] = False,
) -> None:
    """Write a task's splits for other tools, and print the files' paths."""
    with results_alone():
        paths = outrange.export(
            task,
            out,
            format,
            options=parse_assignments(assignments or []),
            splits=splits or (),
            n=n,
            seed=seed,
            shots=shots,
            instruction=instruction,
            name=name,
            overwrite=overwrite,
        )
    print(*paths, sep="\n")
