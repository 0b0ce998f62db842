"""Results as they appear in a terminal."""

import dataclasses
import json
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from outrange.cli.terminal import print_table
from outrange.core.formatting import count, duration

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

    from outrange import CatalogEntry, Enumeration, Listed, Plan


def print_json(result: "DataclassInstance | Sequence[DataclassInstance]") -> None:
    print(json.dumps(result, default=dataclasses.asdict, indent=1))


def print_plan(plan: "Plan") -> None:
    print(f"{plan.name}: seeds {list(plan.seeds)}, on {plan.device}. Every run passed its checks.")
    rows = [
        [
            *(group.task, group.model, ", ".join(group.splits)),
            *map(count, (group.runs, group.to_train, group.parameters, group.examples)),
            duration(group.seconds),
        ]
        for group in plan.groups
    ]
    header = ["task", "model", "tests", "runs", "to train", "parameters", "examples", "time"]
    print_table(header, rows, left=3)
    if plan.checkpoints:
        print(f"Checkpoints needed, not checked here: {', '.join(plan.checkpoints)}")
    total = duration(sum(group.seconds for group in plan.groups))
    print(f"Training will take about {total} on this machine; testing comes on top.")


def print_catalog(entries: Sequence["Listed"]) -> None:
    if not any(entry.suite for entry in entries):
        print_table(["name", "description"], ([e.name, e.description] for e in entries), left=2)
        return
    rows = [
        ["" if number else str(suite), entry.name, entry.description]
        for suite, own in groupby(entries, lambda entry: entry.suite)
        for number, entry in enumerate(own)
    ]
    print_table(["suite", "name", "description"], rows, left=3)


def print_enumeration(found: "Enumeration", with_programs: bool, as_json: bool) -> None:
    if as_json:
        keys = ("by", "semantics", "probe_length", "long_probes", "seed", "counts")
        programs = {"programs": list(map(str, found.programs))} if with_programs else {}
        print(json.dumps({key: getattr(found, key) for key in keys} | programs))
    elif with_programs:
        print(*found.programs, sep="\n")
    else:
        rows = [[str(level), count(new)] for level, new in enumerate(found.counts, 1)]
        print_table([found.by, "new programs"], [*rows, ["all", count(sum(found.counts))]])


def print_selection(entries: Sequence["CatalogEntry"]) -> None:
    rows = [
        [
            *(e.program, str(e.depth), str(e.size), f"{e.entropy:.2f}"),
            *("yes" if holds else "no" for holds in (e.needs_unseen, e.distinct, e.length_only)),
        ]
        for e in entries
    ]
    header = ["program", "depth", "size", "entropy", "needs unseen", "distinct", "length only"]
    print_table(header, rows)
