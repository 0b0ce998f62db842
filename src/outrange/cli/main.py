"""The commands. The library is reached through its lazy exports, so --help stays quick."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

import outrange
from outrange.cli import bench, export, forecast, printing, rasp, reporting, run
from outrange.cli.arguments import Device, Json, TaskName, TaskOptions
from outrange.core.assignments import parse_assignments
from outrange.core.errors import InputError

app = typer.Typer(
    help="Did your sequence model learn the rule, or only the range it was trained on?",
    epilog="Start with: outrange run quickstart --out out/quickstart",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(rasp.app, name="rasp")


def _print_version(asked: bool) -> None:
    if asked:
        print(outrange.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


app.command()(run.run)


@app.command()
def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Study folders.")],
    out: Annotated[
        Path | None,
        typer.Option(help="By default the folder itself, or comparison/ in the first of several."),
    ] = None,
    detail: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TASK", help="In a large study, a task or model to draw: its number or label."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Build the report again, or compare several folders."""
    reporting.print_report(outrange.build_report(*folders, out=out, detail=detail or ()), as_json)


@app.command("list")
def list_built_in(
    kind: Annotated[str, typer.Argument(help="studies, tasks or models.")], as_json: Json = False
) -> None:
    """List the built-in studies, tasks or models."""
    entries = outrange.catalog(kind)
    return printing.print_json(entries) if as_json else printing.print_catalog(entries)


@app.command()
def show(name: Annotated[str, typer.Argument(help="A study, a task or a model.")]) -> None:
    """Print a study, or a task's or a model's options, as TOML."""
    print(outrange.show(name), end="")


@app.command()
def sample(
    task: TaskName,
    split: Annotated[str, typer.Option(help="train, val, id, or an outside split.")] = "train",
    n: Annotated[int, typer.Option("-n", help="How many examples.")] = 10,
    seed: Annotated[int, typer.Option(help="A run with this seed gets the same examples.")] = 0,
    assignments: TaskOptions = None,
) -> None:
    """Print examples of a split as JSON Lines."""
    for example in outrange.sample(task, split, n, seed, parse_assignments(assignments or [])):
        print(json.dumps(example.as_row()))


@app.command()
def score(
    task: TaskName,
    file: Annotated[Path, typer.Argument(help="JSON Lines or CSV with input, target and pred.")],
    assignments: TaskOptions = None,
    as_json: Json = False,
) -> None:
    """Score predictions made elsewhere, and give a verdict."""
    scored = outrange.score(task, file, parse_assignments(assignments or []))
    return printing.print_json(scored) if as_json else printing.print_scores(scored)


@app.command()
def predict(
    run_dir: Annotated[Path, typer.Argument(help="A folder in a study's runs/.")],
    text: Annotated[str, typer.Argument(metavar="INPUT", help="As in 123+12=")],
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Print a trained model's answer beside the right one."""
    answer = outrange.predict(run_dir, text, device=device)
    return printing.print_json(answer) if as_json else printing.print_answer(answer)


app.command()(export.export)
# The first number may begin with a minus.
app.command(context_settings={"ignore_unknown_options": True})(forecast.forecast)
app.command()(bench.bench)


def main() -> None:
    # As with `python -m`, package.module:Name may lie in the working directory.
    sys.path.append(os.curdir)
    try:
        app(prog_name="outrange")
    except (InputError, OSError) as error:
        print(f"outrange: {error}", file=sys.stderr)
        sys.exit(2)
