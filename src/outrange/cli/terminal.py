"""Writes to the terminal: results alone on standard output, as any text, a report or JSON."""

import dataclasses
import io
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import TYPE_CHECKING, TextIO

from outrange.core.escaping import printable
from outrange.report.printing import print_verdicts

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

    from outrange import Report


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


def print_report(report: "Report", as_json: bool, with_verdicts: bool = True) -> None:
    """Print failures and notices, and then the summary as JSON, or the verdicts and the page."""
    for failure in report.failures:
        print(f"failed: {printable(failure)}", file=sys.stderr)
    for notice in report.notices:
        print(notice, file=sys.stderr)
    if as_json:
        print(report.summary.model_dump_json(indent=1))
        return
    if with_verdicts:
        print_verdicts(report.summary)
    print(f"Report: {report.page}")


def print_json(result: "DataclassInstance | Sequence[DataclassInstance]") -> None:
    """Print a result, or a list of them, as JSON."""
    print(json.dumps(result, default=dataclasses.asdict, indent=1))
