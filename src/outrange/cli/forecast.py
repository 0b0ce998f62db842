"""The `forecast` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def forecast(
    source: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FILE | NUMBERS", help="As in 2,3,5,7. By default, or with -, standard input."
        ),
    ] = None,
    horizon: Annotated[int, typer.Option(help="How many values to forecast.")] = 5,
    method: Annotated[
        str,
        typer.Option(help="rule, hybrid, statistical, or auto: a rule, else the best estimate."),
    ] = "auto",
    column: Annotated[
        str | None, typer.Option(help="A table's column of values: its name, or its number from 1.")
    ] = None,
    season: Annotated[
        int | None, typer.Option(help="Values in a cycle; 1 for none. By default it is found.")
    ] = None,
    level: Annotated[float, typer.Option(help="The share that intervals should cover.")] = 0.95,
    run: Annotated[
        Path | None, typer.Option(metavar="RUN_DIR", help="Your own trained hybrid model.")
    ] = None,
    layout: Annotated[
        str | None, typer.Option(help="list (one sequence), rows (one a line) or table.")
    ] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark: point or comma.")] = None,
    date_format: Annotated[str | None, typer.Option(help="As in %d/%m/%Y.")] = None,
    absent: Annotated[
        str, typer.Option(help="What a date without a row means: missing, or zero.")
    ] = "missing",
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw past and forecast: PNG, SVG or PDF.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines alone.")] = False,
) -> None:
    """Continue numbers by an exact rule, or else by an estimate."""
    from outrange.forecast.api import Request
    from outrange.forecast.output import describe, json_line, with_progress
    from outrange.forecast.reading.hints import Hints
    from outrange.forecast.reading.sources import read_arguments

    if plot:
        from outrange.forecast.plot import MAX_PANELS, check_plot_path, plot_forecasts

        check_plot_path(plot)
    request = Request(horizon, method, level, season, run)
    sequences = read_arguments(source or [], Hints(column, layout, decimal, date_format, absent))

    results = []
    forecasts = with_progress(request.forecast_all(sequences), len(sequences))
    for series, result in zip(sequences, forecasts, strict=True):
        results.append(result)
        for warning in result.warnings:
            print(f"outrange: warning: {series.place}: {warning}", file=sys.stderr)
        if result.error:
            print(f"outrange: {result.error}", file=sys.stderr)
        if as_json:
            print(json_line(result), flush=True)
        elif not result.error and len(sequences) > 1:
            print(f"{result.name}\n{describe(result)}\n", flush=True)
        elif not result.error:
            print(describe(result))
    if plot:
        plot_forecasts(results, plot)
        if len(results) > MAX_PANELS:
            print(f"outrange: {plot} shows the first {MAX_PANELS} sequences.", file=sys.stderr)
    raise typer.Exit(1 if any(result.error for result in results) else 0)
