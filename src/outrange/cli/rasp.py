"""The `rasp` commands."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

import outrange
from outrange.cli.arguments import Json
from outrange.cli.terminal import print_json
from outrange.core.formatting import count
from outrange.report.printing import print_table

if TYPE_CHECKING:
    from outrange import CatalogEntry, Enumeration

app = typer.Typer(
    help="Run, enumerate and select RASP-L programs.", no_args_is_help=True, rich_markup_mode=None
)

Semantics = Annotated[str, typer.Option(help="causal or thesis.")]


# An input may begin with a minus.
@app.command("eval", context_settings={"ignore_unknown_options": True})
def evaluate(
    program: Annotated[str, typer.Argument(help="As in 'seq_map(inp, indices(inp), add)'.")],
    text: Annotated[str, typer.Argument(metavar="INPUT", help="As in 0,1,1.")],
    semantics: Semantics = "causal",
) -> None:
    """Print a program's output as a JSON list."""
    print(json.dumps(outrange.run_program(program, text, semantics)))


@app.command("enumerate")
def enumerate_programs(
    max_depth: Annotated[int | None, typer.Option(help="Enumerate by depth, up to 3.")] = None,
    max_size: Annotated[int | None, typer.Option(help="Enumerate by size, up to 17.")] = None,
    semantics: Semantics = "causal",
    probe_length: Annotated[
        int, typer.Option(help="Probe with every binary string up to this length.")
    ] = 5,
    long_probes: Annotated[int, typer.Option(help="And with this many longer ones.")] = 16,
    seed: Annotated[int, typer.Option(help="Draws the long probes.")] = 0,
    with_programs: Annotated[
        bool, typer.Option("--programs", help="Print the programs, not only their counts.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Count the programs that behave in a new way, at each depth or size."""
    found = outrange.enumerate_programs(
        max_depth=max_depth,
        max_size=max_size,
        semantics=semantics,
        probe_length=probe_length,
        long_probes=long_probes,
        seed=seed,
    )
    _print_enumeration(found, with_programs, as_json)


@app.command()
def select(
    depths: Annotated[
        list[int] | None, typer.Option("--depth", help="Repeat it for several. By default, 1 to 7.")
    ] = None,
    per_depth: Annotated[int, typer.Option(help="At most this many of each depth.")] = 30,
    semantics: Semantics = "causal",
    needs_unseen: Annotated[
        bool | None, typer.Option(help="Test answers hold integers that training never shows.")
    ] = None,
    distinct: Annotated[
        bool | None, typer.Option(help="It differs from simpler programs on the training data.")
    ] = None,
    length_only: Annotated[
        bool | None, typer.Option(help="The output depends on the length alone.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Breaks ties in entropy.")] = 0,
    as_json: Json = False,
) -> None:
    """Print the catalog's programs of highest entropy, by depth."""
    entries = outrange.select_programs(
        depths or None,
        per_depth,
        semantics=semantics,
        needs_unseen=needs_unseen,
        distinct=distinct,
        length_only=length_only,
        seed=seed,
    )
    return print_json(entries) if as_json else _print_selection(entries)


def _print_enumeration(found: "Enumeration", with_programs: bool, as_json: bool) -> None:
    if as_json:
        keys = ("by", "semantics", "probe_length", "long_probes", "seed", "counts")
        programs = {"programs": list(map(str, found.programs))} if with_programs else {}
        print(json.dumps({key: getattr(found, key) for key in keys} | programs))
    elif with_programs:
        print(*found.programs, sep="\n")
    else:
        rows = [[str(level), count(new)] for level, new in enumerate(found.counts, 1)]
        print_table([found.by, "new programs"], [*rows, ["all", count(sum(found.counts))]])


def _print_selection(entries: Sequence["CatalogEntry"]) -> None:
    rows = [
        [
            *(e.program, str(e.depth), str(e.size), f"{e.entropy:.2f}"),
            *("yes" if holds else "no" for holds in (e.needs_unseen, e.distinct, e.length_only)),
        ]
        for e in entries
    ]
    header = ["program", "depth", "size", "entropy", "needs unseen", "distinct", "length only"]
    print_table(header, rows)
