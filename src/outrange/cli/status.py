"""The `status` command."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

import outrange
from outrange.cli import printing
from outrange.cli.arguments import Json
from outrange.cli.tables import print_table
from outrange.core.escaping import printable
from outrange.core.formatting import duration, percent

MAX_ROWS = 40
_URGENCY = ("training", "testing", "failed", "stopped", "diverged", "waiting", "done")


def status(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A study folder.")],
    as_json: Json = False,
) -> None:
    """Show each run's state, step, latest scores and time left."""
    found = outrange.study_status(folder)
    if as_json:
        return printing.print_json(found)
    shown = found.runs
    if len(shown) > MAX_ROWS:
        shown = sorted(shown, key=lambda run: _URGENCY.index(run.state))[:MAX_ROWS]
    splits = list(dict.fromkeys(split for run in shown for split in run.scores))
    rows = [
        [
            f"{printable(run.task)}\n  {printable(run.model)}",
            f"{run.state}\n{'trial' if run.seed is None else f'seed {run.seed}'}",
            f"{run.step:,}/{run.steps:,}\n"
            + (f"{duration(run.seconds_left)} left" if run.seconds_left else ""),
            "–" if run.loss is None else f"{run.loss:.3f}",
            *(percent(run.scores.get(split)) for split in splits),
        ]
        for run in shown
    ]
    print_table(["task\n  model", "state", "step", "loss", *map(printable, splits)], rows, left=2)
    counts = Counter(run.state for run in found.runs)
    print(f"{printable(found.name)}: {', '.join(f'{n} {state}' for state, n in counts.items())}.")
    print("Scores are the headline metric in %. Until a run is tested, they are of a small sample.")
    if len(shown) < len(found.runs):
        print(f"Of its {len(found.runs):,} runs, {MAX_ROWS} are shown. --json has them all.")
    return None
