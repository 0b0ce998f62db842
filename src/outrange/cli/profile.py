"""The `profile` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import outrange
from outrange.cli.arguments import Device, Json, Workers
from outrange.cli.streams import results_alone
from outrange.cli.tables import print_table
from outrange.core.escaping import printable
from outrange.readers.toml import parse_assignments


def profile(
    layer: Annotated[str, typer.Argument(help="my_file.py:Layer, or a built-in mixer.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Its folder. By default, one in outrange-results/."),
    ] = None,
    tasks: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="Only these tasks of the atlas, as in copy,mqar."),
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="One seed in place of three.")] = False,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="An option of the layer, as in window=8."),
    ] = None,
    precision: Annotated[
        str, typer.Option(help="fp32 as in the atlas, or bf16 for a layer whose kernels need it.")
    ] = "fp32",
    device: Device = "auto",
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Train a layer as the atlas does, and set it beside the known ones."""
    from outrange.studies.atlas.card import HEADER

    names = tasks and [name for text in tasks for name in text.replace(",", " ").split()]
    options = parse_assignments(assignments or [])
    with results_alone():
        card = outrange.profile(
            layer,
            out,
            options=options,
            tasks=names,
            quick=quick,
            precision=precision,
            device=device,
            workers=workers,
        )
    for failure in card.failures:
        print(f"failed: {printable(failure)}", file=sys.stderr)
    if as_json:
        print(card.model_dump_json(indent=1))
    else:
        print(card.heading)
        print_table(HEADER, card.rows(), left=len(HEADER))
        print(f"\n{card.closing}")
    raise typer.Exit(1 if card.failures else 0)
