"""Tables in a terminal."""

import sys
from collections.abc import Iterable, Sequence

from outrange.core.escaping import without_controls

_TONES = {"generalizes": "green", "partial": "yellow", "unstable": "yellow", "memorized": "red"}


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """The first `left` columns are text, and the rest numbers."""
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
