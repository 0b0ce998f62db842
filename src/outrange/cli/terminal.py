"""Writes to the terminal: results alone on standard output, as any text, a table or JSON."""

import dataclasses
import io
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import TYPE_CHECKING, TextIO

from outrange.core.escaping import without_controls
from outrange.verdicts.findings import Verdict

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

_TONES: dict[str, str] = {
    Verdict.GENERALIZES: "green",
    Verdict.PARTIAL: "yellow",
    Verdict.UNSTABLE: "yellow",
    Verdict.MEMORIZED: "red",
}


def print_any_text() -> None:
    """Give files and pipes UTF-8, as TOML and JSON ask, and a terminal what it can show."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")


@contextmanager
def results_alone() -> Iterator[TextIO]:
    """Send whatever a user's code prints inside to standard error, and give the real output."""
    with ExitStack() as undo:
        output: TextIO = sys.stdout
        # Compiled code and child processes write to the descriptor.
        if sys.stdout is sys.__stdout__:
            output.flush()
            copy = undo.enter_context(
                os.fdopen(os.dup(1), "w", encoding=output.encoding, errors=output.errors)
            )
            undo.callback(os.dup2, copy.fileno(), 1)
            undo.callback(output.flush)
            os.dup2(2, 1)
            output = copy
        undo.enter_context(redirect_stdout(sys.stderr))
        yield output


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """Print a table whose first `left` columns are text, and the rest numbers."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for number, name in enumerate(header):
        table.add_column(
            Text(without_controls(name)),
            justify="left" if number < left else "right",
            overflow="fold",
        )
    for row in rows:
        table.add_row(
            *(
                Text(without_controls(cell), _TONES.get(cell.split("\n")[0].partition(" ")[0], ""))
                for cell in row
            )
        )
    # In a file or a pipe there is no width to wrap to.
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def print_json(result: "DataclassInstance | Sequence[DataclassInstance]") -> None:
    """Print a result, or a list of them, as JSON."""
    print(json.dumps(result, default=dataclasses.asdict, indent=1))
