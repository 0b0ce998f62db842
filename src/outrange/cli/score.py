"""The `score` command."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import outrange
from outrange.cli import printing
from outrange.cli.arguments import Json, TaskName, TaskOptions
from outrange.cli.streams import results_alone
from outrange.cli.tables import print_table
from outrange.core import formatting
from outrange.core.formatting import count, percent
from outrange.readers.toml import parse_assignments

if TYPE_CHECKING:
    from outrange import ScoredFile


def score(
    task: TaskName,
    file: Annotated[Path, typer.Argument(help="A table with input, target and pred.")],
    assignments: TaskOptions = None,
    force: Annotated[
        bool, typer.Option("--force", help="Count answers that cannot be read as wrong.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Score predictions made elsewhere, and give a verdict."""
    with results_alone():
        scored = outrange.score(task, file, parse_assignments(assignments or []), force=force)
    for warning in scored.warnings:
        print(f"outrange: warning: {warning}", file=sys.stderr)
    return printing.print_json(scored) if as_json else _print_scores(scored)


def _print_scores(scored: "ScoredFile") -> None:
    metrics = dict.fromkeys(metric for best in scored.baselines.values() for metric in best)
    rows = [["examples", *(count(int(split["n"])) for split in scored.splits.values())]]
    for metric in metrics:
        cells = [
            f"{formatting.score(scores.get(metric), metric)} "
            f"[{formatting.score(scored.baselines[split].get(metric), metric)}]"
            for split, scores in scored.splits.items()
        ]
        rows.append([metric, *cells])
    print_table(["% [best baseline]", *scored.splits], rows)
    if causes := dict.fromkeys(cause for shares in scored.causes.values() for cause in shares):
        print()
        rows = [[c, *(percent(shares.get(c)) for shares in scored.causes.values())] for c in causes]
        print_table(["wrong, % of all answers", *scored.causes], rows)
    far = f"; on far: {scored.far_verdict}" if scored.far_verdict else ""
    reach = "" if scored.holds_to is None else f"; holds to length {count(scored.holds_to)}"
    print(f"\nVerdict, by {scored.headline}: {scored.verdict}{reach}{far}")
    for note in scored.notes:
        print(note)
