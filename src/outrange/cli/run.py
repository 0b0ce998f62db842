"""The `run` command."""

from pathlib import Path
from typing import Annotated

import typer

import outrange
from outrange.cli import printing, reporting
from outrange.cli.arguments import Device, Json, Workers
from outrange.cli.streams import results_alone
from outrange.core.errors import InputError
from outrange.readers.toml import parse_assignments
from outrange.studies.workers.shards import Shard


def run(
    study: Annotated[str, typer.Argument(help="A built-in study, or a TOML file.")],
    out: Annotated[Path | None, typer.Option(help="The study's folder.", metavar="DIR")] = None,
    size: Annotated[str, typer.Option(help="small, or paper where the study has it.")] = "small",
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A dotted path, as in train.steps=500."),
    ] = None,
    device: Device = "auto",
    workers: Workers = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run on this Dask cluster, as in tcp://HOST:8786."),
    ] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Do only the Ith of N shares of the runs.")
    ] = None,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Also write the curves to DIR/tensorboard.")
    ] = False,
    trust_code: Annotated[
        bool, typer.Option("--trust-code", help="Run the code of a stranger's run in init_from.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check every run, and print the plan and its cost.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Train and test a study. Run again, it resumes."""
    overrides = parse_assignments(assignments or [])
    # These are refused before the seconds that torch takes to load.
    Shard.parse(shard)
    if study.endswith(".toml"):
        from outrange.studies.spec.study_file import read_toml

        read_toml(Path(study))
    if dry_run:
        with results_alone():
            plan = outrange.plan_study(
                study, out, size=size, overrides=overrides, device=device, trust_code=trust_code
            )
        return printing.print_json(plan) if as_json else printing.print_plan(plan)
    if out is None:
        raise InputError("there is no folder for the results. Name one with --out DIR.")
    with results_alone():
        result = outrange.run_study(
            study,
            out,
            size=size,
            overrides=overrides,
            device=device,
            workers=workers,
            scheduler=scheduler,
            shard=shard,
            tensorboard=tensorboard,
            trust_code=trust_code,
        )
    reporting.print_report(result, as_json)
    raise typer.Exit(1 if result.failures else 0)
